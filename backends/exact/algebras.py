"""Dense tensors that neither underflow nor overflow: scaled ones, and logs where those fail."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ppl.ir.operators import Array

from .kernels import log_sum_product, max_sum, run_jitted, sum_product
from .plan import Step

_RANGE = 690.0  # in natural logs: doubles are normal from -708 to 709


class LostRange(Exception):
    """Two entries of one tensor may lie too far apart for floats, so the work needs logs."""


class Scaled(NamedTuple):
    """`values` times exp(`scale`). The logs of the positive values lie from `low` to `high`.

    With rows of data, `scale` may have one entry for each.
    """

    values: Array
    scale: Array
    low: float
    high: float


def scaled(values: Array, scale: Array = 0.0, rows: int = 0) -> Scaled:
    """Measure a tensor and bring its largest entry, or each row's, to 1."""
    table = values.reshape(-1, rows) if rows else values.reshape(-1)
    top = table.max(axis=0)
    top = np.where(top > 0, top, 1.0)
    least = np.where(table > 0, table, top).min(axis=0)
    low = float((np.log(least) - np.log(top)).min())
    if low < -_RANGE:
        raise LostRange
    return Scaled((table / top).reshape(values.shape), scale + np.log(top), low, 0.0)


def scaled_from_logs(logs: Array) -> Scaled:
    top = float(logs.max())
    if top == -math.inf:
        return Scaled(np.zeros(logs.shape), 0.0, 0.0, 0.0)
    low = float(np.where(logs > -np.inf, logs, top).min()) - top
    if low < -_RANGE:
        raise LostRange
    return Scaled(np.exp(logs - top), top, low, 0.0)


class ScaledAlgebra:
    """Carries bounds from step to step, and looks at the values only when those near the limit."""

    def __init__(self, jit_from: float, rows: int = 0, with_rows: Container[int] = ()) -> None:
        self.jit_from = jit_from  # the least work of a step that goes through XLA
        self.rows = rows
        self.with_rows = with_rows

    def contract(self, step: Step, small: Scaled | None, large: Scaled) -> Scaled:
        recipe = step.recipe
        small = small or _ONE
        low = small.low + large.low
        high = small.high + large.high + math.log(recipe.summed)
        if low < -_RANGE or high > _RANGE:
            small, large = self._measured(step.small, small), self._measured(step.large, large)
            low, high = small.low + large.low, math.log(recipe.summed)
            if low < -_RANGE:
                raise LostRange
        if recipe.work < self.jit_from:
            values = sum_product(recipe, small.values, large.values, np)
        else:
            values = run_jitted(sum_product, recipe, small.values, large.values)
        return Scaled(values, small.scale + large.scale, low, high)

    def _measured(self, number: int | None, tensor: Scaled) -> Scaled:
        if number is None:
            return tensor
        return scaled(tensor.values, tensor.scale, self.rows if number in self.with_rows else 0)


_ONE = Scaled(None, 0.0, 0.0, 0.0)


class LogAlgebra:
    """Sums over variables, but takes the best level of those in `maximised`."""

    def __init__(self, jit_from: float, maximised: Container[int | None] = ()) -> None:
        self.jit_from = jit_from
        self.maximised = maximised

    def contract(self, step: Step, small: Array | None, large: Array) -> Array:
        kernel = max_sum if step.eliminated in self.maximised else log_sum_product
        if step.recipe.work < self.jit_from:
            return kernel(step.recipe, small, large, np)
        return run_jitted(kernel, step.recipe, small, large)
