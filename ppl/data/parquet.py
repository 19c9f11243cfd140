"""Parquet files, one or a folder of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ppl.data.batches import Batch, rows_in_batch
from ppl.errors import DataError


class ParquetFiles:
    has_decimal_commas = False

    def __init__(self, paths: Sequence[Path], name: str) -> None:
        self._groups: list[int] | None = None  # of each file; None for all
        self.name = name
        self.paths = tuple(paths)
        with _opened(paths[0]) as first:
            self._schema = first.schema_arrow
        self.columns = tuple(self._schema.names)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        names, rows = [self.columns[at] for at in positions], 0
        for files_before, path in enumerate(self.paths):
            start = rows
            with _opened(path) as file:
                if sorted(file.schema_arrow.names) != sorted(self.columns):
                    raise DataError(f"{path} does not have the same columns as the first file.")
                for batch in file.iter_batches(rows_in_batch(len(names)), self._groups, names):
                    share = (rows - start + batch.num_rows) / max(file.metadata.num_rows, 1)
                    done = (files_before + share) / len(self.paths)
                    yield Batch([batch.column(name) for name in names], batch.num_rows, rows, done)
                    rows += batch.num_rows
        if not rows:
            yield Batch([pa.array([], self._schema.field(at).type) for at in positions], 0, 0)

    def row_groups(self) -> list[tuple["ParquetFiles", int]]:
        """Each row group as a table that any machine with these paths can read, and its size."""
        groups = []
        for path in self.paths:
            with _opened(path) as file:
                for at in range(file.num_row_groups):
                    group = copy(self)
                    group.paths, group._groups = (path.absolute(),), [at]
                    groups.append((group, file.metadata.row_group(at).num_rows))
        return groups or [(self, 0)]

    def locate(self, row: int) -> None:
        return None


def parquet_folder(folder: Path) -> ParquetFiles:
    """The files of a folder, with part.2 before part.10."""
    if any(inner.is_dir() and any(inner.rglob("*.parquet")) for inner in folder.iterdir()):
        hint = "Read it with dask.dataframe.read_parquet, or put all its files in one folder."
        raise DataError(f"{folder} has Parquet files in folders inside it.", hint=hint)
    paths = sorted(folder.glob("*.parquet"), key=lambda path: (len(path.name), path.name))
    if not paths:
        raise DataError(f"{folder} is a folder with no .parquet files in it.")
    return ParquetFiles(paths, str(folder))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream:
            yield pq.ParquetFile(stream, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None
