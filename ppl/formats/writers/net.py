"""Hugin's NET language."""

import re
from collections.abc import Iterator
from itertools import product

from ppl.formats.writers.names import identifier, printable, respelled
from ppl.formats.writers.tables import network_tables, row_texts
from ppl.ir.model import ModelIR
from ppl.ir.parts import Floats

_RESERVED = ("net", "node", "potential", "states", "data", "class", "instance", "experience")


def write(model: ModelIR) -> Iterator[str]:
    tables = network_tables(model, "NET")
    written = respelled(model, "NET", _name, _string)
    yield "net\n{"
    if model.name:
        yield f'    name = "{_string(model.name)}";'
    yield "}"
    for name, variable in written.items():
        states = " ".join(f'"{level}"' for level in variable.levels)
        yield f"\nnode {variable.name}\n{{"
        yield f'    label = "{_string(name)}";'
        yield f"    states = ({states});"
        yield "}"
    for table in tables:
        given = " ".join(written[name].name for name in table.parents)
        yield f"\npotential ( {written[table.child].name}{f' | {given}' if given else ''} )\n{{"
        yield from _data(table.probabilities)
        yield "}"


def _data(table: Floats) -> Iterator[str]:
    """One row a line, inside a pair of brackets for each parent."""
    sizes = table.shape[:-1]
    for key, row in zip(product(*map(range, sizes)), row_texts(table), strict=True):
        opened = _trailing([at == 0 for at in key])
        closed = _trailing([at == size - 1 for at, size in zip(key, sizes, strict=True)])
        start = "    data = " if opened == len(key) else " " * (11 + len(key) - opened)
        yield f"{start}{'(' * opened}({row}){')' * closed}{';' if closed == len(key) else ''}"


def _trailing(marks: list[bool]) -> int:
    return [*reversed(marks), False].index(False)


def _name(text: str) -> str:
    is_word = re.fullmatch(r"(?!\d)\w+", text, re.ASCII) and text not in _RESERVED
    return text if is_word else identifier(text, _RESERVED, ascii_only=True)


def _string(text: str) -> str:
    # Programs disagree on whether a backslash escapes, so neither it nor a quote is safe.
    return printable(text).replace('"', "'").replace("\\", "/")
