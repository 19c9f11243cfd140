"""Joining and picking rows that are already matched to a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.ir.rows import Rows


def concatenate(chunks: Iterable[Rows]) -> Rows:
    parts = list(chunks)
    if len(parts) == 1:
        return parts[0]
    columns = {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns}
    return Rows(
        columns, sum(p.size for p in parts), np.concatenate([row_numbers(p) for p in parts])
    )


def row_numbers(rows: Rows) -> Any:
    return np.arange(1, rows.size + 1) if rows.numbers is None else rows.numbers


def take_rows(rows: Rows, chosen: Any) -> Rows:
    """The rows picked by a mask, a slice or positions. They keep their numbers."""
    numbers = row_numbers(rows)[chosen]
    return Rows(
        {name: cells[chosen] for name, cells in rows.columns.items()}, len(numbers), numbers
    )
