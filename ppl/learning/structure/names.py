"""The columns and arcs that a user names."""

from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any

from ppl.data.columns import folded
from ppl.errors import QueryError, nearest_hint
from ppl.learning.structure.settings import Arc

ANY = "*"


def find_column(name: object, columns: Collection[str]) -> str:
    """The column with this name, or else the only one that differs just in case or spaces."""
    text = str(name)
    found = [text] if text in columns else [c for c in columns if folded(c) == folded(text)]
    if len(found) != 1:
        hint = nearest_hint(text, columns, "columns")
        raise QueryError(f"The data has no column {text}.", hint=hint)
    return found[0]


def find_columns(names: str | Iterable[str], columns: Collection[str]) -> set[str]:
    return {find_column(name, columns) for name in _several(names)}


def find_arcs(arcs: str | Iterable[str | Sequence[str]], columns: Collection[str]) -> list[Arc]:
    """Arcs given as pairs or as `A -> B`. Either end may be `*`."""
    found = []
    for arc in _several(arcs):
        ends = [end.strip() for end in arc.split("->")] if isinstance(arc, str) else arc
        if not isinstance(ends, Sequence) or len(ends) != 2:
            raise QueryError(f"An arc is written 'A -> B', not {arc!r}.")
        parent, child = (end if end == ANY else find_column(end, columns) for end in ends)
        found.append((parent, child))
    return found


def _several(given: Any) -> Iterable[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return given
    return [] if given is None else [given]


def expanded(arcs: Iterable[Arc], names: Sequence[str]) -> tuple[Arc, ...]:
    """The arcs, with `*` replaced by each other name."""
    return tuple(
        (parent, child)
        for arc in arcs
        for parent, child in product(*(names if end == ANY else [end] for end in arc))
        if parent != child or ANY not in arc
    )
