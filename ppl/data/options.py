"""What a user can say about a data file."""

from collections.abc import Sequence
from typing import NamedTuple


class ReadOptions(NamedTuple):
    missing: Sequence[str | float] | str | float | None = None  # gap marks, for NA, ? and NaN
    encoding: str | None = None  # of a text file, if it is not UTF-8
    header: bool = True
    scheduler: str | None = None  # the address of a Dask cluster to work on
