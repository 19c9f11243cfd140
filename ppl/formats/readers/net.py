"""Hugin's NET language, as Hugin, SamIam, GeNIe, bnlearn, aGrUM and UnBBayes write it."""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from lark import Token, Tree

from ppl.errors import Location, ModelError
from ppl.formats.files import decode
from ppl.formats.messages import warn
from ppl.formats.readers.network import Family, Network, check_families, unsupported_node
from ppl.formats.readers.numbers import parse_numbers
from ppl.formats.readers.syntax import located, parse, subtrees, tokens
from ppl.ir.model import ModelIR

_WORDS = {
    "ATTRIBUTE": "'name = value;'",
    "WORD": "a node",
    "_POTENTIAL": "'potential'",
    "SCOPE": "nodes in ( )",
    "LBRACE": "'{'",
    "RBRACE": "'}'",
}
_STRING = r'"(?:[^"\\]++|\\(?!";\n)[\s\S])*+\\?"'
_STRING_OR_COMMENT = re.compile(f"({_STRING})|%[^\n]*")
_ITEM = re.compile(rf'{_STRING}|[^\s(),|"]+')
_NO_BRACKETS = str.maketrans("(),", "   ")
_BOOKKEEPING = {"experience", "fading", "model_nodes", "model_data", "samples_per_interval"}

# aGrUM labels each row, fastest parent first. Old versions put the first parent there.
_OLD_AGRUM_ROWS = re.compile(r"potential \( \S+ \| (\S+) +[^\s)][^)]*\) \{[^%;]*% \1=")


class _Attribute(NamedTuple):
    value: str
    at: Location

    @property
    def items(self) -> list[str]:
        return _items(self.value)


def read(data: bytes, file: str) -> ModelIR:
    text = decode(data, file)
    bare = _STRING_OR_COMMENT.sub(r"\1", text) if "%" in text else text
    blocks, name = parse("net", bare, file, _WORDS), ""
    classes = [block for block in blocks if block.data == "class"]
    if classes:
        title = tokens(classes[-1])[0]
        if len(blocks) > 1:
            problem = "the file holds several classes, and ppl reads one plain network"
            raise ModelError(problem, located(title, file))
        blocks, name = subtrees(classes[0]), str(title)
    network = Network(file)
    for block in blocks:
        if block.data == "block" and _heading(block) == ["net"]:
            named = _attributes(block, file).get("name")
            name = " ".join(named.items) if named else name
        elif block.data == "block":
            _declare(network, block)
    potentials = [block for block in blocks if block.data == "potential"]
    families = [_family(network, tokens(block)[0]) for block in potentials]
    check_families(families)
    for family, block in zip(families, potentials, strict=True):
        _add_table(network, family, _attributes(block, file))
    model = network.model(name)
    if '"aGrUM ' in text and _OLD_AGRUM_ROWS.search(text):
        warn(
            f"{file}: the comments that an old aGrUM put on the rows contradict NET's order of "
            "rows, which was followed; check the tables that have several parents"
        )
    return model


def _items(text: str) -> list[str]:
    return [
        re.sub(r'\\(["\\])', r"\1", item[1:-1]) if item[0] == '"' else item
        for item in _ITEM.findall(text)
    ]


def _heading(block: Tree[Token]) -> list[str]:
    return [token.strip('"') for token in tokens(block) if token.type != "ATTRIBUTE"]


def _attributes(block: Tree[Token], file: str) -> dict[str, _Attribute]:
    found: dict[str, _Attribute] = {}
    for token in tokens(block):
        if token.type == "ATTRIBUTE":
            before, _, value = token[:-1].partition("=")
            key, at = before.strip(), Location(file, (token.line or 1) + before.count("\n"))
            if key in found and key in ("states", "data"):
                raise ModelError(f"'{key}' is given twice", at)
            found[key] = _Attribute(value, at)
    return found


def _declare(network: Network, block: Tree[Token]) -> None:
    first = tokens(block)[0]
    at = located(first, network.file)
    if first.type == "INSTANCE":
        raise unsupported_node(first.partition(":")[0].split()[1], "instance", at)
    *kind, name = _heading(block)
    if not kind:
        raise ModelError(f"expected 'net', or 'node' and a name, but found {name!r}", at)
    if kind not in (["node"], ["discrete", "node"]):
        raise unsupported_node(name, " ".join(kind).removesuffix(" node"), at)
    network.declare(name, _levels(name, _attributes(block, network.file), at), at)


def _levels(name: str, attributes: dict[str, _Attribute], at: Location) -> list[str]:
    """Hugin lets labels be empty, and then shows what the node's subtype implies."""
    labels, subtype, values = (
        attributes[key].items if key in attributes else []
        for key in ("states", "subtype", "state_values")
    )
    if labels and all(labels):
        return labels
    values = [value.replace("infinity", "inf") for value in values]
    implied = {
        "boolean": ["false", "true"],
        "number": values,
        "interval": [f"[{low},{high})" for low, high in pairwise(values)],
    }.get("".join(subtype))
    if implied and len(labels) in (0, len(implied)):
        return implied
    if labels:
        warn(f"{at}: the levels of {name} that have no label were named by position, from 0")
    return [label or str(position) for position, label in enumerate(labels)]


def _family(network: Network, scope: Token) -> Family:
    before, _, after = scope.partition("|")
    children, at = _items(before), located(scope, network.file)
    if len(children) != 1:
        raise ModelError("a potential must be for one node, named before the '|'", at)
    return network.family(children[0], _items(after), at)


def _add_table(network: Network, family: Family, attributes: dict[str, _Attribute]) -> None:
    name, data = family.child.name, attributes.get("data")
    has_expressions = "model_data" in attributes and attributes["model_data"].items
    if data:
        if has_expressions:
            warn(f"{family.at}: {name} was read from its 'data'; its expressions were not checked")
        numbers = parse_numbers(data.value.translate(_NO_BRACKETS), data.at)
        network.add_table(family, numbers, lambda row: _line_of(data, row * family.shape[-1]))
    elif has_expressions:
        hint = "Have Hugin generate the table from them, and save the network again."
        raise ModelError(f"{name} has expressions in 'model_data' and no table", family.at, hint)
    elif attributes.keys() <= _BOOKKEEPING:
        warn(f"{family.at}: {name} has no 'data', so its rows are uniform, as in Hugin")
        network.add_table(family, np.full(math.prod(family.shape), 1 / family.shape[-1]))
    else:
        raise ModelError(f"the potential of {name} has no 'data'", family.at)


def _line_of(data: _Attribute, index: int) -> int:
    after = data.value.translate(_NO_BRACKETS).split(maxsplit=index)[-1]
    return data.at.line + data.value.count("\n", 0, len(data.value) - len(after.lstrip()))
