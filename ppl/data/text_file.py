"""CSV and TSV files, with every cell as text."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppl.data.batches import Batch, RawTable, rows_in_batch
from ppl.data.cells import unescape_formulas
from ppl.data.layout import FileLayout, filled_records, find_layout
from ppl.data.records import POOL, BadRecord, TextCopy
from ppl.errors import DataError, Location, warn
from ppl.ir.variables import number_in

_OPEN_QUOTE = "A cell opens a double quote and does not end with one."
_QUOTE_HINT = 'Close the quote at the end of the cell, and write a quote inside it as "".'
_WIDE_HINT = "Remove the extra separator, or put the cell that holds it in double quotes."
_BYTES_IN_BATCH = 2**27
_SWALLOWED = "has a quoted cell that seems to hold other rows, which were not read as rows"
_REPEATED = "is the same as the header, and was read as data"


class TextFile(RawTable):
    """A text file. Each of its records is the header, a row, or reported as skipped."""

    def __init__(
        self, stream: io.BufferedReader, name: str, encoding: str | None, has_header: bool
    ) -> None:
        self.name = name
        self._has_header = has_header
        self._copy = TextCopy(stream, name, encoding)
        self._variables: Iterable[str] = ()
        self._is_begun = self._warned = False

    def close(self) -> None:
        self._copy.remove()

    def expect(self, variables: Iterable[str]) -> None:
        """Say what the header should name. This has no effect once any row has been read."""
        if not self._is_begun:
            self._variables = variables
            vars(self).pop("_layout", None)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(unescape_formulas(pa.array(self._layout.names)).to_pylist())

    @property
    def has_decimal_commas(self) -> bool:
        return self._layout.dialect.separator == ";"

    @cached_property
    def _layout(self) -> FileLayout:
        layout = find_layout(self._copy.lines, self._has_header, self._variables)
        if layout is None:
            raise DataError(f"{self.name} is empty.")
        for record in layout.top:
            # On one line, a stray quote is harmless. Over several, it may have swallowed rows.
            if record.text.count("\n") > 1 and not layout.dialect.is_well_formed(record.text):
                where = Location(self.name, record.first_line + 1)
                raise DataError(_OPEN_QUOTE, where, _QUOTE_HINT)
        return layout

    def _lines(self) -> Iterator[str]:
        """The lines below the header."""
        self._is_begun = True
        return self._copy.lines(self._layout.lines_above)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        self._is_begun = True
        width, expected = len(self._layout.names), self._copy.line_count - self._layout.lines_above
        rows = blank = empty = short = lines = 0
        last_label = ""
        suspect: dict[str, int] = {}  # the first row of each warning
        for records in self._records():
            cells = records.columns
            lines += len(records) + sum(map(_line_breaks, cells))
            filled = _any_filled(cells[:width], len(records))
            beyond = _any_filled(cells[width:], len(records))
            if beyond.any():
                row = rows + int(filled[: beyond.argmax()].sum()) + 1
                raise self._too_wide(f"Row {row}", self.locate(row))
            empty += cells[0].null_count
            blank += int((~filled).sum()) - cells[0].null_count
            short += int((filled & np.asarray(cells[width - 1].is_null())).sum())
            if not self._warned:
                for warning, at in _row_warnings(cells, self._layout):
                    suspect.setdefault(warning, rows + int(filled[:at].sum()) + 1)
            chosen = [_unescape_column(cells[at]) for at in positions]
            if not filled.all():
                chosen = [column.filter(filled) for column in chosen]
            size = int(filled.sum())
            if size:
                last_label = cells[0][np.flatnonzero(filled)[-1]].as_py()
            yield Batch(chosen, size, rows, lines / max(expected, lines, 1))
            rows += size
        if lines != expected:
            found = sum(record != "\n" for record in self._layout.dialect.split(self._lines()))
            counts = f"{rows:,} rows were read and {blank:,} skipped"
            raise self._find_fault(f"{counts}, but it has {found:,}")
        if not lines:
            yield Batch([pa.array([], pa.string()).dictionary_encode()] * len(positions), 0, 0, 0.0)
        self._warn_once(blank, empty, short, last_label, suspect)

    def locate(self, row: int) -> Location | None:
        records = filled_records(self._lines(), self._layout.dialect)
        found = next(islice(records, row - 1, None), None)
        return self._location(found.first_line) if found else None

    def _location(self, lines_before: int) -> Location:
        return Location(self.name, self._layout.lines_above + lines_before + 1)

    def _records(self) -> Iterator[Any]:
        """Arrow batches of the records below the header. An empty line has only nulls."""
        layout, copy = self._layout, self._copy
        fitting = _BYTES_IN_BATCH * copy.line_count // copy.path.stat().st_size
        size = min(rows_in_batch(layout.widest), fitting)
        try:
            for distinct, order in copy.records(layout.lines_above, layout.dialect, size):
                columns = layout.dialect.parse(distinct, layout.widest)
                yield pc.take(
                    pa.record_batch(columns, [""] * len(columns)), order, memory_pool=POOL
                )
        except (BadRecord, pa.ArrowInvalid, OSError) as error:
            raise self._find_fault(str(error).partition("\n")[0]) from None

    def _too_wide(self, row: str, location: Location | None) -> DataError:
        fault = f"{row} has more cells than the {len(self._layout.names)} columns of the table."
        return DataError(fault, location, _WIDE_HINT)

    def _find_fault(self, reason: str) -> DataError:
        """The first faulty record, named by its line."""
        dialect, most = self._layout.dialect, self._layout.widest + 1
        for before, record in dialect.split_numbered(self._lines()):
            if '"' in record and not dialect.is_well_formed(record):
                return DataError(_OPEN_QUOTE, self._location(before), _QUOTE_HINT)
            trimmed = record.rstrip(f"{dialect.separator}\n")
            if trimmed.count(dialect.separator) >= most and len(dialect.cells(trimmed)) > most:
                return self._too_wide("This row", self._location(before))
        return DataError(f"{self.name} cannot be read as a table: {reason}")

    def _warn_once(
        self, blank: int, empty: int, short: int, last_label: str, suspect: dict[str, int]
    ) -> None:
        is_total = last_label.strip(" :").casefold() in ("total", "totals", "grand total", "sum")
        notes: dict[str, object] = dict.fromkeys(_header_warnings(self._layout), True)
        # Spreadsheets and polars write a gap in a lone column as an empty line.
        empty = empty if len(self._layout.names) == 1 else 0
        notes |= {
            f"Empty lines, which may stand for NA, were skipped as blank: {empty:,}": empty,
            f"Rows of nothing but separators or spaces were skipped as blank: {blank:,}": blank,
            f"Rows that stop short of the last column were read as having gaps: {short:,}": short,
            f"The last row starts with {last_label!r}, and was read as data": is_total,
        }
        notes |= {f"Row {row:,} {warning}": True for warning, row in suspect.items()}
        for note, applies in notes.items():
            if applies and not self._warned:
                warn(f"{note}, in {self.name}.")
        self._warned = True


def _line_breaks(column: Any) -> int:
    breaks = pc.count_substring(column.dictionary, "\n")
    return pc.sum(breaks.take(column.indices)).as_py() if pc.max(breaks).as_py() else 0


def _any_filled(columns: Sequence[Any], size: int) -> Any:
    """For each row, whether any of these cells holds more than spaces."""
    filled = np.zeros(size, dtype=bool)
    for column in columns:
        if column.null_count < len(column) and not filled.all():
            has_text = pc.not_equal(pc.utf8_trim_whitespace(column.dictionary), "")
            filled |= np.asarray(has_text.take(column.indices).fill_null(False))
    return filled


def _unescape_column(column: Any) -> Any:
    return pa.DictionaryArray.from_arrays(
        column.indices, unescape_formulas(column.dictionary), safe=False
    )


def _header_warnings(layout: FileLayout) -> Iterator[str]:
    """Warnings of what was skipped to reach the header, or that the rows may start elsewhere."""
    if not layout.top:
        return
    line = layout.top[-1].first_line + 1
    if layout.skipped:
        yield f"Rows above the header on line {line} were skipped as titles: {layout.skipped:,}"
    if layout.has_second_header:
        yield f"Row 1 looks like a header or units, but line {line} was taken as the header"
    if _find_swallowed_rows(pa.array(layout.names), layout) is not None:
        yield f"The header {_SWALLOWED}"


def _row_warnings(cells: Sequence[Any], layout: FileLayout) -> Iterator[tuple[str, int]]:
    """Warnings of well-formed rows that are probably mistakes, each with its first position."""
    names = layout.names
    if len(names) < 2:
        return
    for column in cells[: len(names)]:
        if (code := _find_swallowed_rows(column.dictionary, layout)) is not None:
            yield _SWALLOWED, pc.index(column.indices, code).as_py()
    if all(number_in(name) is not None for name in names):
        return
    if (at := _repeated_header(cells[: len(names)], pa.array(names))) is not None:
        yield _REPEATED, at


def _repeated_header(cells: Sequence[Any], names: Any) -> int | None:
    """The first row of just the header's names, in any order, as where files were joined."""

    def places(texts: Any) -> Any:
        texts, among = (pc.utf8_lower(pc.utf8_trim_whitespace(t)) for t in (texts, names))
        return pc.index_in(texts, among)

    rows, found = np.arange(len(cells[0])), []
    for column in cells:
        known = places(column.dictionary)
        if known.null_count == len(known):
            return None
        found.append(np.asarray(known.take(column.indices).fill_null(-1)))
        rows = rows[found[-1][rows] >= 0]
    table = np.sort([column[rows] for column in found], axis=0)
    same = (np.sort(places(names)) == table.T).all(axis=1)
    return int(rows[same.argmax()]) if same.any() else None


def _find_swallowed_rows(texts: Any, layout: FileLayout) -> int | None:
    """The first text that looks like rows between two stray quotes."""
    breaks = pc.count_substring(texts, "\n")
    if not pc.max(breaks).as_py():
        return None
    # There, each line end comes with one row's worth of separators.
    marks = np.asarray(pc.count_substring(texts, layout.dialect.separator))
    swallows = (marks > 0) & (marks == np.asarray(breaks) * (len(layout.names) - 1))
    return int(swallows.argmax()) if swallows.any() else None
