"""The named distributions of real and count variables, with Stan's parameters.

The formulas take valid arguments and values inside the support; `densities` sees to that.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.operators import Array

from .arrays import xp

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_MAX_RATE = 1e18  # of a Poisson draw, which has to fit in an integer
TINY = float(np.finfo(float).tiny)
NEAREST_TO_ONE = 1 - 2**-53


class Range(NamedTuple):
    """The values that an argument may take, and one of them."""

    words: str
    holds: Callable[[Array], Array]
    example: float


ANY = Range("a finite number", lambda x: xp.isfinite(x), 0.0)
UPPER = ANY._replace(example=1.0)
POSITIVE = Range("above 0", lambda x: (x > 0) & (x < np.inf), 1.0)
NON_NEGATIVE = Range("0 or more", lambda x: (x >= 0) & (x < np.inf), 1.0)
CHANCE = Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1), 0.5)
WHOLE = Range("a whole number from 0 up", lambda x: (x >= 0) & (x % 1 == 0), 1.0)


class Family(NamedTuple):
    """A distribution. Each function takes the arguments last, as arrays that broadcast."""

    arguments: Mapping[str, Range]
    log_density: Callable[..., Array]  # of x
    draw: Callable[..., Array] | None  # given a `Random` and a shape; None if improper
    scipy: Callable[..., Any] | None  # the same distribution, given `scipy.stats`
    bounds: Callable[..., tuple[Array | None, Array | None]] = lambda *_: (None, None)
    inside: Callable[..., Array] = lambda x, *_: xp.isfinite(x)
    typical: Callable[..., Array] = lambda *_: 1.0  # a value inside the support
    location_at: int | None = None  # the position of a location argument, followed by a scale


def _times_log(factor: Array, x: Array) -> Array:
    """factor * log(x), which is 0 where both are 0."""
    return factor * xp.log(xp.where((factor == 0) & (x == 0), 1.0, x))


def _normal(x: Array, mean: Array, sd: Array) -> Array:
    return -0.5 * ((x - mean) / sd) ** 2 - xp.log(sd) - _LOG_ROOT_TAU


def _cauchy(x: Array, centre: Array, scale: Array) -> Array:
    return -xp.log1p(((x - centre) / scale) ** 2) - xp.log(math.pi * scale)


def _student(x: Array, freedom: Array, centre: Array, scale: Array) -> Array:
    half = (freedom + 1) / 2
    height = xp.log_gamma(half) - xp.log_gamma(freedom / 2) - 0.5 * xp.log(freedom * math.pi)
    return height - xp.log(scale) - half * xp.log1p(((x - centre) / scale) ** 2 / freedom)


def _gamma(x: Array, shape: Array, rate: Array) -> Array:
    return shape * xp.log(rate) - xp.log_gamma(shape) + _times_log(shape - 1, x) - rate * x


def _beta(x: Array, a: Array, b: Array) -> Array:
    height = xp.log_gamma(a + b) - xp.log_gamma(a) - xp.log_gamma(b)
    return height + _times_log(a - 1, x) + _times_log(b - 1, 1 - x)


def _binomial(k: Array, n: Array, p: Array) -> Array:
    ways = xp.log_gamma(n + 1) - xp.log_gamma(k + 1) - xp.log_gamma(n - k + 1)
    return ways + _times_log(k, p) + _times_log(n - k, 1 - p)


def _negative_binomial(k: Array, mean: Array, spread: Array) -> Array:
    ways = xp.log_gamma(k + spread) - xp.log_gamma(k + 1) - xp.log_gamma(spread)
    return ways + _times_log(k, mean / (mean + spread)) - spread * xp.log1p(mean / spread)


def _from_zero(x: Array, *_: Array) -> Array:
    return (x >= 0) & (x < np.inf)


def _counted(x: Array, *_: Array) -> Array:
    return WHOLE.holds(x)


def _positive_half(*_: Array) -> tuple[float, None]:
    return 0.0, None


def _draw_cauchy(random: Any, size: Any) -> Array:
    return xp.tan(math.pi * (random.random(size) - 0.5))


def _draw_student(random: Any, size: Any, freedom: Array, centre: Array, scale: Array) -> Array:
    precision = random.standard_gamma(freedom / 2, size) / (freedom / 2)
    return centre + scale * random.standard_normal(size) / xp.sqrt(xp.maximum(precision, TINY))


def log_gamma_draw(random: Any, size: Any, shape: Array) -> Array:
    """The log of a gamma draw, which a small shape would otherwise round to 0."""
    return xp.log(random.standard_gamma(shape + 1, size)) + xp.log1p(-random.random(size)) / shape


def _draw_beta(random: Any, size: Any, a: Array, b: Array) -> Array:
    log_odds = log_gamma_draw(random, size, a) - log_gamma_draw(random, size, b)
    return xp.clip(xp.exp(-xp.logaddexp(0.0, -log_odds)), TINY, NEAREST_TO_ONE)


def _draw_poisson(random: Any, size: Any, rate: Array) -> Array:
    return xp.where(rate > _MAX_RATE, rate, random.poisson(xp.minimum(rate, _MAX_RATE), size))


FAMILIES: Mapping[str, Family] = {
    "normal": Family(
        {"mean": ANY, "sd": POSITIVE},
        _normal,
        lambda random, size, mean, sd: mean + sd * random.standard_normal(size),
        lambda stats, mean, sd: stats.norm(mean, sd),
        location_at=0,
    ),
    "half_normal": Family(
        {"sd": POSITIVE},
        lambda x, sd: _normal(x, 0.0, sd) + math.log(2),
        lambda random, size, sd: sd * xp.abs(random.standard_normal(size)),
        lambda stats, sd: stats.halfnorm(0, sd),
        _positive_half,
        _from_zero,
    ),
    "lognormal": Family(
        {"mean": ANY, "sd": POSITIVE},
        lambda x, mean, sd: _normal(xp.log(x), mean, sd) - xp.log(x),
        lambda random, size, mean, sd: xp.exp(mean + sd * random.standard_normal(size)),
        lambda stats, mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
        _positive_half,
        lambda x, *_: POSITIVE.holds(x),
        location_at=0,
    ),
    "student_t": Family(
        {"degrees of freedom": POSITIVE, "centre": ANY, "scale": POSITIVE},
        _student,
        _draw_student,
        lambda stats, freedom, centre, scale: stats.t(freedom, centre, scale),
        location_at=1,
    ),
    "cauchy": Family(
        {"centre": ANY, "scale": POSITIVE},
        _cauchy,
        lambda random, size, centre, scale: centre + scale * _draw_cauchy(random, size),
        lambda stats, centre, scale: stats.cauchy(centre, scale),
        location_at=0,
    ),
    "half_cauchy": Family(
        {"scale": POSITIVE},
        lambda x, scale: _cauchy(x, 0.0, scale) + math.log(2),
        lambda random, size, scale: scale * xp.abs(_draw_cauchy(random, size)),
        lambda stats, scale: stats.halfcauchy(0, scale),
        _positive_half,
        _from_zero,
    ),
    "exponential": Family(
        {"rate": POSITIVE},
        lambda x, rate: xp.log(rate) - rate * x,
        lambda random, size, rate: -xp.log1p(-random.random(size)) / rate,
        lambda stats, rate: stats.expon(0, 1 / rate),
        _positive_half,
        _from_zero,
    ),
    "gamma": Family(
        {"shape": POSITIVE, "rate": POSITIVE},
        _gamma,
        lambda random, size, a, rate: xp.maximum(random.standard_gamma(a, size) / rate, TINY),
        lambda stats, shape, rate: stats.gamma(shape, 0, 1 / rate),
        _positive_half,
        lambda x, shape, _: POSITIVE.holds(x) | ((x == 0) & (shape == 1)),
    ),
    "beta": Family(
        {"first shape": POSITIVE, "second shape": POSITIVE},
        _beta,
        _draw_beta,
        lambda stats, a, b: stats.beta(a, b),
        lambda *_: (0.0, 1.0),
        lambda x, a, b: ((x > 0) & (x < 1)) | ((x == 0) & (a == 1)) | ((x == 1) & (b == 1)),
        lambda *_: 0.5,
    ),
    "uniform": Family(
        {"low end": ANY, "high end": UPPER},
        lambda x, low, high: -xp.log(high - low),
        lambda random, size, low, high: low + (high - low) * random.random(size),
        lambda stats, low, high: stats.uniform(low, high - low),
        lambda low, high: (low, high),
        lambda x, low, high: (x >= low) & (x <= high),
    ),
    "binomial": Family(
        {"number of trials": WHOLE, "chance": CHANCE},
        _binomial,
        lambda random, size, n, p: random.binomial(xp.asarray(n).astype(int), p, size) * 1.0,
        lambda stats, n, p: stats.binom(n, p),
        inside=lambda k, n, _: _counted(k) & (k <= n),
        typical=lambda *_: 0.0,
    ),
    "poisson": Family(
        {"rate": NON_NEGATIVE},
        lambda k, rate: _times_log(k, rate) - rate - xp.log_gamma(k + 1),
        lambda random, size, rate: _draw_poisson(random, size, rate) * 1.0,
        lambda stats, rate: stats.poisson(rate),
        inside=_counted,
    ),
    "negative_binomial": Family(
        {"mean": NON_NEGATIVE, "dispersion": POSITIVE},
        _negative_binomial,
        lambda random, size, mean, spread: (
            _draw_poisson(random, size, mean * random.standard_gamma(spread, size) / spread) * 1.0
        ),
        lambda stats, mean, spread: stats.nbinom(spread, spread / (spread + mean)),
        inside=_counted,
    ),
    "flat": Family({}, lambda x: 0.0, None, None),
    "half_flat": Family({}, lambda x: 0.0, None, None, _positive_half, _from_zero),
}

COUNTING = frozenset({"binomial", "poisson", "negative_binomial", "bernoulli"})


def log_dirichlet(weights: Array, concentrations: Array) -> Array:
    """The Dirichlet's log density, with the components on the last axis."""
    height = xp.log_gamma(concentrations.sum(axis=-1)) - xp.log_gamma(concentrations).sum(axis=-1)
    return height + _times_log(concentrations - 1, weights).sum(axis=-1)


def draw_dirichlet(random: Any, size: Any, concentrations: Array) -> Array:
    logs = log_gamma_draw(random, size, concentrations)
    weights = xp.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
