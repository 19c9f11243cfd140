"""Tables with an answer for each row of the data: posteriors, predictions and filled gaps.

Each job works a batch at a time, so a file, a frame and a partition are all done alike.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl import backends
from ppl.backends import Options, row_marginals, row_spreads
from ppl.data import DataSource, open_data
from ppl.data.batches import Batch, Column
from ppl.data.frames import FloatColumns, Frame, ResultColumns, as_arrow, column_of
from ppl.errors import DataError, PplWarning, QueryError, Unsupported
from ppl.ir.model import ModelIR
from ppl.ir.parts import Flags, Floats
from ppl.ir.rows import MISSING, Rows
from ppl.ir.variables import Variable
from ppl.learning.dataset import RowList, gaps_in, require_fitted, rows_where
from ppl.learning.predicting import (
    best_levels,
    check_target,
    impute_rows,
    impute_steps,
    predict_rows,
)

# For each batch, the columns of the result and the rows that are impossible.
Results: TypeAlias = Iterator[tuple[ResultColumns, RowList]]


def level_columns(model: ModelIR, names: list[str]) -> list[str]:
    return [f"{name}={level}" for name in names for level in model.variable[name].levels]


class RowJob(ABC):
    """Numbers for each row, and the columns that are made of them.

    The rows of a sequence lie anywhere in the data, so it is first `prepared` as a whole.
    """

    ignoring = ""  # a variable whose column is not read
    is_whole = False  # whether the result has the data's own columns too

    def __init__(self, model: ModelIR, options: Options, using: str | None = None) -> None:
        if using not in (None, "all", "past"):
            raise QueryError(f"using must be all or past, not {using!r}.")
        if using and not model.sequence:
            raise QueryError("A choice of all or past is for a sequence, and this model is none.")
        self.model, self.options = model, options
        self.using: backends.Using = "past" if using == "past" else "all"

    def prepared(self, source: DataSource) -> DataSource:
        self.settle(source)
        if not self.model.sequence:
            return source.unweighted(self.model)
        work = partial(self._with_flags, source.is_partitioned)
        return source.map_sequences(self.model, work, self.ignoring)

    def __call__(self, source: DataSource) -> Results:
        for batch, rows, (table, possible) in self._batches(source):
            yield self.columns(source, batch, table, possible), rows_where(rows, ~possible)

    @abstractmethod
    def settle(self, source: DataSource) -> None:
        """Decide what depends on which columns the data has."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def answers(self, rows: Rows) -> tuple[Floats, Flags]:
        """[width, rows], and which rows are possible."""

    @abstractmethod
    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns: ...

    def _with_flags(self, is_part: bool, rows: Rows) -> Floats:
        """The answers, and below them which rows are possible, unless all of the data is."""
        table, possible = self.answers(rows)
        return np.vstack([table, possible]) if is_part or not possible.all() else table

    def _batches(
        self, source: DataSource
    ) -> Iterator[tuple[Batch | None, Rows, tuple[Floats, Flags]]]:
        if self.model.sequence:
            for batch, table in source.results(self.is_whole, self.width + 1):
                first = batch.rows_before + 1
                rows = Rows({}, batch.size, np.arange(first, first + batch.size))
                yield batch, rows, (table[: self.width], np.all(table[self.width :], axis=0))
        elif self.is_whole:
            for batch, rows in source.whole_chunks(self.model, self.ignoring):
                yield batch, rows, self.answers(rows)
        else:
            yield from (
                (None, r, self.answers(r)) for r in source.chunks(self.model, self.ignoring)
            )


class Posteriors(RowJob):
    """Every discrete variable's marginal."""

    def settle(self, source: DataSource) -> None:
        model = self.model
        discrete = [variable.name for variable in model.declared if variable.is_discrete]
        require_fitted(model, discrete)
        given = source.positions(model)
        self.names = [
            name for name in discrete if name in given or not model.variable[name].is_input
        ]
        if model.sequence and not self.names:
            hint = "Predict a number at each step instead."
            raise QueryError("The model has no variable with levels.", hint=hint)

    @property
    def width(self) -> int:
        return sum(self.model.shape(self.names))

    def answers(self, rows: Rows) -> tuple[Floats, Flags]:
        if self.model.sequence:
            return backends.step_marginals(self.model, rows, self.names, self.using, self.options)
        table, possible = row_marginals(self.model, rows, self.names, self.options)
        return table.T, possible

    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns:
        model, names = self.model, self.names
        labels = model.derived(("columns", *names), lambda: pd.Index(level_columns(model, names)))
        table[:, np.flatnonzero(~possible)] = np.nan
        return FloatColumns(labels, table.T, possible)


class Predict(RowJob):
    """The target's best level or mean; with an `interval`, its sd and the ends of that too.

    With `path`, it is the target's value on each sequence's likeliest path.
    """

    def __init__(
        self,
        model: ModelIR,
        target: str,
        options: Options,
        interval: float | None = None,
        using: str | None = None,
        path: bool = False,
    ) -> None:
        super().__init__(model, options, using)
        require_fitted(model, [target])
        check_target(model, target)
        if interval is not None and model.variable[target].is_discrete:
            hint = "Its levels each get a probability instead."
            raise QueryError(f"An interval is for a number, and {target} has levels.", hint=hint)
        if path and not model.sequence:
            raise QueryError("A likeliest path is for a sequence, and this model is none.")
        if path and (interval or using == "past"):
            other = "has no interval" if interval else "cannot use the past alone"
            raise QueryError(f"The likeliest path comes from all the rows at once, so it {other}.")
        self.target, self.path, self.chances = target, path, chances_for(interval)
        self.spread_names = spread_columns(target) if interval else []
        self.level_names = [] if path else level_columns(model, [target])

    def settle(self, source: DataSource) -> None:
        model, target = self.model, self.target
        columns = list(source.positions(model)) if model.sequence else []
        is_whole = not model.sequence or backends.is_state(model, target, columns)
        self.ignoring = target if is_whole else ""

    @property
    def width(self) -> int:
        return 1 + len(self.level_names) + len(self.spread_names)

    def answers(self, rows: Rows) -> tuple[Floats, Flags]:
        model, target, options = self.model, self.target, self.options
        if self.path:
            return backends.likeliest_paths(model, rows, [target], options)
        if model.sequence:
            found = backends.step_predictions(
                model, rows, target, self.using, options, self.chances
            )
            table, possible = found
            return (
                np.vstack([best_levels(table.T), table]) if self.level_names else table
            ), possible
        best, table, possible = predict_rows(model, rows, target, options)
        numbers = table.T
        if self.chances:
            numbers = np.zeros((3, rows.size))
            own = rows.taking(possible)
            numbers[:, possible] = row_spreads(model, own, target, self.chances, options)
        return np.vstack([best, numbers]), possible

    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns:
        best, *rest = self._arrays(table, possible)
        return {self.target: best, **dict(zip(self.spread_names, rest, strict=False))}

    def _arrays(self, table: Floats, possible: Flags) -> Iterator[Column]:
        yield _cells(self.model.variable[self.target], np.where(possible, table[0], np.nan))
        for cells in table[1:] if self.is_whole or self.chances else ():
            yield pa.array(cells, mask=~possible | np.isnan(cells))


class LevelChances(Predict):
    """The probability of each of the target's levels, given the row's other cells."""

    def __init__(self, model: ModelIR, target: str, options: Options, using: str | None) -> None:
        if not model.variable[target].is_discrete:
            hint = "For a number, use `predict`, with an interval."
            raise QueryError(f"{target} has no levels to give probabilities to.", hint=hint)
        super().__init__(model, target, options, using=using)

    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns:
        chances = np.where(possible, table[1:], np.nan)
        return FloatColumns(pd.Index(self.level_names), chances.T, possible)


class PredictInFull(Predict):
    """The columns of the data, the prediction, and each level's probability or any interval."""

    is_whole = True

    def settle(self, source: DataSource) -> None:
        source.positions(self.model)  # which settles the header, and so the columns
        super().settle(source)
        self._added = [f"{self.target}_predicted", *self.level_names, *self.spread_names]
        if taken := [name for name in self._added if name in source.columns]:
            fault = f"{source.name} already has a column named {taken[0]}."
            raise DataError(fault, hint="Rename or remove it.")

    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns:
        added = zip(self._added, self._arrays(table, possible), strict=True)
        return _passed_through(source, cast(Batch, batch)) | dict(added)


class Impute(RowJob):
    """The columns of the data, with the gaps filled in those that the model knows."""

    is_whole = True

    def __init__(self, model: ModelIR, options: Options, using: str | None = None) -> None:
        super().__init__(model, options, using)
        require_fitted(model)
        if model.shared and model.posterior is None:
            hint = "Save the fit as a .fit file and use that, or predict one variable at a time."
            raise Unsupported(f"Filling gaps needs draws of {model.shared[0].name}.", hint=hint)

    def settle(self, source: DataSource) -> None:
        self._places = source.positions(self.model)
        self._binned = [name for name in self._places if self.model.variable[name].edges]

    @property
    def width(self) -> int:
        return len(self._places) + len(self._binned)

    def answers(self, rows: Rows) -> tuple[Floats, Flags]:
        if self.model.sequence:
            filled, possible = impute_steps(self.model, rows, self.using, self.options)
        else:
            filled, possible = impute_rows(self.model, rows, self.options)
        cells = [*map(filled.columns.get, self._places), *(gaps_in(rows, n) for n in self._binned)]
        return np.array(cells, dtype=float).reshape(self.width, rows.size), possible

    def columns(
        self, source: DataSource, batch: Batch | None, table: Floats, possible: Flags
    ) -> ResultColumns:
        assert batch is not None
        labels = list(columns := _passed_through(source, batch))
        gaps = dict(zip(self._binned, table[len(self._places) :] > 0, strict=True))
        for (name, at), cells in zip(self._places.items(), table, strict=False):
            column = _cells(self.model.variable[name], cells)
            if name in gaps:  # a number that was given is not lost to its bin
                column = pc.if_else(gaps[name], _as_text(column), _as_text(batch.columns[at]))
            columns[labels[at]] = column
        return columns


def chances_for(interval: float | None) -> tuple[float, float] | None:
    """The quantiles at the ends of a central interval."""
    return ((1 - interval) / 2, (1 + interval) / 2) if interval else None


def spread_columns(name: str) -> list[str]:
    return [f"{name}_{end}" for end in ("sd", "low", "high")]


def _cells(variable: Variable, values: Floats) -> Column:
    is_discrete = variable.is_discrete
    return column_of(
        variable, np.nan_to_num(values, nan=MISSING).astype(int) if is_discrete else values
    )


def _passed_through(source: DataSource, batch: Batch) -> dict[Any, Column]:
    labels = source.table.labels if isinstance(source.table, Frame) else source.columns
    columns: dict[Any, Column] = {}
    for label, column in zip(labels, batch.columns, strict=True):
        while label in columns:  # names are read without spaces, so this tells twins apart
            label += " "
        columns[label] = column
    return columns


def _as_text(column: Column) -> Column:
    cells = pa.array(column.astype("string")) if isinstance(column, pd.Series) else column
    return cells.cast(pa.string())


def result_frame(job: RowJob, source: DataSource) -> Any:
    """A job's whole result, in the library that the data came in; pandas for a file."""
    table: Any = source.table
    if not (isinstance(table, Frame) or (source.is_partitioned and table.is_frame)):
        return pa.concat_tables(result_chunks(job, source)).to_pandas()
    source = job.prepared(source)
    if isinstance(table, Frame):
        return _on_frame(job, warnings.warn, source)
    from distributed import warn

    partitions = source.parts(job.model).map(partial(_on_frame, job, warn))
    with warnings.catch_warnings(action="ignore", category=PplWarning):
        empty = _on_frame(job, warn, open_data(table.whole._meta))
    return table.frame_of(partitions, empty)


def frame_like(source: DataSource, tables: Iterable[Any]) -> Any:
    """Arrow tables with rows of their own, in the data's library; pandas unless that is a frame."""
    whole = pa.concat_tables(tables)
    if isinstance(source.table, Frame):
        return source.table.of_arrow(whole)
    return whole.to_pandas(date_as_object=False)


def result_chunks(job: RowJob, source: DataSource) -> Iterator[Any]:
    """A job's result on files, as Arrow tables."""
    source = job.prepared(source)
    if source.is_partitioned:
        parts = source.parts(job.model).map(lambda part: list(_as_arrow(job, part)))
        results: Iterator[tuple[Any, RowList]] = (result for part in parts for result in part)
    else:
        results = _as_arrow(job, source)
    impossible = RowList()
    for table, flagged in results:
        impossible = impossible.join(flagged)
        yield table
    _warn_of(impossible, source, warnings.warn)


def _as_arrow(job: RowJob, source: DataSource) -> Iterator[tuple[Any, RowList]]:
    return ((as_arrow(result), impossible) for result, impossible in job(source))


def _on_frame(job: RowJob, warn: Callable[..., None], source: DataSource) -> Any:
    assert isinstance(source.table, Frame)
    ((result, impossible),) = job(source)
    _warn_of(impossible, source, warn)
    return source.table.like(result)


def _warn_of(impossible: RowList, source: DataSource, warn: Callable[..., None]) -> None:
    if impossible.size:
        rows = impossible.text(source.row_name)
        warn(f"{rows} probability 0 under the model, and got no answer.", PplWarning, stacklevel=5)
