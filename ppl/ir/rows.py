"""Rows of data, matched to a model's variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

MISSING = -1  # the position of an empty cell of a discrete variable


@dataclass(frozen=True, eq=False)
class Rows:
    """Independent copies of a model's variables. A variable without a column is hidden.

    A discrete column holds level positions, as any signed integer type, or `MISSING`. A real or
    count column holds floats, or NaN.
    """

    columns: Mapping[str, NDArray[Any]]
    size: int
    numbers: NDArray[Any] | None = None  # by which messages name the rows, if not 1, 2, ...

    def number(self, position: int) -> int:
        return position + 1 if self.numbers is None else int(self.numbers[position])
