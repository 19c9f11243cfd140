"""Rows of a text file that are well formed, but probably not what their author meant."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ppl.data.layout import Layout
from ppl.ir.matching import number_in

_SWALLOWED = "has a quoted cell that seems to hold other rows, which were not read as rows"
_REPEATED = "is the same as the header, and was read as data"


def doubtful_rows(cells: Sequence[Any], layout: Layout) -> Iterator[tuple[str, int]]:
    """Each doubt, and where it first arises in a batch of dictionary-encoded columns."""
    names = layout.names
    if len(names) < 2:
        return
    for column in cells[: len(names)]:
        breaks = pc.count_substring(column.dictionary, "\n")
        if pc.max(breaks).as_py():
            # Between two stray quotes lies one row's worth of separators for each line end.
            marks = np.asarray(pc.count_substring(column.dictionary, layout.separator))
            swallows = (marks > 0) & (marks == np.asarray(breaks) * (len(names) - 1))
            if swallows.any():
                yield _SWALLOWED, pc.index(column.indices, int(swallows.argmax())).as_py()
    if all(number_in(name) is not None for name in names):
        return
    same = np.ones(len(cells[0]), dtype=bool)
    for name, column in zip(names, cells, strict=False):
        code = pc.index(column.dictionary, name).as_py()
        if code < 0:
            return
        same &= np.asarray(pc.equal(column.indices, code).fill_null(False))
    if same.any():
        yield _REPEATED, int(same.argmax())
