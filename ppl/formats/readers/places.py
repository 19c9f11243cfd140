"""Syntax errors that show their place in the text."""

import re

from ppl.errors import Location, ModelError

_WORD = re.compile(r"\s*+(\S{1,30})")


def unexpected(expected: str, text: str, offset: int, file: str) -> ModelError:
    """The error for whatever comes next from `offset` on."""
    word = _WORD.match(text, offset)
    offset = word.start(1) if word else len(text.rstrip())
    start = text.rfind("\n", 0, offset) + 1
    source_line = text[start : offset + 200].partition("\n")[0]
    at = Location(file, text.count("\n", 0, offset) + 1, offset - start + 1, source_line)
    found = f"found {word[1]!r}" if word else "the file ends"
    return ModelError(f"expected {expected}, but {found}", at)
