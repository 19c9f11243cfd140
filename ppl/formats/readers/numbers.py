"""Runs of numbers, which make up nearly all of a large file."""

import re
from collections.abc import Callable

import numpy as np

from ppl.errors import Location, ModelError
from ppl.ir.parts import Floats

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def parse_numbers(text: str, at: Location) -> Floats:
    """The finite numbers, with blanks between them, of a text that starts at `at`."""
    try:
        numbers = np.array(text.split(), dtype=np.float64)
        if "_" not in text and np.isfinite(numbers).all():  # Python reads 1_0 as ten
            return numbers
    except ValueError:
        pass
    word = next(word for word in re.finditer(r"\S+", text) if not _is_finite(word[0]))
    at = Location(at.file, at.line + text.count("\n", 0, word.start()))
    hint = "Write decimals with a point, and blanks between numbers." if "," in word[0] else ""
    raise ModelError(f"expected a finite number, but found {word[0][:40]!r}", at, hint)


def line_finder(text: str, at: Location, row_size: int) -> Callable[[int], int]:
    """Gives the line on which each row of such a text starts."""

    def line_of(row: int) -> int:
        rest = text.split(maxsplit=row * row_size)[-1].lstrip()
        return at.line + text.count("\n", 0, len(text) - len(rest))

    return line_of


def _is_finite(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word) and np.isfinite(float(word)))
