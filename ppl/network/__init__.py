"""A discrete model and query as numbered variables and small tables, for backends to work on."""

from ppl.network.clamps import clamped_levels
from ppl.network.lowering import network_of, require_complete
from ppl.network.network import Network, Potential
from ppl.network.problem import Evidence, Problem, open_problem, problem_of
from ppl.network.validity import undefined_parts

__all__ = [
    "Evidence",
    "Network",
    "Potential",
    "Problem",
    "clamped_levels",
    "network_of",
    "open_problem",
    "problem_of",
    "require_complete",
    "undefined_parts",
]
