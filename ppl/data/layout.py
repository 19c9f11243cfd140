"""Where the table lies in a text file: its separator, and the header under any title.

DuckDB's own guess can take a late row for the header and drop all before it, so it is not used.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

_SEPARATORS = "\t;,|"  # a tie goes to the earlier, since a comma may also be a decimal mark
NO_SEPARATOR = "\x1f"  # for a file of one column
_ROWS_TO_TELL = 8  # a header from data, by whether its cells come again
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9]")


class Layout(NamedTuple):
    separator: str
    names: tuple[str, ...]  # empty for a column that the header leaves unnamed
    lines_above: int  # of the first row of data
    widest: int  # the most cells in any line seen


class _Record(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int

    @property
    def reach(self) -> int:
        """The number of cells up to the last filled one."""
        return max(at for at, cell in enumerate(self.cells, 1) if cell)

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))


def find_layout(lines: Sequence[str], header: bool) -> Layout | None:
    """The layout that best fits the first lines of a file; None if they are all blank."""
    fits = [fit for mark in _SEPARATORS if (fit := _fit(lines, mark, header))]
    best = max(fits, key=lambda fit: fit[0]) if fits else _fit(lines, NO_SEPARATOR, header)
    return best[1] if best else None


def _fit(lines: Sequence[str], separator: str, header: bool) -> tuple[int, Layout] | None:
    """The layout under one separator, with the number of lines for it less those against it."""
    records = _records(lines, separator)
    if not records:
        return None
    tally = Counter(len(record.cells) for record in records)
    width = max(tally, key=lambda size: (tally[size], size))
    table = records[_header_position(records) if header else 0 :]
    top = table[0]
    if separator != NO_SEPARATOR and (len(top.cells) if header else width) == 1:
        return None
    if header:
        names = tuple(top.cells[: top.reach])
    else:
        reach = max(record.reach for record in table if len(record.cells) == width)
        names = tuple(f"column{at + 1}" for at in range(reach))
    support = sum(1 if len(record.cells) > 1 else -1 for record in table)
    support += sum(len(record.cells) == width for record in table)
    widest = max(len(record.cells) for record in table)
    return support, Layout(separator, names, top.next_line if header else top.first_line, widest)


def _records(lines: Sequence[str], separator: str) -> list[_Record]:
    """The records that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells):
                records.append(_Record(cells, start, reader.line_num))
            start = reader.line_num
    except csv.Error:
        pass  # an overlong cell: what came before it is evidence enough
    return records


def _header_position(records: Sequence[_Record]) -> int:
    """The first record that spans the table; those above it are titles."""
    usual = median_high(record.reach for record in records[len(records) // 3 :])
    at = next(at for at, record in enumerate(records) if record.reach >= usual)
    if at and (_is_data(records[at:]) or (records[at - 1].reach > 1 and records[at].has_number)):
        return at - 1  # a header with too few names is a fault to report, not a title to skip
    below = records[at + 1 :]
    if len(below) > _ROWS_TO_TELL and below[0].first_line > records[at].next_line:
        # A title as wide as the table shows by the blank line and the header that follow it.
        is_header = not (below[0].has_number or _is_data(below))
        return at + (is_header and all(_is_data(below[row:]) for row in (1, 2)))
    return at


def _is_data(records: Sequence[_Record]) -> bool:
    """Whether the first record is all numbers, or has a cell that comes again in its column."""
    first, *rest = records
    filled = [(at, cell) for at, cell in enumerate(first.cells) if cell]
    if all(_NUMBER.fullmatch(cell) for _, cell in filled):
        return True
    return any(other.cells[at : at + 1] == [cell] for at, cell in filled for other in rest)
