"""The data that a search sees, and sets of its columns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ppl.ir.parts import Ints

# A set of columns, as the bits of an integer.
ColumnSet: TypeAlias = int
# The parents of each column.
Graph: TypeAlias = tuple[ColumnSet, ...]


def members(columns: ColumnSet) -> list[int]:
    found = []
    while columns:
        lowest = columns & -columns
        found.append(lowest.bit_length() - 1)
        columns ^= lowest
    return found


class Sample(NamedTuple):
    """Columns of level positions or, where the size is 0, of real numbers."""

    columns: Sequence[NDArray[Any]]
    sizes: Sequence[int]
    copies: int = 1  # each row of the data stands here this often, with its gaps filled anew

    @property
    def length(self) -> int:
        return len(self.columns[0])

    @property
    def reals(self) -> ColumnSet:
        return sum(1 << column for column, size in enumerate(self.sizes) if not size)

    def cell_count(self, discrete: Sequence[int]) -> int:
        """How many combinations of levels these columns have."""
        return math.prod(self.sizes[column] for column in discrete)

    def cells(self, discrete: Sequence[int]) -> Ints:
        """The number of each row's combination of levels."""
        cells = np.zeros(self.length, np.intp)
        for column in discrete:
            cells *= self.sizes[column]
            cells += self.columns[column]
        return cells
