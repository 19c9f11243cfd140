"""The body of a distribution or of one of its rows: a vector, a named distribution or a value."""

import math
import re
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import cast

import numpy as np

from ppl.distributions import FAMILIES
from ppl.distributions.family import (
    CHANCES,
    LOG_WEIGHT,
    NON_NEGATIVE,
    POSITIVE,
    DensityFamily,
    Family,
    LevelFamily,
    ScalarFamily,
)
from ppl.distributions.truncation import truncated_name
from ppl.distributions.vector import LOG_DENSITY
from ppl.errors import nearest_hint
from ppl.ir.bodies import Body, Categorical, Certain, Choice, Named, Simplex, Unknown
from ppl.ir.evaluate import Evaluator
from ppl.ir.expressions import Apply, Expr, Level, Member, Number, Own, Value, walk
from ppl.ir.model import ModelIR
from ppl.ir.operators import SMALLEST_PRECISE, complement
from ppl.ir.parts import ROW_SUM_TOLERANCE, Floats, Parameter
from ppl.ir.variables import Variable, warn_if_unordered
from ppl.ir.weights import log_rows
from ppl.language.checking import levels
from ppl.language.checking.expressions import Reader
from ppl.language.checking.functions import is_function
from ppl.language.folding import is_beyond_floats, is_just_outside
from ppl.language.source import Fault
from ppl.language.spelling import (
    DECIMAL_COMMA,
    DECIMAL_COMMA_HINT,
    number_text,
    quote_level,
    quote_name,
)
from ppl.language.syntax import (
    Call,
    Form,
    Name,
    Node,
    Numeral,
    Numerals,
    is_word,
    parts_of,
    spelled,
    ungroup,
)
from ppl.passes.rewriting import Rewriter
from ppl.text import listing, plural

LEARNED_FAMILIES = ("logistic", "perceptron", "tree", "network", "linear", "poisson")

# Most rows are plain numbers, and stay so unless their table must keep its structure.
RowBody = Body | list[float]
# Sums this near 1 are left as written, so that a printed model reloads to the same floats.
_ROUNDING = 1e-13
# Numbers that may underflow. A pattern that starts with a fixed character is found much faster.
_TINY_EXPONENT, _MANY_ZEROS = re.compile(r"-(?<=[eE]-)0*(?:[3-9][0-9]{2}|[0-9]{4})"), "0" * 20


def row_body(reader: Reader, child: Variable, node: Node) -> RowBody:
    inner = ungroup(node)
    if is_vector(inner):
        if not child.is_discrete:
            raise _wrong_type(child, "a list of probabilities", node)
        return _probabilities(reader, child, inner)
    if choice := parts_of(inner, "if"):
        taken, last = reader.branches(choice)
        if not taken:
            return row_body(reader, child, last)
        branches = [(test, as_body(row_body(reader, child, one))) for test, one in taken]
        return _choice(branches, as_body(row_body(reader, child, last)))
    if parts_of(inner, "?") is not None:
        return Unknown()
    if is_word(node, "uniform"):
        if not child.is_discrete:
            raise _wrong_type(child, "uniform without (low, high)", node)
        return Named("uniform")
    if isinstance(inner, Call) and inner.function.text == "learn":
        return _learned(reader, inner)
    call, ends = split_ends(inner)
    if isinstance(call, Call) and not is_function(reader, call.function.text):
        return _named(reader, child, call, ends)
    symbol = None if spelled(node) in child.positions else reader.symbol_at(inner)
    if isinstance(symbol, Parameter) and symbol.components and child.is_discrete:
        return _simplex(reader, child, symbol, inner)
    return _certain_row(reader, child, node)


def function_body(reader: Reader, child: Variable, node: Node) -> Body:
    """The right side of `:=`."""
    inner = ungroup(node)
    if choice := parts_of(inner, "if"):
        taken, last = reader.branches(choice)
        branches = [(test, function_body(reader, child, one)) for test, one in taken]
        return _choice(branches, function_body(reader, child, last))
    is_random = isinstance(call := split_ends(inner)[0], Call) and call.function.text in FAMILIES
    if is_random or is_vector(inner) or parts_of(inner, "?") is not None:
        raise Fault(":= takes a value, not a distribution", node, "Write ~ in place of :=.")
    if child.is_discrete:
        return Certain(levels.outcome(reader, child, node))
    value = reader.number(node)
    if isinstance(value, Number):
        check_value(child, value.value, node)
    return Certain(value)


def check_value(variable: Variable, value: float, node: Node) -> None:
    """Refuse a number that a real or count variable cannot be."""
    if not math.isfinite(value):
        raise Fault(f"{quote_name(variable.name)} must be finite", node)
    if variable.kind == "count" and not (value >= 0 and value.is_integer()):
        raise Fault(f"{quote_name(variable.name)} is a count: a whole number, 0 or more", node)


def as_body(body: RowBody) -> Body:
    return as_vector(body) if isinstance(body, list) else body


def numbers_of(child: Variable, body: RowBody) -> list[float] | None:
    """The probabilities of a row, if they are constants that floats can hold."""
    size = len(child.levels)
    match body:
        case list():
            return body
        case _ if not size:
            return None
        case Certain(Level(text)):
            row = [0.0] * size
            row[child.positions[text]] = 1.0
            return row
        case Named("uniform"):
            return [1 / size] * size
        case Named("bernoulli", (Number(chance, None),)):
            return [chance if number else complement(chance) for number in child.numbers or ()]
        case Named(_, arguments) if all(type(one) is Number and not one.lost for one in arguments):
            logs = constant_logs(child, body)
            if not ((np.exp(logs) < SMALLEST_PRECISE) & (logs > -np.inf)).any():
                return list(np.exp(logs).tolist())
    return None


def split_ends(node: Node) -> tuple[Node, Node | None]:
    """A body without its `in (low, high)`, and that interval if it has one."""
    sides = parts_of(node, "in")
    return (ungroup(sides[0]), sides[1]) if sides and parts_of(sides[1], "(,)") else (node, None)


def distribution_call(reader: Reader, call: Call, child: Variable, ends: Node | None) -> Named:
    """A named distribution with its arguments checked, and truncated to any `ends`."""
    name, nodes = call.function.text, call.arguments
    if (family := FAMILIES.get(name)) is None:
        hint = nearest_hint(name, FAMILIES, "distributions")
        if name.startswith("noisy_"):
            hint = "Causes follow it in braces, as in noisy_or(off: no) { Flu = yes: 0.8 }."
        if name in reader.scope.maybe_declared:
            raise Fault
        raise Fault(f"unknown distribution {name}", call.function, hint)
    if family is LOG_DENSITY:
        return _own_density(reader, call, child, ends)
    if not family.takes_list or len(family.arguments) > 1:
        _check_count(family, call)
    elif len(nodes) != 1:
        raise Fault(f"{name} takes one list, as in {name}([1, 2, 3])", call)
    if isinstance(family, LevelFamily) and family.lists_cuts:
        nodes = [nodes[0], *_cuts(reader, child, nodes[1])]
        arguments = [reader.number(node) for node in nodes]
    elif family.takes_list and child.is_discrete:
        arguments = vector_entries(reader, child, nodes[0], absent=-math.inf)
        nodes = nodes * len(arguments)
    else:
        nodes = reader.items(nodes) if family.takes_list else nodes
        arguments = [reader.number(node) for node in nodes]
    _check_arguments(family, arguments, nodes)
    if family.takes_list:
        last = len(family.arguments) - 1
        arguments[last:] = levels.as_array(reader, call.arguments[last], arguments[last:])
    named = Named(name, tuple(arguments))
    return named if ends is None else _truncated(reader, named, ends)


def _cuts(reader: Reader, child: Variable, node: Node) -> list[Node]:
    cuts, name = reader.items([node]), quote_name(child.name)
    if len(cuts) != len(child.levels) - 1:
        needs = plural(len(child.levels) - 1, "cut") if child.levels else "its levels declared"
        hint = "Give a cut between each two levels, as a list or an ordered param."
        raise Fault(f"{name} needs {needs}, but this has {len(cuts)}", node, hint)
    warn_if_unordered(child, "ordered_logistic")
    values = [reader.number(cut) for cut in cuts]
    for low, high in pairwise(values):
        if isinstance(low, Number) and isinstance(high, Number) and low.value >= high.value:
            raise Fault("the cuts must increase", node, "Put them in rising order.")
    for name in {cut.parameter for cut in values if isinstance(cut, Member) and cut.indexes}:
        if len(cuts) > 1 and not cast(Parameter, reader.scope.symbols[name]).ordered:
            raise Fault("the cuts must increase", node, f"Declare them as param ordered {name}.")
    return cuts


def _read_ends(reader: Reader, node: Node) -> tuple[Expr, Expr]:
    low, high = map(reader.number, cast(Form, node).parts)
    is_empty = isinstance(low, Number) and isinstance(high, Number) and low.value >= high.value
    if is_empty or low == Number(math.inf) or high == Number(-math.inf):
        raise Fault("this interval is empty", node, "Put the lower end first, as in (0, inf).")
    return low, high


def _truncated(reader: Reader, named: Named, node: Node) -> Named:
    family, (low, high) = FAMILIES[named.family], _read_ends(reader, node)
    if not isinstance(family, ScalarFamily):
        hint = "Only a proper distribution of one number can be. For a flat one, write uniform."
        raise Fault(f"{family.name} cannot be truncated", node, hint)
    if family.is_count and (low, high) == (Number(0.0), Number(math.inf)):
        hint = "To leave out 0, write in (1, inf)."
        raise Fault("a count can equal its ends, so this leaves nothing out", node, hint)
    has_ends = low != Number(-math.inf), high != Number(math.inf)
    if not any(has_ends):
        return named
    least, most = family.fixed_support.ends
    first = max(low.value, least) if isinstance(low, Number) else least
    last = min(high.value, most) if isinstance(high, Number) else most
    if first > last or (first == last and not family.is_count):
        hint = f"Its values run from {number_text(least)} to {number_text(most)}."
        raise Fault(f"{family.name} has no probability in this interval", node, hint)
    ends = compress((low, high), has_ends)
    return Named(truncated_name(family.name, *has_ends), (*named.arguments, *ends))


def _own_density(reader: Reader, call: Call, child: Variable, ends: Node | None) -> Named:
    name = quote_name(child.name)
    if len(call.arguments) != 1:
        hint = f"Write it as in log_density(-abs({name}) - log(2))."
        raise Fault(f"log_density takes one expression, in terms of {name}", call, hint)
    own = Value(child.name), Member(child.name)
    to_own = Rewriter(lambda node: Own(child.name) if node in own else node)
    low, high = _read_ends(reader, ends) if ends else (Number(-math.inf), Number(math.inf))
    logs = to_own(reader.number(call.arguments[0]))
    is_bounded = low != Number(-math.inf) or child.kind == "count"
    if Own(child.name) not in walk([logs]) and not (is_bounded and high != Number(math.inf)):
        hint = f"Write it in terms of {name}, or give its range with in (low, high)."
        raise Fault(f"this density does not use {name}, so it cannot integrate to 1", call, hint)
    return Named("log_density", (logs, low, high))


def _check_count(family: Family, call: Call) -> None:
    count = len(family.arguments)
    if len(call.arguments) != count:
        wanted, hint = plural(count, "argument"), f"Write {_signature(family)}."
        if len(call.arguments) > count:
            hint += " Decimals take a point, not a comma."
        raise Fault(f"{family.name} takes {wanted}, not {len(call.arguments)}", call, hint)


def _signature(family: Family) -> str:
    return f"{family.name}({', '.join(family.arguments)})"


def _check_arguments(family: Family, arguments: Sequence[Expr], nodes: Sequence[Node]) -> None:
    """Refuse constant arguments that are out of range."""
    ranges = family.ranges(len(arguments))
    for (name, limit), argument, node in zip(ranges, arguments, nodes, strict=True):
        subject = f"the {name} of {family.name}"
        is_outside = isinstance(argument, Number) and not limit.holds(argument.value)
        if is_beyond_floats(argument) and (is_outside or limit is POSITIVE):
            raise Fault(f"{subject} is too small or large for a float", node)
        if isinstance(argument, Number) and is_outside:
            raise Fault(f"{subject} must be {limit.words}, not {number_text(argument.value)}", node)
        if limit in (*CHANCES, NON_NEGATIVE) and is_just_outside(argument, limit in CHANCES):
            raise Fault(f"{subject} must be {limit.words}, and this is not quite", node)
    if (at := family.ends_at) is not None:
        match arguments[at : at + 2]:
            case Number(low), Number(high) if low >= high:
                needs = " to be less than ".join(list(family.arguments)[at : at + 2])
                raise Fault(f"{_signature(family)} needs {needs}", nodes[at])
    if LOG_WEIGHT in family.arguments.values() and set(arguments) == {Number(-math.inf)}:
        raise Fault(f"{family.name} needs at least one log weight above -inf", nodes[0])


def _choice(branches: list[tuple[Expr, Body]], otherwise: Body) -> Body:
    if isinstance(otherwise, Choice):
        return Choice((*branches, *otherwise.branches), otherwise.otherwise)
    return Choice(tuple(branches), otherwise) if branches else otherwise


def _certain_row(reader: Reader, child: Variable, node: Node) -> Body:
    """A level or a value with certainty, unless it looks like a probability that lost its row."""
    is_free_name = spelled(node) not in child.positions and not reader.symbol_at(node)
    if type(node) is Name and is_free_name and node.text in FAMILIES:
        return _named(reader, child, Call(node.start, node.end, node, []), None)
    hint = "For a probability, write bernoulli(p) or a list such as [1 - p, p]."
    try:
        body = function_body(reader, child, node)
    except Fault as fault:
        if type(node) is Numeral and 0 < float(node.text) < 1 and child.is_discrete:
            fault.hint = hint
        elif type(node) is Name and node.text.lower().startswith("unif"):
            fault.hint = f"For all levels alike, write uniform. {fault.hint}"
        raise
    value = body.outcome if isinstance(body, Certain) else None
    is_fraction = isinstance(value, Member) or (
        isinstance(value, Apply) and value.operator in ("logistic", "normal_cdf")
    )
    if is_fraction and child.is_discrete and not child.edges:
        message = f"this is a number, not a distribution for {quote_name(child.name)}"
        raise Fault(message, node, hint)
    return body


def _named(reader: Reader, child: Variable, call: Call, ends: Node | None) -> Body:
    name, subject = call.function.text, quote_name(child.name)
    if name == "uniform" and not call.arguments and child.is_discrete and not ends:
        return Named("uniform")
    family, is_tabulated = FAMILIES.get(name), False
    match family:
        case LevelFamily() if not child.is_discrete:
            raise _wrong_type(child, name, call.function)
        case LevelFamily(is_binary=True) if sorted(child.numbers or ()) != [0, 1]:
            hint = "Write a list instead, with one probability for each level."
            message = f"{name} needs {subject} to be bool, or to have the levels 0 and 1"
            raise Fault(message, call.function, hint)
        case DensityFamily(kind="param") | Family("gp"):
            raise Fault(f"{name} is a prior, for a param only", call.function)
        case Family("multi_normal"):
            hint = "Give it to a whole family at once, as in y[1..2] ~ multi_normal(...)."
            raise Fault("multi_normal is for several real variables", call.function, hint)
        case Family("log_density") if child.is_discrete:
            hint = "For levels, write softmax([...]) with their log weights."
            raise Fault(f"log_density is for a number, and {subject} has levels", call, hint)
        case DensityFamily(kind="real") if child.edges:
            is_tabulated = True
        case DensityFamily(kind="count") if child.numbers and (ends or _has_top(family)):
            is_tabulated = True
        case DensityFamily() if family.kind != child.kind:
            raise _wrong_type(child, name, call.function)
    body = distribution_call(reader, call, child, ends)
    if is_tabulated and math.isnan(sum(numbers_of(child, body) or ())):
        if child.edges:
            span = f"({number_text(child.edges[0])}, {number_text(child.edges[-1])})"
            hint = f"Widen the bins, or truncate it with in {span}."
            raise Fault(f"this {name} gives numbers outside the bins of {subject}", call, hint)
        message = f"this {name} gives numbers that are not levels of {subject}"
        raise Fault(message, call, "Its levels must run from 0 to n.")
    return body


def _has_top(family: DensityFamily) -> bool:
    return family.fixed_support.high is not None


def _wrong_type(child: Variable, what: str, at: Node) -> Fault:
    name = quote_name(child.name)
    over = FAMILIES[what].kind if what in FAMILIES else "levels"
    needs = "a variable with levels" if over == "levels" else f"a {over} variable"
    hint = "" if over == "levels" else f"To use it, declare var {name} : {over}."
    if what == "uniform" and child.is_discrete:
        what, hint = "uniform(low, high)", "For all levels alike, write uniform alone."
    return Fault(f"{what} is for {needs}, but {name} is {child.kind}", at, hint)


def _simplex(reader: Reader, child: Variable, parameter: Parameter, node: Node) -> Body:
    size, components = len(child.levels), parameter.components
    names = quote_name(parameter.name), quote_name(child.name)
    if len(components) != size:
        has = f"{size} levels" if size else "no levels yet"
        raise Fault(f"{names[0]} has {len(components)} components, but {names[1]} has {has}", node)
    if components != child.levels and set(components) == set(child.levels):
        hint = f"Declare them in the order {', '.join(components)}."
        raise Fault(
            f"{names[1]} shares {names[0]}, but has its levels in another order", node, hint
        )
    return levels.select_member(reader, parameter, node, len(parameter.axes), Simplex, _choice)


def _learned(reader: Reader, call: Call) -> Unknown:
    family = spelled(call.arguments[0]) if call.arguments else None
    if family not in LEARNED_FAMILIES:
        hint = nearest_hint(family or "", LEARNED_FAMILIES, "families")
        raise Fault(f"unknown family {family}" if family else "learn needs a family", call, hint)
    options: dict[str, float] = {}
    for item in call.arguments[1:]:
        pair = parts_of(item, ":")
        if not pair or type(pair[0]) is not Name:
            raise Fault("an option has a name and a value, as in hidden: 16", item)
        if pair[0].text in options:
            raise Fault(f"{pair[0].text} is given twice", item)
        options[pair[0].text] = reader.constant(pair[1], "an option")
    return Unknown(family, tuple(options.items()))


def constant_logs(child: Variable, body: Body) -> Floats:
    """The log probabilities of a row that reads no variable."""
    with np.errstate(all="ignore"):
        logs: Floats = log_rows(body, child, Evaluator(ModelIR((child,)), {}))
    return logs


def is_vector(node: Node) -> bool:
    return type(node) is Numerals or parts_of(node, "[]") is not None


def vector_entries(
    reader: Reader, variable: Variable, node: Node, absent: float = 0.0
) -> list[Expr]:
    """A vector's entries in the order of the levels, whether it is labelled or not."""
    if not variable.levels:
        hint = "Declare its levels, or leave the numbers to be learned with ?."
        raise Fault(f"the levels of {quote_name(variable.name)} are not known yet", node, hint)
    items = reader.items([node])
    if nested := next(filter(is_vector, items), None):
        hint = "Rows go in braces, each after its key, as in { yes: [0.1, 0.9]; no: [0.2, 0.8] }."
        raise Fault("a list cannot hold other lists", nested, hint)
    pairs = [parts_of(item, ":") for item in items]
    if not any(pairs):
        _check_length(reader, variable, len(items), node)
        return [reader.number(item) for item in items]
    found: dict[str, Expr] = {}
    for item, pair in zip(items, pairs, strict=True):
        if pair is None:
            raise Fault("this entry has no label, but others do", item, _comma_hint(reader, node))
        level = levels.level(reader, variable, pair[0])
        if level in found:
            raise Fault(f"{quote_level(level)} is given twice", pair[0])
        found[level] = reader.number(pair[1])
    left_out = Number(absent)
    return [found.get(level, left_out) for level in variable.levels]


def _probabilities(reader: Reader, child: Variable, node: Node) -> list[float] | Categorical:
    """A row of probabilities: plain floats that sum to 1, or else expressions."""
    if type(node) is Numerals and (numbers := _plain_numbers(child, node.text)):
        return _rescale(reader, child, numbers, node)
    row = vector_entries(reader, child, node)
    numbers = [entry.value for entry in row if type(entry) is Number]
    has_tiny = any(map(is_beyond_floats, row))
    if numbers and min(numbers) < 0:
        lowest = number_text(min(numbers))
        raise Fault(f"a probability cannot be negative, but one is {lowest}", node)
    if len(numbers) == len(row) or sum(numbers) > 1 + ROW_SUM_TOLERANCE:
        rescaled = _rescale(reader, child, numbers, node)
        if not has_tiny:
            return rescaled
    return Categorical(levels.as_array(reader, node, row))


def as_vector(numbers: Sequence[float]) -> Categorical:
    return Categorical(tuple(map(Number, numbers)))


def _plain_numbers(child: Variable, text: str) -> list[float] | None:
    """The quick way through most rows. None leaves a row, and any fault in it, to the long way."""
    if _MANY_ZEROS in text or _TINY_EXPONENT.search(text):
        return None
    cells = text.split(",")
    if ":" not in text:
        return list(map(float, cells)) if len(cells) == len(child.levels) else None
    numbers, seen = [0.0] * len(child.levels), set()
    for cell in cells:
        label, _, number = cell.partition(":")
        label = label.strip()
        if '"' in cell:
            # A comma or colon inside quotes leaves an odd quote, or a number that has one.
            if label.count('"') != 2 or '"' in number:
                return None
            label = label[1:-1]
        position = child.positions.get(label)
        if position is None or position in seen or not number:
            return None
        seen.add(position)
        numbers[position] = float(number)
    return numbers


def _rescale(reader: Reader, child: Variable, numbers: list[float], node: Node) -> list[float]:
    total = sum(numbers)
    if abs(total - 1) <= _ROUNDING:
        return numbers
    if abs(total - 1) <= ROW_SUM_TOLERANCE:
        total = math.fsum(numbers)
        return numbers if abs(total - 1) <= _ROUNDING else [number / total for number in numbers]
    if abs(total - 100) <= 0.1:
        hint = "These look like percentages. Write them as fractions of 1."
    else:
        hint = f"That is {abs(1 - total):.6g} too {'little' if total < 1 else 'much'}."
    row = f"the row {reader.source.excerpt(node)} of {quote_name(child.name)}"
    raise Fault(f"{row} sums to {total:.6g}, not 1", node, hint)


def _check_length(reader: Reader, variable: Variable, length: int, node: Node) -> None:
    size = len(variable.levels)
    if length != size:
        shown = listing(map(quote_level, variable.levels[:20]), 20, size)
        hint = _comma_hint(reader, node) if length > size else ""
        has = f"{quote_name(variable.name)} has {plural(size, 'level')}"
        found = f"{length} entr{'y' if length == 1 else 'ies'}"
        raise Fault(f"{has}, but this has {found}", node, hint or f"The levels are {shown}.")


def _comma_hint(reader: Reader, node: Node) -> str:
    return DECIMAL_COMMA_HINT if re.search(DECIMAL_COMMA, reader.source.excerpt(node)) else ""
