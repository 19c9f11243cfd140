"""A text file's private copy, and how its lines form CSV records.

Arrow's reader splits records into cells. It is given only those that it reads rightly, since it
keeps the spaces around a quoted cell and says nothing of a quote that is left open.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ppl.data.streams import writing_temporary_files
from ppl.errors import DataError, Location
from ppl.forks import temporary_folder
from ppl.limits import watched

MAX_LINE_LENGTH = 2**21
# Arrow's default allocator pays for fresh pages in each batch, which is a fifth of a file's time.
POOL = pa.system_memory_pool()

_PADDING = " \t\u00a0"
_INSIDE_QUOTES = '[^"]*+(?:""[^"]*+)*+'

_BLOCK_BYTES = 2**18  # small enough to decode within the processor's cache
_TEXT = pa.large_string()
_CELLS = pa.dictionary(pa.int32(), pa.string())
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_ENCODING_HINT = (
    "Name its encoding with --encoding, such as cp1252 or utf-16, or save it as CSV UTF-8."
)


class BadRecord(Exception):
    """A record that leaves a quote open, or has too many cells."""


class Dialect:
    """RFC 4180 with any separator, and with spaces allowed around a quoted cell.

    A quote is ordinary text unless it starts a cell.
    """

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.padding = _PADDING.replace(separator, "")
        mark, pad = re.escape(separator), f"[{self.padding}]*+"
        rest, quoted = f"[^{mark}\n]*+", f'{pad}"{_INSIDE_QUOTES}"'
        plain = f'(?!{pad}"){rest}'

        def record(cell: str) -> re.Pattern[str]:
            return re.compile(f"(?:{cell})(?:{mark}(?:{cell}))*+\n?")

        self._closed = record(f"{quoted}{rest}|{plain}")
        self._well_formed = record(f"{quoted}{pad}|{plain}")
        self._cell = re.compile(f'(?:^|{mark})(?:{pad}"({_INSIDE_QUOTES})")?({rest})')
        self._padded = re.compile(f'(?<![^{mark}]){pad}("{_INSIDE_QUOTES}"){pad}')
        # For Arrow, whose patterns cannot look ahead: a whole record with no padded quotes.
        code, space = f"\\x{ord(separator):02x}", f"[{self.padding}]*"
        tidy = f'(?:"(?:[^"]|"")*"|{space}(?:[^"{self.padding}{code}\n][^{code}\n]*)?)'
        self._tidy = f"^{tidy}(?:{code}{tidy})*\n$"

    def split(self, lines: Iterable[str]) -> Iterator[str]:
        """The text of each record, and of each empty line.

        A quote that is never closed takes the remaining lines, in pieces of bounded size.
        """
        is_closed = self._closed.fullmatch
        lines = iter(lines)
        for line in lines:
            if '"' not in line or is_closed(line):
                yield line
                continue
            held, size = [line], 0
            for more in lines:
                held.append(more)
                size += len(more)
                if size > MAX_LINE_LENGTH or is_closed(f'"{more}'):
                    break
            yield "".join(held)

    def split_numbered(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Like `split`, each with the number of lines before it."""
        before = 0
        for record in self.split(lines):
            yield before, record
            before += record.count("\n")

    def cells(self, record: str) -> list[str]:
        """A record's cells, without their quotes or the spaces around them."""
        if '"' not in record:
            return [cell.strip() for cell in record.split(self.separator)]
        # The space keeps an empty first cell from being an empty match.
        pairs = self._cell.findall(f" {record}")
        return [(inside.replace('""', '"') + rest).strip() for inside, rest in pairs]

    def is_well_formed(self, record: str) -> bool:
        """Whether each cell that starts with a quote also ends with one."""
        return bool(self._well_formed.fullmatch(record))

    def tidied(self, record: str) -> str:
        """A well-formed record without the spaces around its quoted cells."""
        if not self.is_well_formed(record):
            raise BadRecord("a quote is left open")
        return "".join(self._padded.split(record))

    def untidy(self, records: Any) -> list[int]:
        """The positions in an Arrow array of the texts that need to be `tidied`, or refused."""
        if ord('"') not in np.frombuffer(_bytes_of(records), np.uint8):
            return []
        return np.flatnonzero(~np.asarray(pc.match_substring_regex(records, self._tidy))).tolist()

    def parse(self, records: Any, width: int) -> list[Any]:
        """Tidy records as dictionary columns, with null where a record has no cell.

        Most records have `width` cells. If one has a cell more, a spare column holds it.
        Any number of separators may follow the last cell.
        """
        sizes = np.full(len(records), width)

        def note_size(row: Any) -> str:
            sizes[row.number - 2] = row.actual_columns
            return "skip"

        columns = self._read(records, width, note_size)
        is_ragged = (sizes != width).any()
        sizes[np.asarray(pc.equal(records, "\n"))] = 0
        if is_ragged:
            trimmed = pc.utf8_rtrim(records, f"{self.separator}\n")
            cut = np.asarray(pc.binary_length(records)) - np.asarray(pc.binary_length(trimmed))
            left = sizes.clip(1) - (cut - 1)  # all that was cut is separators, but the line end
            if left.max() > width + 1:
                raise BadRecord("a row has too many cells")
            width = max(width, int(left.max()))
            mark, end, nothing = pa.array([self.separator, "\n", ""], records.type)
            padding = pc.binary_repeat(mark, width - left)
            padded = pc.binary_join_element_wise(trimmed, padding, end, nothing)
            columns = self._read(padded, width)
        shortest = sizes.min()
        return [
            column
            if at < shortest
            else column.take(pa.array(np.arange(len(sizes)), mask=sizes <= at))
            for at, column in enumerate(columns)
        ]

    def _read(self, records: Any, width: int, on_ragged: Any = None) -> list[Any]:
        names, text = [*map(str, range(width))], pa.BufferOutputStream(POOL)
        text.write(b"-\n")  # or Arrow would take a byte-order mark off the first record
        text.write(_bytes_of(records))
        # Arrow is quickest in blocks that fit the cache, but they must hold many records.
        longest = pc.max(pc.binary_length(records)).as_py()
        block = max(4 * _BLOCK_BYTES, min(512 * longest, 16 * MAX_LINE_LENGTH))
        table = csv.read_csv(
            text.getvalue(),
            csv.ReadOptions(use_threads=False, block_size=block, skip_rows=1, column_names=names),
            csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, _CELLS)),
            memory_pool=POOL,
        )
        return [column.combine_chunks(POOL) for column in table.columns]


class TextCopy:
    """A text file in UTF-8 with one kind of line end, kept until `remove` is called.

    So every pass sees the same rows, even of a pipe or of a file that is being written.
    """

    def __init__(self, stream: io.BufferedReader, name: str, encoding: str | None) -> None:
        self._stage = f"reading {name}"
        with writing_temporary_files():
            folder, self.remove = temporary_folder(self)
            try:
                self.path = Path(folder, "table.csv")
                self.line_count = 0
                with self.path.open("wb") as out:
                    blocks = _decode_blocks(stream, name, encoding)
                    for block, lines in watched(self._stage, blocks):
                        out.write(block)
                        self.line_count = lines
            except BaseException:
                self.remove()
                raise

    def lines(self, skipped: int = 0) -> Iterator[str]:
        with self.path.open(encoding="utf-8", newline="\n") as text:
            yield from watched(self._stage, islice(text, skipped, None))

    def records(self, skipped: int, dialect: Dialect, size: int) -> Iterator[tuple[Any, Any]]:
        """Each `size` records below some lines: the distinct ones, tidy, and each one's position.

        Rows of levels repeat a great deal, and finding that out is far cheaper than parsing them.
        """
        with self.path.open("rb") as file:
            start = sum(map(len, islice(file, skipped)))
            while lines := _next_lines(file, size):
                distinct, order = _distinct(lines)
                del lines
                if dialect.untidy(distinct):  # so a record may run over several lines
                    file.seek(start)
                    rest = dialect.split(watched(self._stage, map(bytes.decode, file)))
                    distinct, order = _distinct(pa.chunked_array([islice(rest, size)], _TEXT))
                    texts = distinct.to_pylist()
                    for at in watched(self._stage, dialect.untidy(distinct)):
                        texts[at] = dialect.tidied(texts[at])
                    distinct = pa.array(texts, _TEXT)
                start = file.tell()
                yield distinct, order


def _distinct(texts: Any) -> tuple[Any, Any]:
    """The distinct texts of a chunked array, and each text's position among them."""
    chunks = pc.dictionary_encode(texts, memory_pool=POOL).chunks
    return chunks[-1].dictionary, pa.concat_arrays([chunk.indices for chunk in chunks], POOL)


def _next_lines(file: IO[bytes], most: int) -> Any:
    """Lines with their ends, as Arrow text."""
    blocks = []
    while most and (block := file.read(_BLOCK_BYTES) + file.readline()):
        ends = np.flatnonzero(_is_line_end(block))[:most].astype(np.int64) + 1
        buffers = pa.py_buffer(np.append(0, ends)), pa.py_buffer(block)
        blocks.append(pa.LargeStringArray.from_buffers(len(ends), *buffers))
        file.seek(int(ends[-1]) - len(block), io.SEEK_CUR)
        most -= len(ends)
    return pa.chunked_array(blocks, _TEXT)


def _is_line_end(block: bytes) -> Any:
    return np.frombuffer(block, np.uint8) == ord("\n")


def _bytes_of(texts: Any) -> Any:
    """The texts of a whole Arrow array, end to end."""
    _, offsets, letters = texts.buffers()
    return letters[: np.frombuffer(offsets, np.int64)[len(texts)]]


def _decode_blocks(
    stream: io.BufferedReader, name: str, encoding: str | None
) -> Iterator[tuple[bytes, int]]:
    """Whole lines of a file that may be gzipped, a block at a time, with their number so far."""
    source: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    lines = 0
    try:
        with io.TextIOWrapper(source, encoding or "utf-8", errors="surrogateescape") as text:
            while block := text.read(_BLOCK_BYTES):
                block += (rest := text.readline(MAX_LINE_LENGTH))
                suspect = "\0" in block or not block.isascii()
                if suspect and (bad := _UNDECODED.search(block)):
                    where = Location(name, lines + block.count("\n", 0, bad.start()) + 1)
                    fault = f"The file is not {encoding or 'UTF-8'} text."
                    raise DataError(fault, where, _ENCODING_HINT)
                if len(rest) == MAX_LINE_LENGTH:
                    fault = f"A line is longer than the limit of {MAX_LINE_LENGTH:,} characters."
                    raise DataError(fault, Location(name, lines + block.count("\n", 0, -1) + 1))
                # Where files were joined, each may have brought its own byte-order mark.
                block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                encoded = (block if block.endswith("\n") else f"{block}\n").encode()
                lines += int(np.count_nonzero(_is_line_end(encoded)))
                yield encoded, lines
    except (LookupError, TypeError):
        raise DataError(f"There is no text encoding called {encoding}.") from None
    except UnicodeError:
        raise DataError(f"{name} is not {encoding} text.", hint=_ENCODING_HINT) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{name} cannot be unzipped: {error}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}.") from None
