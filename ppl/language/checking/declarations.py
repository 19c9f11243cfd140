"""`var` and `input`, and their types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ppl.errors import nearest_hint
from ppl.ir.variables import ALL_ROWS, BOOL_LEVELS, SORTED_COMMENT, Variable
from ppl.language.checking.comprehensions import range_levels
from ppl.language.checking.decisions import with_role
from ppl.language.checking.expressions import Reader
from ppl.language.checking.sequences import ADD_SEQUENCE, in_sequence
from ppl.language.source import Fault
from ppl.language.spelling import bin_levels, quote_level, quote_name
from ppl.language.syntax import (
    Call,
    Declaration,
    Indexed,
    Node,
    is_word,
    parts_of,
    spelled,
)
from ppl.limits import MAX_LEVELS

_SORTED = re.compile(rf"[^\S\n]*{SORTED_COMMENT}")


def declare_variables(reader: Reader, statement: Declaration) -> None:
    per = ALL_ROWS if statement.is_param else statement.per and statement.per.text
    kind = _type(reader, statement.type, statement.end)
    if statement.is_input or statement.is_hidden or per is not None:  # copying is slow
        kind = replace(kind, is_input=statement.is_input, is_hidden=statement.is_hidden, per=per)
    kind = with_role(reader, statement, in_sequence(reader, statement, kind))
    if statement.is_param and not kind.levels:
        hint = "List them or give a range, as in param tau : 1..59. A real param needs no type."
        raise Fault("a param that has a type needs its levels", statement.type, hint)
    for node in statement.names:
        indexes = node.indexes if isinstance(node, Indexed) else []
        if statement.is_param and any(map(reader.variable_at, indexes)):
            hint = "For one in each group, write it as in var Class : {a, b} per Subject."
            raise Fault("a param with levels cannot be indexed by a variable", node, hint)
        members = 0
        for member in reader.spread([node], "variables"):
            name = reader.name_of(member)
            reader.scope.declare(name, replace(kind, name=name), node)
            members += 1
        if not members:
            raise Fault("this family has no members", node, "A range runs upwards, as in 1..6.")
        reader.scope.spend("levels", members * len(kind.levels), node)


def _type(reader: Reader, node: Node, end: int) -> Variable:
    if (items := parts_of(node, "{}")) is not None:
        levels = _listed_levels(reader, node, items)
        is_marked = bool(_SORTED.match(reader.source.text, end))
        # Whoever has rearranged the levels has given their order, even if the comment stays.
        is_sorted = is_marked and list(levels) == sorted(levels)
        return Variable("", levels, is_sorted_by_spelling=is_sorted)
    if is_word(node, "bool"):
        return Variable("", BOOL_LEVELS)
    if is_word(node, "real"):
        return Variable("", kind="real")
    if is_word(node, "count"):
        return Variable("", kind="count")
    if parts_of(node, "?") is not None:
        return Variable("")
    if ends := parts_of(node, ".."):
        return Variable("", range_levels(reader, node, ends))
    if isinstance(node, Call) and node.function.text == "bins":
        items = reader.items(node.arguments)
        edges = tuple(reader.constant(item, "the edge of a bin") for item in items)
        if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
            raise Fault("bins needs two edges or more, each above the last", node)
        return Variable("", bin_levels(edges), edges=edges)
    text = reader.source.excerpt(node)
    close = nearest_hint(text, ("bool", "real", "count")).partition("The")[0]
    hint = f"{close}A type is {{a, b}}, bool, 1..6, bins(0, 10, inf), real, count or ?."
    raise Fault(f"{text} is not a type", node, hint)


def _listed_levels(reader: Reader, node: Node, items: list[Node]) -> tuple[str, ...]:
    if not 0 < len(items) <= MAX_LEVELS:
        raise Fault(f"a variable has from 1 to {MAX_LEVELS:,} levels", node)
    levels: dict[str, None] = {}
    for item in items:
        level = spelled(item)
        if level is None:
            text = reader.source.excerpt(item)
            raise Fault(f"{text} is not a name or a number", item, f'Put it in quotes: "{text}".')
        if level in levels:
            raise Fault(f"the level {quote_level(level)} is listed twice", item)
        levels[level] = None
    return tuple(levels)


def check_groups(reader: Reader, statement: Declaration) -> None:
    """`per` names a variable whose levels are the groups."""
    names = list(reader.spread(statement.names)) if statement.per else []
    if statement.per is None or reader.variable(names[0]).is_static:
        return
    if is_word(statement.per, "sequence") and "sequence" not in reader.scope.symbols:
        raise Fault("this model is no sequence", statement.per, ADD_SEQUENCE)
    group = reader.variable(statement.per)
    if not group.is_discrete or group.is_shared or group.name in map(reader.name_of, names):
        hint = "Name the column that says which group a row is in, as in input Subject : ?."
        raise Fault(f"the rows cannot be grouped by {quote_name(group.name)}", statement.per, hint)


def check_shared(reader: Reader, child: Variable, parents: Sequence[str], at: Node) -> None:
    """What serves many rows cannot depend on what differs between them."""
    for parent in map(reader.scope.variable, parents) if child.is_shared else ():
        if parent.per not in (child.per, ALL_ROWS) and parent.name != child.per:
            name, other = quote_name(child.name), quote_name(parent.name)
            if child.per == ALL_ROWS:
                message = f"a prior is shared by all rows, so it cannot use {other}"
                raise Fault(message, at, "It can use numbers and other params.")
            group = quote_name(child.per or "")
            message = f"{name} has one value for each {group}, so it cannot depend on {other}"
            raise Fault(message, at, f"If that is constant too, declare it per {group}.")
