"""How far apart two estimates of the same thing are."""

import math
from typing import NamedTuple

import numpy as np

from ppl.ir.parts import Floats

from .protocol import Estimate, JointTable, MarginalTables, Probability, Scalar

TOLERANCE = 0.02  # of a probability; for many variables, of the mean of their largest gaps
_WORST_TOLERANCE = 0.1  # of any one among many
_LOG_TOLERANCE = 0.1  # of an event's probability, so that rare events must agree in ratio
_STANDARD_ERRORS = 4


class Disagreement(NamedTuple):
    size: float
    within_tolerance: bool
    beyond_noise: bool  # outside the tolerance by more than the standard errors explain


def disagreement(one: Estimate, other: Estimate) -> Disagreement:
    match one, other:
        case MarginalTables(), MarginalTables():
            return _of_marginals(one, other)
        case JointTable(), JointTable():
            gaps = abs(one.probabilities - other.probabilities)
            return _judged(gaps.max(), _noise(one.stderr, other.stderr), TOLERANCE)
        case Probability(), Probability():
            return _of_events(one, other)
        case Scalar(), Scalar():
            gap = 0.0 if one.value == other.value else abs(one.value - other.value)
            # A wide quantity has a wide standard error, and that sets its scale.
            scale = min((error for error in (one.stderr, other.stderr) if error), default=0.0)
            tolerance = min(max(TOLERANCE, 5 * scale), 2.5 * TOLERANCE * abs(one.value) + 5 * scale)
            return _judged(gap, _noise(one.stderr, other.stderr), tolerance)
    raise TypeError("only numerical estimates of one kind can be compared")


def _of_marginals(one: MarginalTables, other: MarginalTables) -> Disagreement:
    gaps, noises = [], []
    for name, table in one.probabilities.items():
        gap = abs(table - other.probabilities[name]).max()
        if gap > 0:  # observed variables would water the mean down
            gaps.append(gap)
            noises.append(_noise(*(e.stderr[name] if e.stderr else None for e in (one, other))))
    if not gaps:
        return Disagreement(0.0, True, False)
    mean = _judged(float(np.mean(gaps)), float(np.mean(noises)), TOLERANCE)
    worst = _judged(max(gaps), noises[np.argmax(gaps)], _WORST_TOLERANCE)
    return _both(mean, worst)


def _of_events(one: Probability, other: Probability) -> Disagreement:
    if one.log_probability == other.log_probability:
        return Disagreement(0.0, True, False)
    first, second = math.exp(one.log_probability), math.exp(other.log_probability)
    noise = _noise(one.stderr, other.stderr)
    log_noise = noise / smaller if (smaller := min(first, second)) else math.inf
    ratio = _judged(abs(one.log_probability - other.log_probability), log_noise, _LOG_TOLERANCE)
    return _both(_judged(abs(first - second), noise, TOLERANCE), ratio)


def _noise(*errors: Floats | float | None) -> float:
    return math.hypot(*(float(np.max(error)) for error in errors if error is not None))


def _judged(gap: float, noise: float, tolerance: float) -> Disagreement:
    beyond = gap > tolerance and gap > _STANDARD_ERRORS * noise
    return Disagreement(float(gap), bool(gap <= tolerance), bool(beyond))


def _both(main: Disagreement, further: Disagreement) -> Disagreement:
    within = main.within_tolerance and further.within_tolerance
    return Disagreement(main.size, within, main.beyond_noise or further.beyond_noise)
