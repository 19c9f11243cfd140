"""Where to cut a numeric column into bins."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from ppl.ir.parts import Floats
from ppl.ir.rows import MISSING

DEFAULT_BINS = 4
_MOST_INFORMED_BINS = 8
_MOST_CANDIDATES = 256


def equal_count_cuts(values: Floats, bins: int) -> list[float]:
    """Cuts that put about as many values in each bin. A value that fills a bin gets its own."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    upto = counts.cumsum()
    cuts, start, before = [], 0, 0
    for left in range(bins, 1, -1):
        if start >= len(distinct) - 1:
            break
        at = start + int(np.abs(upto[start:-1] - before - (upto[-1] - before) / left).argmin())
        cuts.append(_short_number(distinct[at], distinct[at + 1]))
        start, before = at + 1, upto[at]
    return cuts


def informed_cuts(values: Floats, classes: NDArray[Any]) -> list[float]:
    """Cuts where the classes change, as long as they pay their way (Fayyad and Irani, 1993).

    A column with none may still matter beside others, so it gets its best cut and its median.
    """
    both = ~np.isnan(values) & (classes != MISSING)
    candidates = equal_count_cuts(values[both], _MOST_CANDIDATES)
    counts = np.zeros((len(candidates) + 1, classes.max() + 1))
    np.add.at(counts, (np.searchsorted(candidates, values[both], "right"), classes[both]), 1)
    chosen: list[float] = []
    spans = [(0, len(counts))]
    for start, end in spans:
        if end - start > 1 and len(chosen) < _MOST_INFORMED_BINS - 1:
            cut, pays = _best_cut(counts[start:end])
            if pays:
                chosen.append(candidates[start + cut - 1])
                spans += [(start, start + cut), (start + cut, end)]
    if not chosen:
        chosen = equal_count_cuts(values, 2)
        chosen += [candidates[_best_cut(counts)[0] - 1]] if candidates else []
    return sorted(set(chosen))


def _best_cut(counts: Floats) -> tuple[int, bool]:
    """How many of these rows of class counts lie below the best cut, and whether it pays."""
    whole, below = counts.sum(axis=0), counts.cumsum(axis=0)[:-1]
    at = int((_information(below) + _information(whole - below)).argmin())
    parts = np.array([whole, below[at], whole - below[at]])
    signs, classes = np.array([1, -1, -1]), np.count_nonzero(parts, axis=1)
    entropies = _information(parts) / parts.sum(axis=1)
    cost = math.log(int(whole.sum() - 1) * (3 ** int(classes[0]) - 2))
    cost -= signs @ (classes * entropies)
    return at + 1, bool(signs @ _information(parts) > cost + 1e-9)


def _information(counts: Floats) -> Floats:
    """The entropy of the counts along the last axis, times their total."""
    totals = counts.sum(axis=-1)
    return np.asarray(xlogy(totals, totals) - xlogy(counts, counts).sum(axis=-1))


def _short_number(low: float, high: float) -> float:
    """A number with few digits that is above `low` and not above `high`."""
    middle = float(low / 2 + high / 2)
    for digits in range(1, 17):
        for number in (middle, float(high)):
            if low < (short := float(f"{number:.{digits}g}")) <= high:
                return short
    return float(high)
