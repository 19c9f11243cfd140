"""Findings and queries as text."""

from ppl.ir.expressions import Expr, InLevels
from ppl.ir.model import ModelIR
from ppl.ir.queries import (
    Event,
    Expectation,
    Intervention,
    Joint,
    Likelihood,
    Marginals,
    Measured,
    MostProbable,
    Query,
)
from ppl.language.checking.folding import operands_of
from ppl.language.printing.expressions import expression_text, names_text
from ppl.language.spelling import number_text, quote_level, quote_name, quote_text


def claim_text(model: ModelIR, claim: Expr | Likelihood | Measured) -> str:
    match claim:
        case Likelihood(name, weights):
            return f"likelihood({quote_name(name)}, [{', '.join(map(number_text, weights))}])"
        case Measured(name, value):
            return f"{quote_name(name)} = {number_text(value)}"
        case InLevels(name, (level,)):
            return f"{quote_name(name)} = {quote_level(level)}"
    return expression_text(model, claim)


def query_text(model: ModelIR, query: Query) -> str:
    actions = map(_intervention_text, query.interventions)
    given = ", ".join([*actions, *(claim_text(model, found.claim) for found in query.findings)])
    match query.target:
        case Marginals(names) | Joint(names) | MostProbable(names):
            function = "MAP" if isinstance(query.target, MostProbable) else "P"
            asked = "*" if names is None else _targets_text(model, names)
        case Event(condition):
            parts = operands_of("and", condition)
            function, asked = "P", ", ".join(claim_text(model, part) for part in parts)
        case Expectation(expression):
            function, asked = "E", expression_text(model, expression)
        case _:
            return f"logZ({given})"
    return f"{function}({asked} | {given})" if given else f"{function}({asked})"


def _intervention_text(action: Intervention) -> str:
    value = (
        quote_level(action.value) if isinstance(action.value, str) else number_text(action.value)
    )
    return f"do({quote_name(action.variable)} = {value})"


def _targets_text(model: ModelIR, names: tuple[str, ...]) -> str:
    if all(name in model.variable for name in names):
        return ", ".join(names_text(names))
    return ", ".join(_target_text(model, name) for name in names)


def _target_text(model: ModelIR, name: str) -> str:
    """A variable, a `param`, or a member such as `U[ann,2]`, whose labels may hold commas."""
    if name in model.variable:
        return quote_name(name)
    if name in model.parameter:
        return quote_text(name)
    parameter = next(one for one in model.parameters if name.startswith(f"{one.name}["))
    rest, labels = name[len(parameter.name) + 1 : -1] + ",", []
    for levels in parameter.labels:
        fitting = [level for level in levels if rest.startswith(f"{level},")]
        labels.append(max(fitting, key=len, default=rest.partition(",")[0]))
        rest = rest[len(labels[-1]) + 1 :]
    return f"{quote_text(parameter.name)}[{', '.join(map(quote_level, labels))}]"
