"""Guided particles as a source of samples, as a test of what is possible, and as rows."""

from collections.abc import Sequence

import numpy as np

from ppl.ir.parts import Floats
from ppl.ir.queries import LogZ, Marginals, Query
from ppl.network import Evidence, Problem

from ..exact.conflicts import refuse_undefined
from ..protocol import Options, Scalar
from .budget import Budget
from .guide import guide_for
from .logtables import log_sum
from .packing import blank_state, lanes_within, power_of_two_below
from .particles import MOST_ENTRIES, entries_within, particles_for, resampled, width_within
from .question import Question
from .reduction import Reduced, State, reduced
from .tally import GROUPS, Tally
from .weighted import NothingFits, Source, run_source

QUICK_ENTRIES = 2**19  # of a guide that only has to find the likely states
_WIDEST = 4096


def guided_source(small: Reduced, options: Options, most_entries: int = MOST_ENTRIES) -> Source:
    particles = particles_for(small, options.max_memory, most_entries)
    lanes = lanes_within(options.max_memory // 4, small, _WIDEST)
    width = width_within(options.max_memory, particles, lanes)
    blank, generator = blank_state(small, width), np.random.default_rng(options.seed)

    def draw(used: int, island: int) -> tuple[State, Floats]:
        return particles.draw(blank, island, generator, used=used)

    if particles.log_total == -np.inf:
        raise NothingFits.at_all()
    return Source(small, draw, width, particles.work(width), not particles.exact)


def quick_total(problem: Problem, options: Options) -> Scalar:
    """A rough log of the evidence's weight, from a short run that looks ahead."""
    alone = Problem(problem.network, problem.evidence)
    small = reduced(alone, options.max_memory)
    most = entries_within(options.max_memory // 2, QUICK_ENTRIES)

    def exact_total() -> float | None:
        guide = guide_for(small, most)
        return guide.log_total if guide.exact else None

    if (total := small.derived(("total", most), exact_total)) is not None:
        return Scalar(total, 0.0)
    options = Options(_WIDEST, options.seed, options.max_memory // 2)
    question = Question(alone, Query(LogZ()), options.max_memory)
    try:
        source = guided_source(small, options, QUICK_ENTRIES)
        run = run_source(source, question, options, Budget("", options))
    except NothingFits:
        return Scalar(-np.inf, 0.0)
    return Scalar(*run.tally.log_mean_weight())


def require_defined(problem: Problem, options: Options) -> None:
    """Refuse a query if a state can be found in which it has no value, as with 0/0."""

    def is_possible(evidence: Sequence[Evidence]) -> bool:
        return quick_total(Problem(problem.network, tuple(evidence)), options).value > -np.inf

    gaps = [(at, np.isnan(values) * 1.0) for at, values in problem.summands]
    summands = [Evidence(at, 1 - gap, "the expression", None, gap) for at, gap in gaps if gap.any()]
    refuse_undefined((), problem.evidence, is_possible)
    refuse_undefined(problem.evidence, [*problem.event, *summands], is_possible)


def resampled_states(problem: Problem, size: int, options: Options) -> tuple[State, float]:
    """Levels of the targets in `size` approximate draws, and how many true draws they are worth."""
    require_defined(problem, options)
    small = reduced(problem, options.max_memory)
    source = guided_source(small, options)
    question = Question(problem, Query(Marginals()), options.max_memory)
    tally, generator = Tally(question.sizes), np.random.default_rng([options.seed, 1])
    batches = max(-(-4 * size // source.width), 16)
    island = power_of_two_below(source.width / 4)
    budget = Budget("Drawing rows", options._replace(samples=batches))
    levels = np.zeros((len(problem.targets), size), blank_state(small, 1).dtype)
    log_total = -np.inf
    for batch in range(batches):
        state, logs = source.draw(source.width, island)
        features = question.features(small, state)
        tally.add(features, logs, (batch * source.width + np.arange(len(logs))) // island % GROUPS)
        if (log_share := float(log_sum(logs))) > -np.inf:
            # Each row moves to this batch with the batch's share of the weight seen so far.
            log_total = np.logaddexp(log_total, log_share)
            moved = np.flatnonzero(generator.random(size) < np.exp(log_share - log_total))
            chosen = generator.permutation(resampled(logs[None], len(moved), generator))
            levels[:, moved] = features[:, chosen]
        budget.spend(0, batch + 1)
        if budget.out_of_time:
            break
    if log_total == -np.inf:
        raise NothingFits.among(tally.samples)
    worth = question.read(tally, correlated=True).effective_size
    return levels, worth if tally.effective_groups > GROUPS / 8 else tally.effective_groups
