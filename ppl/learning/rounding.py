"""Shortens learned numbers, for a file that people will read."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl.ir.bodies import Body, Vector
from ppl.ir.expressions import Number
from ppl.ir.model import ModelIR
from ppl.ir.parts import CaseFactor, Conditional, Feature, Table, part_expressions
from ppl.learning.slots import map_leaves

DIGITS = 7  # significant ones: far finer than the error of any estimate


def rounded(fitted: ModelIR, original: ModelIR | None = None) -> ModelIR:
    """The model with its learned rows and weights rounded. Numbers of the original stay."""
    written = {
        node.value
        for part in (original.parts if original else ())
        for node in part_expressions(part)
        if isinstance(node, Number)
    }

    def number(node: Any) -> Any:
        is_learned = isinstance(node, Number) and node.value not in written
        return Number(_short(node.value)) if is_learned else node

    def row(body: Body) -> Body:
        return Vector(tuple(map(number, body.entries))) if isinstance(body, Vector) else body

    def short(part: Any) -> Any:
        match part:
            case Table() if part.counts is not None:
                return replace(part, probabilities=np.vectorize(_short)(part.probabilities))
            case Conditional():
                return replace(part, body=map_leaves(part.body, row))
            case CaseFactor():
                return replace(part, rows=tuple((key, number(weight)) for key, weight in part.rows))
            case Feature():
                return replace(part, weight=number(part.weight))
        return part

    distributions, factors = map(short, fitted.distributions), map(short, fitted.factors)
    return replace(fitted, distributions=tuple(distributions), factors=tuple(factors))


def _short(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")
