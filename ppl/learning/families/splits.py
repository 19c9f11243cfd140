"""The test on one parent that best divides some rows in two."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.ir.expressions import Apply, Expr, InLevels, Number, Value
from ppl.ir.parts import Floats, Ints
from ppl.ir.variables import Variable
from ppl.learning.families.design import rounded
from ppl.learning.families.examples import Examples

_MAX_ORDERINGS = 8


class Split(NamedTuple):
    gain: float  # the fall in squared error
    parent: Variable
    below: float = math.nan  # for a numeric parent
    levels: tuple[int, ...] = ()  # for a discrete one

    def holds(self, examples: Examples, rows: Ints) -> NDArray[np.bool_]:
        cells = examples.columns[self.parent.name][rows]
        return np.isin(cells, self.levels) if self.levels else cells < self.below

    def condition(self) -> Expr:
        if self.levels:
            return InLevels(self.parent.name, tuple(self.parent.levels[at] for at in self.levels))
        return Apply("<", (Value(self.parent.name), Number(self.below)))


def best_split(examples: Examples, rows: Ints, residuals: Floats) -> Split | None:
    """`residuals` are those of the rows, about their mean. None if the rows' parents all agree."""
    best = None
    for parent in examples.parents:
        cells = examples.columns[parent.name][rows]
        if cells.min() < cells.max():
            split = (_by_levels if parent.is_discrete else _by_threshold)(parent, cells, residuals)
            if split and (best is None or split.gain > best.gain * (1 + 1e-9) + 1e-12):
                best = split
    return best


def _gains(sums: Floats, sizes: NDArray[Any]) -> Floats:
    """The gain of cutting after each group but the last, from the groups' sums of residuals."""
    before, total = sizes.cumsum()[:-1], float(sizes.sum())
    leading = sums.cumsum(axis=0)[:-1]
    return np.asarray(np.einsum("ij,ij->i", leading, leading) * total / before / (total - before))


def _by_threshold(parent: Variable, cells: Floats, residuals: Floats) -> Split | None:
    order = np.argsort(cells, kind="stable")
    values = cells[order]
    # The language takes numbers that differ only by rounding error as equal.
    apart = np.diff(values) > 1e-12 * np.abs(values[1:])
    if not apart.any():
        return None
    gains = np.where(apart, _gains(residuals[order], np.ones(len(cells))), -1.0)
    at = int(gains.argmax())
    low, high = values[at], values[at + 1]
    return Split(float(gains[at]), parent, below=rounded(low / 2 + high / 2, (high - low) / 4))


def _by_levels(parent: Variable, cells: NDArray[Any], residuals: Floats) -> Split:
    """Levels are ranked by the mean of each output in turn, which is optimal for just one."""
    sizes = np.bincount(cells)
    seen = np.flatnonzero(sizes)
    sums = np.array([np.bincount(cells, output) for output in residuals.T], float).T[seen]
    sizes = sizes[seen]
    outputs = np.argsort(-np.abs(sums).sum(axis=0), kind="stable")
    splits = []
    for output in outputs[: 1 if 2 in sums.shape else _MAX_ORDERINGS]:
        order = np.argsort(sums[:, output] / sizes, kind="stable")
        gains = _gains(sums[order], sizes[order])
        cut = int(gains.argmax()) + 1
        # Naming the smaller side sends the levels not seen here to the larger.
        side = min(order[:cut], order[cut:], key=lambda side: sizes[side].sum())
        splits.append(Split(float(gains.max()), parent, levels=tuple(sorted(seen[side].tolist()))))
    return max(splits, key=lambda split: split.gain)
