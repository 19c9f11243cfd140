"""Learns the scales and correlations of a posterior from draws and their gradients.

Matching the two, as in Seyboldt, Carlson and Carpenter's nutpie, is exact for a normal posterior
after a handful of draws, however far they are from its mode.
"""

import numpy as np

from ppl.ir.parts import Floats

from ..continuous.transforms import Whitening

_RIDGE = 1e-5  # leaves alone the directions that too few draws have explored
_MAX_CHANGE = 1e4  # of a scale at one time


def improvement(draws: Floats, gradients: Floats, dense: int) -> tuple[Whitening, float]:
    """A whitening to apply inside the present one, and the log of the largest change it makes."""
    size = draws.shape[1]
    with np.errstate(all="ignore"):
        scales = np.sqrt(draws.std(axis=0) / gradients.std(axis=0))
    has_moved = len(np.unique(draws[:, 0])) >= 3
    if not has_moved or not np.isfinite(gradients).all():
        return Whitening.diagonal(np.ones(size), dense), np.inf
    scales = np.nan_to_num(scales, nan=1.0).clip(1 / _MAX_CHANGE, _MAX_CHANGE)
    if not dense:
        return Whitening.diagonal(scales, 0), _largest(scales)
    x, g = (draws / scales)[:, :dense], (gradients * scales)[:, :dense]
    x, g = x - x.mean(axis=0), g - g.mean(axis=0)
    unit = np.sqrt(np.maximum(x.std(axis=0) * g.std(axis=0), 1e-300)).mean()
    ridge = (_RIDGE if len(draws) < 2 * dense else _RIDGE**2) * np.eye(dense)
    of_draws, of_gradients = (np.cov(a.T / unit).reshape(dense, dense) + ridge for a in (x, g))
    # The geometric mean of the draws' covariance and the inverse of the gradients'.
    root, inverse_root = _power(of_gradients, 0.5), _power(of_gradients, -0.5)
    variances, axes = np.linalg.eigh(
        inverse_root @ _power(root @ of_draws @ root, 0.5) @ inverse_root
    )
    logs = np.log(variances.clip(_MAX_CHANGE**-2, _MAX_CHANGE**2)) / 2
    logs[np.abs(logs) < min(0.35, 0.7 * (dense / len(draws)) ** 0.5)] = 0.0  # within the noise
    rotation = Whitening((axes * np.exp(logs)) @ axes.T, np.ones(size - dense))
    change = max(np.abs(logs).max(), _largest(scales))
    return Whitening.diagonal(scales, dense).after(rotation), float(change)


def _largest(scales: Floats) -> float:
    return float(np.quantile(np.abs(np.log(scales)), 0.99))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray((axes * np.maximum(values, _RIDGE**4) ** exponent) @ axes.T)
