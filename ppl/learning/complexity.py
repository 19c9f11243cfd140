"""How many numbers of a model are free to vary."""

import math

from ppl.ir.bodies import (
    Cases,
    Certain,
    Choice,
    Named,
    NoisyMax,
    Unknown,
    Vector,
    expressions_of,
    nested_bodies,
)
from ppl.ir.expressions import Number, Outcome, parameters_in, variables_in, walk
from ppl.ir.model import ModelIR
from ppl.ir.parts import CaseFactor, Conditional, Feature, Part, Table, TableFactor


def free_parameters(model: ModelIR) -> int:
    """Levels less one for each row of a table or noisy cause, and each number in a formula."""
    shared = sum(
        math.prod(len(axis.levels) for axis in parameter.axes)
        * max(len(parameter.components) - 1, 1)
        for parameter in model.parameters
    )
    return shared + sum(_in_part(model, part) for part in model.parts)


def _in_part(model: ModelIR, part: Part) -> int:
    match part:
        case Conditional() if not isinstance(part.body, Unknown):
            return _in_body(model, part)
        case Table() | Conditional():
            *parents, levels = (max(size, 1) for size in model.shape(part.scope))
            return math.prod(parents) * (levels - 1)
        case TableFactor():
            return part.weights.size - 1  # the scale of a factor cancels
        case CaseFactor():
            return len(part.rows) - 1
        case Feature():
            return 1


def _in_body(model: ModelIR, part: Conditional) -> int:
    levels, count = len(model.variable[part.child].levels), 0
    formulas: list[Outcome] = []
    for body in nested_bodies(part.body):
        if isinstance(body, Cases | Choice | NoisyMax | Certain) or body == Named("uniform"):
            continue
        roots = list(expressions_of(body))
        is_plain = not (variables_in(*roots) or parameters_in(*roots))
        if levels and is_plain and isinstance(body, Vector | Named | Unknown):
            count += levels - 1
        else:
            formulas += roots
    return count + sum(isinstance(node, Number) for node in walk(formulas))
