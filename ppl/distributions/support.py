"""Supports, and maps onto them from free coordinates, each with the log of its Jacobian."""

from typing import NamedTuple

import numpy as np

from ppl.arrays import Array, log_softmax, xp


class Support(NamedTuple):
    """The numbers from `low` to `high`, where None is no end; or arrays of a special kind.

    Near an end, the density goes as the distance to it to some power. The end belongs to the
    support only if that is 0: above 0 the density vanishes there, and below 0 it is infinite.
    """

    low: Array | None = None
    high: Array | None = None
    low_power: Array = 0.0
    high_power: Array = 0.0
    is_simplex: bool = False  # vectors that sum to 1
    is_correlation: bool = False  # correlation matrices

    @property
    def rank(self) -> int:
        """How many axes one value has."""
        return self.is_simplex + 2 * self.is_correlation

    @property
    def ends(self) -> tuple[Array, Array]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def example(self) -> Array:
        """A value between the ends."""
        if self.low is None:
            return 1.0 if self.high is None else self.high - 1.0
        return self.low + 1.0 if self.high is None else self.low / 2 + self.high / 2

    def holds(self, x: Array) -> Array:
        inside = xp.isfinite(x)
        if self.low is not None:
            inside = inside & xp.where(self.low_power == 0, x >= self.low, x > self.low)
        if self.high is not None:
            inside = inside & xp.where(self.high_power == 0, x <= self.high, x < self.high)
        return inside.all(axis=tuple(range(-self.rank, 0))) if self.rank else inside

    def is_pole(self, x: Array) -> Array:
        """Where the density is infinite. That is known untraced if no x is at an end."""
        if self.low is None and self.high is None:
            return np.False_
        low, high = self.ends
        return xp.where(x == low, self.low_power, xp.where(x == high, self.high_power, 0.0)) < 0


def map_within(free: Array, low: Array | None, high: Array | None) -> tuple[Array, Array]:
    if low is None:
        return (free, 0.0) if high is None else (high - xp.exp(free), free.sum())
    if high is None:
        return low + xp.exp(free), free.sum()
    below, above = -xp.logaddexp(0.0, -free), -xp.logaddexp(0.0, free)
    return low + (high - low) * xp.exp(below), (xp.log(high - low) + below + above).sum()


def increasing(free: Array) -> tuple[Array, Array]:
    """Along the last axis: the first value, then the logs of the gaps."""
    steps = xp.concatenate([free[..., :1], xp.exp(free[..., 1:])], axis=-1)
    return xp.cumsum(steps, axis=-1), free[..., 1:].sum()


def increasing_within(free: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Along the last axis: each value above the one before it, and between known ends."""
    highs = np.minimum.accumulate(highs[..., ::-1], axis=-1)[..., ::-1]
    values, gains = list[Array](), list[Array]()
    for index in np.ndindex(free.shape):
        low, high = (None if np.isinf(end[index]) else end[index] for end in (lows, highs))
        low = xp.maximum(values[-1], lows[index]) if index[-1] else low
        value, gain = map_within(free[index], low, high)
        values.append(value)
        gains.append(gain)
    return xp.stack(values).reshape(free.shape), sum(gains)


def simplex(free: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 along the last axis, which grows by one.

    The basis of the log weights is orthonormal, so that no component is treated differently.
    """
    size = free.shape[-1] + 1
    total = free.sum(axis=-1, keepdims=True)
    logs = xp.concatenate([free - total / (size + size**0.5), -total / size**0.5], axis=-1)
    logs = log_softmax(logs)
    return xp.exp(logs), logs.sum()


def correlation(free: Array, size: int) -> tuple[Array, Array]:
    """Matrices whose partial correlations are the tanh of the last axis."""
    rows, columns = np.tril_indices(size, -1)
    places = np.zeros((len(rows), size, size))
    places[np.arange(len(rows)), rows, columns] = 1
    log_cosines = np.log(2) - xp.logaddexp(free, -free)
    partial, logs = (xp.tensordot(values, places, 1) for values in (xp.tanh(free), log_cosines))
    root = (partial + np.eye(size)) * xp.exp(logs @ np.triu(np.ones((size, size)), 1))
    matrices = xp.where(np.eye(size, dtype=bool), 1.0, root @ xp.swapaxes(root, -1, -2))
    return matrices, (log_cosines * (size - columns)).sum()
