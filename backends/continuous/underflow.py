"""Draws that are nearer to an end of their range than a float can tell.

Half of all draws from gamma(0.001, 0.001) are below 1e-308. Rounding them up does no harm to their
mean, but it halves that of their logarithm.
"""

from collections.abc import Sequence

from ppl.ir.expressions import Apply, Expr, parameters_in, variables_in, walk
from ppl.ir.model import ModelIR
from ppl.ir.operators import Array
from ppl.ir.parts import part_expressions

from .families import NEAREST_TO_ONE, TINY

HARMLESS_SHARE = 1e-3


def is_rounded(values: Array) -> Array:
    return (values == TINY) | (values == NEAREST_TO_ONE)


def under_logarithms(model: ModelIR, asked: Sequence[Expr]) -> list[str]:
    """The variables and `param`s whose logarithm is taken, by the model or by a query."""
    roots = [*asked, *(each for part in model.parts for each in part_expressions(part))]
    logs = [node for node in walk(roots) if isinstance(node, Apply) and node.operator == "log"]
    return [*variables_in(*logs), *parameters_in(*logs)]
