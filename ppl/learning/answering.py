"""Tables with an answer for each row of the data: posteriors, predictions and filled gaps.

Each job turns one batch into columns, so a file, a frame and a partition are all done alike.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ppl.backends import Options
from ppl.data import DataSource
from ppl.data.batches import Batch, Column
from ppl.data.frames import Frame, column_of
from ppl.errors import DataError, PplWarning
from ppl.ir.model import ModelIR
from ppl.learning import rowwise
from ppl.learning.predicting import impute_rows, level_columns, predict_rows
from ppl.learning.rowwise import RowList

Flags = NDArray[np.bool_]


def posterior_frame(model: ModelIR, source: DataSource, options: Options) -> tuple[Any, RowList]:
    """Every discrete variable's marginal for every row, and the rows that are impossible."""
    names = [variable.name for variable in model.variables if variable.is_discrete]
    rows = source.rows(model)
    table, possible = rowwise.posteriors(model, rows, names, options)
    labels = model.derived("posterior columns", lambda: pd.Index(level_columns(model, names)))
    if isinstance(source.table, Frame):
        frame = source.table.like_floats(labels.copy(), table, possible)
    else:
        frame = pd.DataFrame(table, columns=labels.copy(), copy=False)
    return frame, rowwise.rows_where(rows, ~possible)


class Job(Protocol):
    @property
    def model(self) -> ModelIR: ...

    def columns(self, source: DataSource) -> Iterator[tuple[dict[Any, Column], RowList]]:
        """For each batch, the columns of the result and the rows that are impossible."""


@dataclass(frozen=True)
class Predict:
    """The target's best level alone, or with its probabilities after the columns of the data."""

    model: ModelIR
    target: str
    options: Options
    in_full: bool = False

    def columns(self, source: DataSource) -> Iterator[tuple[dict[Any, Column], RowList]]:
        variable = self.model.variable[self.target]
        added = [f"{self.target}_predicted", *level_columns(self.model, [self.target])]
        if self.in_full and (taken := [name for name in added if name in source.columns]):
            fault = f"{source.name} already has a column named {taken[0]}."
            raise DataError(fault, hint="Rename or remove it.")
        for batch, rows in source.whole_chunks(self.model, ignoring=self.target):
            best, table, possible = predict_rows(self.model, rows, self.target, self.options)
            columns = {self.target: column_of(variable, best)}
            if self.in_full:
                found = [columns[self.target], *(pa.array(p, mask=~possible) for p in table.T)]
                columns = _passed_through(source, batch) | dict(zip(added, found, strict=True))
            yield columns, rowwise.rows_where(rows, ~possible)


@dataclass(frozen=True)
class Impute:
    """The columns of the data, with the gaps filled in those that the model knows."""

    model: ModelIR
    options: Options

    def columns(self, source: DataSource) -> Iterator[tuple[dict[Any, Column], RowList]]:
        for batch, rows in source.whole_chunks(self.model):
            filled, possible = impute_rows(self.model, rows, self.options)
            columns = _passed_through(source, batch)
            labels = list(columns)
            for name, at in source.positions(self.model).items():
                variable = self.model.variable[name]
                column = column_of(variable, filled.columns[name])
                if variable.edges:
                    column = _numbers_or_bins(
                        batch.columns[at], column, rowwise.gaps_in(rows, name)
                    )
                columns[labels[at]] = column
            yield columns, rowwise.rows_where(rows, ~possible)


def result_frame(job: Job, source: DataSource) -> tuple[Any, RowList]:
    """A job's whole result, in the library that the data came in; pandas for a file."""
    parts, impossible = [], RowList()
    for columns, flagged in job.columns(source):
        if isinstance(source.table, Frame):
            return source.table.like(columns), flagged
        parts.append(pa.table(columns))
        impossible = impossible.joined(flagged)
    return pa.concat_tables(parts).to_pandas(), impossible


def result_chunks(job: Job, source: DataSource) -> Iterator[Any]:
    """A job's result on a file, as Arrow tables."""
    impossible = RowList()
    for columns, flagged in job.columns(source):
        impossible = impossible.joined(flagged)
        yield pa.table(columns)
    warn_of_impossible(impossible, source.row_name)


def warn_of_impossible(rows: RowList, name: Callable[[int], str]) -> None:
    if rows.size:
        note = f"{rows.text(name)} probability 0 under the model, and got no answer."
        warnings.warn(note, PplWarning, stacklevel=3)


def _passed_through(source: DataSource, batch: Batch) -> dict[Any, Column]:
    labels = source.table.labels if isinstance(source.table, Frame) else source.columns
    columns: dict[Any, Column] = {}
    for label, column in zip(labels, batch.columns, strict=True):
        while label in columns:  # names are read without spaces, so this tells twins apart
            label += " "
        columns[label] = column
    return columns


def _numbers_or_bins(original: Column, bins: Column, gaps: Flags) -> Column:
    """A binned column as text, in which a number that was given is not lost to its bin."""
    import pyarrow.compute as pc

    given = pa.array(original.astype("string")) if isinstance(original, pd.Series) else original
    return pc.if_else(gaps, bins.cast(pa.string()), given.cast(pa.string()))
