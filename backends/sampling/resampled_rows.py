"""Approximate rows, picked from guided particles by their weights."""

import numpy as np

from ppl.ir.queries import Marginals, Query
from ppl.network import Problem

from ..protocol import Options
from .budget import Budget
from .guided import guided_source, require_defined
from .landmarks import find_landmarks
from .logtables import log_sum
from .packing import blank_state, power_of_two_below
from .particles import resampled
from .question import Question
from .reduction import State, reduced
from .tally import GROUPS, Tally
from .weighted import NothingFits


def resampled_states(problem: Problem, size: int, options: Options) -> tuple[State, float]:
    """Levels of the targets in `size` approximate draws, and how many true draws they are worth."""
    require_defined(problem, options)
    small = reduced(problem, options.max_memory)
    source = guided_source(small, options)
    landmarks = find_landmarks(small, problem, options) if source.interacting else None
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
        groups = (batch * source.width + np.arange(len(logs))) // island % GROUPS
        tally.add(features, logs, groups)
        if landmarks:
            landmarks.watch(state, logs, groups)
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
    if landmarks and landmarks.were_missed(worth):
        return levels, 0.0
    return levels, worth if tally.effective_groups > GROUPS / 8 else tally.effective_groups
