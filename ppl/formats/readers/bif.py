"""BIF, the Bayesian Interchange Format, in its JavaBayes, bnlearn, aGrUM and pgmpy dialects."""

import math
import re

import numpy as np
from lark import Token, Tree

from ppl.errors import Location, ModelError
from ppl.formats.files import decode
from ppl.formats.messages import warn
from ppl.formats.readers.bif_rows import Rows, split_names
from ppl.formats.readers.network import (
    Family,
    Network,
    check_count,
    check_families,
    unsupported_node,
)
from ppl.formats.readers.numbers import parse_numbers
from ppl.formats.readers.syntax import located, parse, subtrees, tokens
from ppl.ir.model import ModelIR
from ppl.ir.parts import Floats

_WORDS = {
    "NETWORK": "'network'",
    "_VARIABLE": "'variable'",
    "_PROBABILITY": "'probability'",
    "_TYPE": "'type'",
    "_TABLE": "'table'",
    "_DEFAULT": "'default'",
    "NAME": "a name",
    "KIND": "'discrete'",
    "LEVELS": "levels in { }",
    "SCOPE": "variables in ( )",
    "NUMBERS": "numbers",
    "ROWS": "a row that ends in ';'",
    "LBRACE": "'{'",
    "RBRACE": "'}'",
    "SEMICOLON": "';'",
}
_STRING_OR_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_FUNCTION = re.compile(r"property\s+function\W+(\w+)")


def read(data: bytes, file: str) -> ModelIR:
    blocks: dict[str, list[Tree[Token]]] = {
        kind: [] for kind in ("network", "variable", "probability", "prose")
    }
    for block in parse("bif", _without_comments(decode(data, file), file), file, _WORDS):
        blocks[block.data].append(block)
    name = _network_name(blocks["network"], file)
    network = Network(file)
    for block in blocks["variable"]:
        _declare(network, block)
    families = [_family(network, tokens(block)[0]) for block in blocks["probability"]]
    check_families(families)
    for family, block in zip(families, blocks["probability"], strict=True):
        _add_table(network, family, block)
    model = network.model(name)
    if blocks["prose"]:
        first = tokens(blocks["prose"][0])[0]
        warn(f"{located(first, file)}: text outside any block was ignored: {first[:40]!r}")
    return model


def _without_comments(text: str, file: str) -> str:
    def blanked(match: re.Match[str]) -> str:
        if match[0].startswith("/*") and not match[0].endswith("*/"):
            line = text.count("\n", 0, match.start()) + 1
            raise ModelError("this comment is never closed", Location(file, line))
        return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")

    return _STRING_OR_COMMENT.sub(blanked, text) if "/" in text else text


def _network_name(blocks: list[Tree[Token]], file: str) -> str:
    if len(blocks) > 1:
        raise ModelError("the file holds a second network", located(tokens(blocks[1])[0], file))
    names = [token for block in blocks for token in tokens(block) if token.type == "NAME"]
    return _unquoted(names[0]) if names else ""


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] == '"' else name.strip()


def _declare(network: Network, block: Tree[Token]) -> None:
    title = tokens(block)[0]
    name, at = _unquoted(title), located(title, network.file)
    types = subtrees(block)
    if len(types) != 1:
        raise ModelError(f"{name} needs one 'type discrete' line, but has {len(types)}", at)
    kind, *rest = tokens(types[0])
    if kind.lower() != "discrete":
        raise unsupported_node(name, kind, at)
    count = int(rest[0][1:-1]) if len(rest) == 2 else None
    levels = split_names(rest[-1][1:-1], count) if rest else []
    network.declare(name, levels, at)
    if count not in (None, len(levels)):
        # The tables have to fit the list, so a wrong list cannot pass unnoticed.
        warn(f"{at}: {name} declares {count} levels but lists {len(levels)}; the list was used")


def _family(network: Network, scope: Token) -> Family:
    at, text = located(scope, network.file), scope.rstrip()
    inside = text[1:-1]
    names = split_names(inside, known=network.declares)
    if not names or not text.endswith(")"):
        raise ModelError("expected a variable and its parents in ( )", at)
    before, bar, _ = inside.partition("|")
    if bar and '"' not in before and len(split_names(before, known=network.declares)) != 1:
        raise ModelError("a table must be for one variable, named before the '|'", at)
    return network.family(names[0], names[1:], at)


def _add_table(network: Network, family: Family, block: Tree[Token]) -> None:
    name, size = family.child.name, len(family.child.levels)
    lists: dict[str, Floats] = {}
    for part in subtrees(block):
        text = tokens(part)[0]
        if part.data in lists:
            raise ModelError(f"{name} has a second '{part.data}'", located(text, network.file))
        lists[part.data] = parse_numbers(text.replace(",", " "), located(text, network.file))
    runs = [token for token in tokens(block) if token.type == "ROWS"]
    if "table" in lists:
        if runs:
            raise ModelError(f"{name} has both a 'table' and separate rows", family.at)
        check_count(f"the table of {name}", lists["table"].size, math.prod(family.shape), family.at)
        network.add_table(family, np.ascontiguousarray(lists["table"].reshape(size, -1).T))
        return
    functions = (_FUNCTION.match(token) for token in tokens(block) if token.type == "PROPERTY")
    rows = Rows(family, runs)
    function = next((match[1] for match in functions if match), None)
    if function and not rows.complete:
        problem = f"{name} lists only some rows and leaves the rest to 'function {function}'"
        hint = "That noisy-cause shorthand is not part of BIF. Export the network with full tables."
        raise ModelError(problem, family.at, hint)
    network.add_table(family, rows.table(lists.get("default")), rows.line_of)
