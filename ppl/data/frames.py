"""Frames in memory, and results in the library that a frame came in."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ppl.data.batches import Batch, Column
from ppl.errors import DataError
from ppl.ir.parts import Floats
from ppl.ir.variables import Variable


class Frame:
    """A pandas, polars or Arrow table. It is in memory already, so it is a single batch."""

    name = "the data"
    has_decimal_commas = False

    def __init__(self, native: Any) -> None:
        try:
            frame = nw.from_native(native)
        except TypeError:
            kinds = "a path, or a pandas, polars or Arrow table"
            raise DataError(f"Data must be {kinds}, not {type(native).__name__}.") from None
        except nw.exceptions.DuplicateError as error:
            raise DataError(f"The data has two columns with one name. {error}") from None
        self._frame: nw.DataFrame[Any] = (
            frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        )
        self.native = self._frame.to_native()
        self.labels = self._frame.columns  # in pandas, these need not be text
        self.columns = tuple(map(str, self.labels))

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        if isinstance(self.native, pd.DataFrame):
            # Through Arrow, a column of mixed Python objects would be refused.
            columns = [column for _, column in self.native.items()]
        else:
            columns = self._frame.to_arrow().columns
        yield Batch([columns[at] for at in positions], len(self._frame), 0)

    def locate(self, row: int) -> None:
        return None

    def label(self, position: int) -> str:
        """What to add to a row's number so that its owner can find it."""
        index = nw.maybe_get_index(self._frame)
        return f" (position {position})" if index is None else f" (index {index[position]})"

    def like(self, columns: Mapping[Any, Column]) -> Any:
        """These columns as a frame in this one's library, with its index."""
        if isinstance(self.native, pd.DataFrame):
            return pandas_frame(columns).set_axis(self.native.index)
        return nw.from_arrow(pa.table(columns), backend=self._frame.implementation).to_native()

    def like_floats(self, names: Any, values: Floats, known: NDArray[np.bool_]) -> Any:
        """Likewise for an array of rows by columns, which is shared rather than copied."""
        if isinstance(self.native, pd.DataFrame):
            return pd.DataFrame(values, index=self.native.index, columns=names, copy=False)
        mask = None if known.all() else ~known
        return self.like(
            {name: pa.array(values[:, at], mask=mask) for at, name in enumerate(names)}
        )


def pandas_frame(columns: Mapping[Any, Column]) -> pd.DataFrame:
    """Arrow arrays and Series as one frame, aligned by position."""
    series = {
        name: column if isinstance(column, pd.Series) else column.to_pandas()
        for name, column in columns.items()
    }
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in series.items()})


def column_of(variable: Variable, cells: NDArray[Any]) -> Column:
    """A column of `Rows` as an Arrow array: levels as categorical text, and gaps as nulls."""
    if not variable.is_discrete:
        return pa.array(cells, mask=np.isnan(cells))
    positions = pa.array(cells.astype(np.int32), mask=cells < 0)
    return pa.DictionaryArray.from_arrays(positions, pa.array(variable.levels, pa.string()))
