"""Builds IR expressions, working out whatever is constant."""

import math
from collections.abc import Sequence

import numpy as np

from ppl.ir.expressions import Apply, Expr, InLevels, Number, Operator
from ppl.ir.operators import apply_decimal
from ppl.ir.variables import Variable

TRUE, FALSE = Number(1.0), Number(0.0)
_MAX_NESTED_CHOICES = 8


def apply(operator: Operator, operands: Sequence[Expr]) -> Expr:
    """An operator applied; an undefined constant comes out as NaN."""
    if operator in ("and", "or"):
        return _logical(operator, operands)
    values = [operand.value for operand in operands if type(operand) is Number]
    if len(values) < len(operands):
        if operator in ("+", "*", "min", "max"):
            operands = _flattened(operator, operands)
            if len(operands) == 1:
                return operands[0]
        return Apply(operator, tuple(operands))
    # The commonest come first, since indexes in loops must be quick.
    if operator == "-" and values[0] == 1:
        return Number(complement(values[1]))
    if operator in ("+", "-") and len(values) == 2 and all(v % 1 == 0 for v in values):
        return Number(values[0] + values[1] if operator == "+" else values[0] - values[1])
    if operator == "*":
        return Number(math.prod(values))
    with np.errstate(all="ignore"):
        return Number(float(apply_decimal(operator, list(map(np.float64, values)), np)))


def complement(chance: float) -> float:
    """1 - chance in decimal, where that is exact: 0.1 for 0.9, and not 0.09999999999999998."""
    return round(1 - chance, 15) if round(chance, 15) == chance else 1 - chance


def choose(branches: Sequence[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    """The result of the first branch whose condition holds."""
    if len(branches) > _MAX_NESTED_CHOICES:
        from ppl.ir.weights import first_match

        tests, results = zip(*branches, strict=True)
        return first_match(tests, [*results, otherwise])
    for condition, result in reversed(branches):
        otherwise = Apply("if", (condition, result, otherwise))
    return otherwise


def among(variable: Variable, levels: Sequence[str]) -> Expr:
    """Whether a variable is at one of these levels, which are put in its own order."""
    if len(levels) > 1:
        levels = sorted(dict.fromkeys(levels), key=lambda level: variable.positions.get(level, 0))
    return InLevels(variable.name, tuple(levels)) if levels else FALSE


def operands_of(operator: Operator, expression: Expr) -> Sequence[Expr]:
    """The operands of an expression if it applies this operator, and otherwise itself."""
    if isinstance(expression, Apply) and expression.operator == operator:
        return expression.operands
    return [expression]


def _flattened(operator: Operator, operands: Sequence[Expr]) -> list[Expr]:
    return [inner for operand in operands for inner in operands_of(operator, operand)]


def _logical(operator: Operator, operands: Sequence[Expr]) -> Expr:
    settling, neutral = (TRUE, FALSE) if operator == "or" else (FALSE, TRUE)
    if settling in operands:
        return settling
    rest = [operand for operand in _flattened(operator, operands) if operand != neutral]
    return Apply(operator, tuple(rest)) if len(rest) > 1 else rest[0] if rest else neutral
