"""With strong links around loops, where messages settle depends on where they start.

Each fixed point then describes one mode, and their mixture, weighted by the Bethe estimates of
their totals, is far nearer the truth than any one of them (Knoll and Pernkopf 2019).
"""

from typing import TYPE_CHECKING

import numpy as np

from ppl.ir.parts import Floats

from .fit import Fit

if TYPE_CHECKING:
    from .propagation import Propagation

_LEAN = 10.0  # in logs
_LEAST_SWEEPS = 60
_APART = 0.05  # in some probability, for two fixed points to count as different
_SLIGHT = 1e-3  # a share of the weight, below which a fixed point is dropped


def from_several_starts(propagation: "Propagation", unary: Floats) -> Fit:
    """Start level, then against that answer, then toward the first levels and the last."""
    graph, clock = propagation.graph, propagation.clock
    first = propagation.fit(unary)
    if not first.converged or first.log_total == -np.inf:
        return first
    place = np.arange(len(unary)) - np.repeat(graph.starts[:-1], graph.sizes)
    rising = place / np.repeat(np.maximum(np.diff(graph.starts) - 1, 1), graph.sizes)
    found = [first]
    for shunned in (np.exp(first.log_marginals), rising, 1 - rising):
        if clock.stops():
            break
        with clock.quiet():
            fit = propagation.fit(unary, max(_LEAST_SWEEPS, 3 * first.sweeps), -_LEAN * shunned)
        if fit.converged and all(_distance(fit, other) > _APART for other in found):
            found.append(fit)
    total = np.logaddexp.reduce([fit.log_total for fit in found])
    found = [fit for fit in found if np.exp(fit.log_total - total) > _SLIGHT]
    total = np.logaddexp.reduce([fit.log_total for fit in found])
    mixed = np.logaddexp.reduce([fit.log_marginals + (fit.log_total - total) for fit in found])
    return first._replace(log_marginals=mixed, log_total=float(total), fixed_points=len(found))


def _distance(one: Fit, other: Fit) -> float:
    return float(np.abs(np.exp(one.log_marginals) - np.exp(other.log_marginals)).max())
