"""A discrete model and query as numbered variables and small tables, for backends to work on."""

from ppl.network.lowering import network_of
from ppl.network.network import Network, Potential
from ppl.network.problem import Evidence, Problem, problem_of
from ppl.network.validity import undefined_parts

__all__ = [
    "Evidence",
    "Network",
    "Potential",
    "Problem",
    "network_of",
    "problem_of",
    "undefined_parts",
]
