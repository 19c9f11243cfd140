"""Guided particles as a source of samples, as a test of what is possible, and as rows."""

from collections.abc import Sequence

import numpy as np

from ppl.ir.parts import Floats
from ppl.ir.queries import LogZ, Query
from ppl.network import Evidence, Problem

from ..exact.conflicts import refuse_undefined
from ..protocol import Options, Scalar
from .budget import Budget
from .guide import guide_for
from .packing import blank_state, lanes_within
from .particles import MOST_ENTRIES, entries_within, particles_for, width_within
from .question import Question
from .reduction import Reduced, State, reduced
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
