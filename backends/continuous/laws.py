"""The distribution of one number in each state of some discrete variables, and mixtures of them."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ppl.ir.operators import Array, nearly_equal
from ppl.ir.parts import Floats

from .densities import POINT, Branch
from .families import COUNTING, FAMILIES

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}

_BISECTIONS = 80


class Law:
    """Branches whose arrays broadcast to `shape`: the states of `scope`, then the rows."""

    def __init__(self, scope: tuple[str, ...], shape: tuple[int, ...], options: Sequence[Branch]):
        self.scope, self.shape, self._branches = scope, shape, options

    def mean(self) -> Floats:
        if all(branch.family in ("normal", POINT) for branch in self._branches):
            return self._select([branch.arguments[0] for branch in self._branches])
        return self._each(lambda d, _: d.mean(), lambda at: at)

    def log_below(self, x: float, or_equal: bool) -> Floats:
        """The log of P(X < x), or of P(X <= x)."""
        return self._each(
            lambda d, counts: d.logcdf(x if or_equal or not counts else np.ceil(x) - 1),
            lambda at: np.log(np.where(nearly_equal(at, x, np), or_equal, at < x) * 1.0),
        )

    def log_above(self, x: float, or_equal: bool) -> Floats:
        return self._each(
            lambda d, counts: d.logsf(np.ceil(x) - 1 if or_equal and counts else x),
            lambda at: np.log(np.where(nearly_equal(at, x, np), or_equal, at > x) * 1.0),
        )

    def log_at(self, x: float) -> Floats:
        """The log of P(X = x)."""
        return self._each(
            lambda d, counts: d.logpmf(x) if counts else -np.inf,
            lambda at: np.log(nearly_equal(at, x, np) * 1.0),
        )

    def log_between(self, low: float, high: float) -> Floats:
        """The log of P(low < X < high), from whichever tail keeps its precision."""
        left = self.log_below(high, False), self.log_below(low, True)
        right = self.log_above(low, False), self.log_above(high, True)
        larger, smaller = np.where(left[0] < right[0], left, right)
        return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -np.inf)

    def summary(self, weights: Floats) -> dict[str, float]:
        """The mean, sd and quantiles of the mixture with these weights on the states."""
        weights = weights.reshape(self.shape)
        used = weights > 0
        means = self.mean()[used]
        variances = self._each(lambda d, _: d.var(), lambda at: 0.0)[used]
        mean = float(weights[used] @ means)
        sd = float(np.sqrt(weights[used] @ (variances + (means - mean) ** 2)))
        quantiles = {name: self._quantile(weights, p) for name, p in QUANTILES.items()}
        return {"mean": mean, "sd": sd, **quantiles}

    def _quantile(self, weights: Floats, p: float) -> float:
        used = weights > 0
        own = self._each(lambda d, _: d.ppf(p), lambda at: at)[used]
        low, high = float(own.min()), float(own.max())
        if low == high:
            return low
        frozen = self._frozen()

        def reaches(x: float) -> bool:
            below = self._select([at <= x if d is None else d.cdf(x) for d, at in frozen])
            return bool(weights[used] @ below[used] >= p - 1e-15)

        if reaches(low):
            return low
        for _ in range(_BISECTIONS):
            middle = low / 2 + high / 2
            low, high = (low, middle) if reaches(middle) else (middle, high)
        return float(round(high)) if abs(high - round(high)) <= high - low else high

    def _frozen(self) -> list[tuple[Any, Array]]:
        """Each branch's SciPy distribution, or None and its certain value."""
        found: list[tuple[Any, Array]] = []
        for branch in self._branches:
            if branch.family == POINT:
                found.append((None, branch.arguments[0]))
            elif (make := FAMILIES[branch.family].scipy) is not None:
                found.append((make(import_module("scipy.stats"), *branch.safe_arguments()), None))
        return found

    def _each(
        self, of_family: Callable[[Any, bool], Array], of_point: Callable[[Array], Array]
    ) -> Floats:
        counting = (branch.family in COUNTING for branch in self._branches)
        pairs = zip(self._frozen(), counting, strict=True)
        return self._select(
            [of_point(at) if d is None else of_family(d, c) for (d, at), c in pairs]
        )

    def _select(self, values: Sequence[Array]) -> Floats:
        chosen = np.full(self.shape, np.nan)
        for branch, value in zip(self._branches, values, strict=True):
            chosen = np.where(branch.active, value, chosen)
        return chosen
