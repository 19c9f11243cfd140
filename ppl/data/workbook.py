"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
import re
from contextlib import suppress
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from defusedxml.ElementTree import ParseError, fromstring
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ppl.data.cells import text_of
from ppl.errors import DataError, nearest_hint, warn
from ppl.limits import watched
from ppl.text import listing

# An .xlsx cell with a formula and no value, or an empty one. Any tag may have a prefix.
_BARE_FORMULA = re.compile(
    rb"<((?:\w+:)?)c\b([^<>]*)>\s*<\1f\b[^<>]*(?:/>|>[^<]*</\1f>)"
    rb"\s*(<\1v\s*/>|<\1v></\1v>)?\s*</\1c>"
)


def sheet_as_text(stream: IO[bytes], name: str, wanted: object) -> io.BufferedReader:
    """The sheet with this name, or number from 1; by default, the first with any cells."""
    content = stream.read()
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            sheet = _first(book, name) if wanted is None else _named(book, name, wanted)
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        fault = f"{name} is an archive, or a workbook that cannot be read: {error}."
        raise DataError(fault, hint="Save the table as CSV, or with no password.") from None
    _warn_of_merged(sheet, name)
    _warn_of_bare_formulas(_sheet_xml(content, sheet.name), name)
    left = (sheet.start or (0, 0))[1]  # empty rows stay, so that a message's line is the row
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
        map(text_of, row[left:]) for row in watched(f"the pass over {name}", rows)
    )
    return io.BufferedReader(io.BytesIO(text.getvalue().encode()))


def _load(book: CalamineWorkbook, name: str) -> Any:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _warn_of_merged(sheet: Any, name: str) -> None:
    """A label that is merged down a column is usually meant for each of its rows."""
    with suppress(MergedCellsNotSupported):
        ranges = sheet.merged_cell_ranges
        spans = {(top, end) for (top, left), (end, right) in ranges if left == right and top < end}
        if rows := [f"{top + 1} to {end + 1}" for top, end in sorted(spans)]:
            warn(
                f"{name} has cells merged down rows {listing(rows, 3)}. All but the first row of "
                "each were read as gaps. If the value holds for them too, unmerge and fill them."
            )


def _sheet_xml(content: bytes, sheet: str) -> bytes:
    """A sheet's part of an .xlsx file, since calamine does not show formulas. Else it is empty."""
    with (
        suppress(BadZipFile, KeyError, ValueError, ParseError),
        ZipFile(io.BytesIO(content)) as book,
    ):
        links = fromstring(book.read("xl/_rels/workbook.xml.rels"))
        parts = {link.get("Id"): link.get("Target", "") for link in links}
        for entry in fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            fields = {key.rpartition("}")[2]: value for key, value in entry.items()}
            if fields["name"] == sheet:
                return book.read("xl/" + parts[fields["id"]].lstrip("/").removeprefix("xl/"))
    return b""


def _warn_of_bare_formulas(xml: bytes, name: str) -> None:
    """Programs such as openpyxl save a formula without working it out."""
    # An empty value of the type `str` is a real result, as of =IF(A1, "yes", "").
    found = [cell for _, cell, v in _BARE_FORMULA.findall(xml) if not (v and b'"str"' in cell)]
    if found:
        place = re.search(r'\br="(\w+)"', found[0].decode(errors="replace"))
        start = f", from cell {place[1]}" if place else ""
        warn(
            f"Formulas that were saved without a value were read as gaps: {len(found):,}{start}, "
            f"in {name}. To work them out, open the file in a spreadsheet program and save it."
        )


def _first(book: CalamineWorkbook, name: str) -> Any:
    shown = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    sheets = (_load(book, each) for each in shown)
    filled = (sheet for sheet in sheets if sheet.start is not None)
    if (first := next(filled, None)) is None:
        raise DataError(f"{name} is empty.")
    if next(filled, None) is not None:
        others = listing(shown[shown.index(first.name) + 1 :])
        warn(f"{name} was read from its sheet {first.name}, not {others}. Choose with --sheet.")
    return first


def _named(book: CalamineWorkbook, name: str, wanted: object) -> Any:
    sheets, text = book.sheet_names, str(wanted).strip()
    numbered = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    found = (numbered | {sheet.strip().casefold(): sheet for sheet in sheets}).get(text.casefold())
    if found is None:
        hint = nearest_hint(text, sheets, "sheets") + " They are numbered from 1." * text.isdigit()
        raise DataError(f"{name} has no sheet {text}.", hint=hint)
    return _load(book, found)
