"""A whole model as text."""

from itertools import pairwise

from ppl.ir.expressions import Let, Outcome, walk
from ppl.ir.model import ModelIR
from ppl.ir.parts import Conditional, Part, Table, TableFactor, part_expressions
from ppl.language.printing.bodies import conditional_text, weights_text
from ppl.language.printing.declarations import parameter_line, variable_lines
from ppl.language.printing.expressions import expression_text
from ppl.language.printing.queries import claim_text, query_text
from ppl.language.printing.tables import factor_text, table_text
from ppl.language.spelling import number_text, quote_name, quote_text


def model_text(model: ModelIR) -> str:
    sections = [
        [f"model {quote_text(model.name)}"] if model.name else [],
        [f"const {quote_name(name)} = {number_text(value)}" for name, value in model.constants],
        variable_lines(model.variables),
        [parameter_line(model, parameter) for parameter in model.parameters],
        [
            f"let {quote_name(let.name)} = {expression_text(model, let.expression)}"
            for let in _lets(model)
        ],
        _spaced([_part_text(model, part) for part in model.parts]),
        [f"observe {claim_text(model, finding.claim)}" for finding in model.observations],
        [f"query {query_text(model, query)}" for query in model.queries],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _part_text(model: ModelIR, part: Part) -> str:
    if isinstance(part, Table):
        return table_text(model, part)
    if isinstance(part, TableFactor):
        return factor_text(model, part)
    if isinstance(part, Conditional):
        return conditional_text(model, part)
    return weights_text(model, part)


def _spaced(statements: list[str]) -> list[str]:
    """The statements, with a blank line around each that takes several lines."""
    lines = statements[:1]
    for before, statement in pairwise(statements):
        lines += ["", statement] if "\n" in before or "\n" in statement else [statement]
    return lines


def _lets(model: ModelIR) -> list[Let]:
    """The model's `let`s, and any others that its parts use."""
    roots: list[Outcome] = [*model.lets, *(e for p in model.parts for e in part_expressions(p))]
    lets = {let.name: let for let in model.lets}
    return list(
        (lets | {node.name: node for node in walk(roots) if isinstance(node, Let)}).values()
    )
