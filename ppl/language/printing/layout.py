"""Lines that are easy to read and to edit."""

from collections.abc import Iterable, Sequence

WIDTH = 100
_WIDEST_COLUMN = 40  # one very long cell should not push all the others aside


def aligned(rows: Sequence[Sequence[str]], last: str = "") -> list[str]:
    """Rows of cells with commas between and `last` after, so that their columns line up."""
    if not rows or not rows[0]:
        return [last] * len(rows)
    columns = []
    for number, column in enumerate(zip(*rows, strict=True), start=1):
        distinct = set(column)
        width = max((len(cell) for cell in distinct if len(cell) <= _WIDEST_COLUMN), default=0)
        if number < len(rows[0]):
            padded = {cell: f"{cell},".ljust(width + 1) for cell in distinct}
        else:
            padded = {cell: (cell + last).ljust(width + len(last)) for cell in distinct}
        columns.append(map(padded.__getitem__, column))
    return list(map(" ".join, zip(*columns, strict=True)))


def wrapped(start: str, items: Iterable[str], end: str) -> str:
    """A list that runs on after a comma where a line would be too long."""
    lines, separator = [start], ""
    for item in items:
        if separator and len(lines[-1]) + len(item) + 3 > WIDTH:
            lines[-1] += ","
            lines.append(f"    {item}")
        else:
            lines[-1] += separator + item
        separator = ", "
    return "\n".join(lines) + end


def block(heading: str, lines: Iterable[str]) -> str:
    return "\n  ".join([f"{heading} {{", *map(str.rstrip, lines)]) + "\n}"
