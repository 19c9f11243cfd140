"""CSV and TSV files, parsed by DuckDB with every cell as text."""

import csv
import gzip
import io
import re
import shutil
import tempfile
import warnings
import weakref
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppl.data.batches import Batch, rows_in_batch
from ppl.data.doubts import doubtful_rows
from ppl.data.layout import find_layout
from ppl.data.options import ReadOptions
from ppl.data.spreadsheets import unguarded
from ppl.errors import DataError, Location, PplWarning

MAX_LINE_LENGTH = 2**21
_LINES_TO_FIND_LAYOUT = 200
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_ENCODING_HINT = (
    "Name its encoding with --encoding (encoding= in Python), such as cp1252 or utf-16, "
    "or save it as CSV UTF-8."
)
_OPEN_QUOTE = "A cell opens a double quote and does not end with one."
_QUOTE_HINT = 'Close the quote at the end of the cell, and write a quote inside it as "".'
# Added as a last row, since DuckDB says nothing if an open quote swallows the rest of a file.
_END_MARK = "\0"
_NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class TextFile:
    """A text file, read through a private copy in UTF-8 with one kind of line end.

    So DuckDB never sees a user's path, which it could take for a pattern or an address, and a
    pipe can be read twice.
    """

    def __init__(self, stream: io.BufferedReader, name: str, options: ReadOptions) -> None:
        self.name = name
        folder = tempfile.mkdtemp(prefix="ppl-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._copy = Path(folder, "table.csv")
        self._warned = False
        self._lines = _copy_text(stream, self._copy, name, options.encoding)
        with self._copy.open(encoding="utf-8") as text:
            top = [line for line in islice(text, _LINES_TO_FIND_LAYOUT) if _END_MARK not in line]
        layout = find_layout(top, options.header)
        if layout is None:
            raise DataError(f"{name} is empty.")
        self._layout = layout
        self.columns = tuple(unguarded(pa.array(layout.names)).to_pylist())
        self.has_decimal_commas = layout.separator == ";"

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        width, rows, blank, short = len(self.columns), 0, 0, 0
        ended, last_label = False, ""
        doubts: dict[str, int] = {}  # each with the first row that raises it
        for records in self._records():
            if ended := records[0][-1].as_py() == _END_MARK:
                records = records[:-1]
            cells = [column.dictionary_encode() for column in records.columns]
            filled = _any_filled(cells[:width])
            beyond = _any_filled(cells[width:])
            if beyond.any():
                raise self._too_wide(rows + int(filled[: beyond.argmax()].sum()) + 1)
            if width > 1:
                blank += int((~filled & np.asarray(cells[1].is_valid())).sum())
                short += int((filled & np.asarray(cells[width - 1].is_null())).sum())
            else:
                blank += int((~filled).sum())
            if not self._warned:
                for doubt, at in doubtful_rows(cells, self._layout):
                    doubts.setdefault(doubt, rows + int(filled[:at].sum()) + 1)
            chosen = [_as_written(cells[at]) for at in positions]
            if not filled.all():
                chosen = [column.filter(filled) for column in chosen]
            size = int(filled.sum())
            if size:
                last_label = cells[0][np.flatnonzero(filled)[-1]].as_py()
            yield Batch(chosen, size, rows, (rows + size) / (self._lines + 1))
            rows += size
        if not ended:
            raise DataError(_OPEN_QUOTE, self._open_quote(), _QUOTE_HINT)
        self._warn_once(blank, short, last_label, doubts)

    def locate(self, row: int) -> Location | None:
        with self._copy.open(encoding="utf-8") as text:
            body = islice(text, self._layout.lines_above, None)
            reader = csv.reader(body, delimiter=self._layout.separator, skipinitialspace=True)
            lines = (reader.line_num for cells in reader if "".join(cells).strip())
            try:
                return Location(
                    self.name, self._layout.lines_above + next(islice(lines, row - 1, None))
                )
            except (csv.Error, StopIteration):
                return None

    def _records(self) -> Iterator[Any]:
        """Arrow batches with a spare column, in which a cell beyond the header shows."""
        layout = self._layout
        settings: dict[str, Any] = {**_NO_EXTENSIONS, "threads": 1, "temp_directory": ""}
        # Without a limit, DuckDB keeps all of the file that it has read.
        settings["memory_limit"] = f"{256 + layout.widest // 4}MB"
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")  # it draws on standard output
            try:
                table = database.read_csv(
                    str(self._copy),
                    auto_detect=False,
                    header=False,
                    skiprows=layout.lines_above,
                    columns={f"c{at}": "VARCHAR" for at in range(layout.widest + 1)},
                    delimiter=layout.separator,
                    quotechar='"',
                    escapechar='"',
                    null_padding=True,
                    na_values=["\n"],  # no bare cell is this, so only padding is null
                    allow_quoted_nulls=False,
                    parallel=False,
                )
                yield from pa.RecordBatchReader.from_stream(
                    table.to_arrow_reader(rows_in_batch(layout.widest))
                )
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                raise self._malformed(str(error)) from None

    def _open_quote(self) -> Location | None:
        """The last line with an odd number of quotes."""
        with self._copy.open(encoding="utf-8") as text:
            odd = (number for number, line in enumerate(text, 1) if line.count('"') % 2)
            last = max(odd, default=None)
        return Location(self.name, last) if last else None

    def _too_wide(self, row: int) -> DataError:
        return DataError(
            f"Row {row} has more cells than the {len(self.columns)} columns of the table.",
            self.locate(row),
            "Remove the extra separator, or put the cell that holds it in double quotes.",
        )

    def _malformed(self, report: str) -> DataError:
        line = re.search(r"Error on Line: (\d+)", report)
        location = Location(self.name, int(line[1])) if line else None
        if "Expected Number of Columns" in report:
            fault = f"This row has more cells than the {len(self.columns)} columns of the table."
            return DataError(fault, location, "Remove the extra separators.")
        if "unterminated quote" in report:
            return DataError(_OPEN_QUOTE, location, _QUOTE_HINT)
        return DataError(f"{self.name} cannot be read as a table: {report.splitlines()[0]}")

    def _warn_once(self, blank: int, short: int, last_label: str, doubts: dict[str, int]) -> None:
        is_total = last_label.strip(" :").casefold() in ("total", "totals", "grand total", "sum")
        notes = {
            f"Rows of nothing but separators were skipped as blank: {blank:,}": blank,
            f"Rows that stop short of the last column were read as having gaps: {short:,}": short,
            f"The last row starts with {last_label!r}, and was read as data": is_total,
        }
        notes |= {f"Row {row:,} {doubt}": True for doubt, row in doubts.items()}
        for note, applies in notes.items():
            if applies and not self._warned:
                warnings.warn(f"{note}, in {self.name}.", PplWarning, stacklevel=2)
        self._warned = True


def _copy_text(stream: io.BufferedReader, copy: Path, name: str, encoding: str | None) -> int:
    """Returns the number of line ends."""
    source: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    lines = 0
    try:
        text = io.TextIOWrapper(source, encoding or "utf-8", errors="surrogateescape")
        with text, copy.open("w", encoding="utf-8", newline="\n") as out:
            while block := text.read(MAX_LINE_LENGTH):
                suspect = "\0" in block or not block.isascii()
                if suspect and (bad := _UNDECODED.search(block)):
                    where = Location(name, lines + block.count("\n", 0, bad.start()) + 1)
                    fault = f"The file is not {encoding or 'UTF-8'} text."
                    raise DataError(fault, where, _ENCODING_HINT)
                if len(block) == MAX_LINE_LENGTH and "\n" not in block:
                    fault = f"A line is longer than the limit of {MAX_LINE_LENGTH:,} characters."
                    raise DataError(fault, Location(name, lines + 1))
                out.write(block if lines else block.removeprefix("\ufeff"))
                lines += block.count("\n")
            out.write(f"\n{_END_MARK}\n")
    except (LookupError, TypeError):
        raise DataError(f"There is no text encoding called {encoding}.") from None
    except UnicodeError:
        raise DataError(f"{name} is not {encoding} text.", hint=_ENCODING_HINT) from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"{name} cannot be unzipped: {error}.") from None
    return lines


def _any_filled(columns: Sequence[Any]) -> Any:
    """For each row, whether any of these cells holds more than spaces."""
    filled = np.zeros(len(columns[0]), dtype=bool)
    for column in columns:
        if column.null_count < len(column) and not filled.all():
            has_text = pc.not_equal(pc.utf8_trim_whitespace(column.dictionary), "")
            filled |= np.asarray(has_text.take(column.indices).fill_null(False))
    return filled


def _as_written(column: Any) -> Any:
    return pa.DictionaryArray.from_arrays(column.indices, unguarded(column.dictionary), safe=False)
