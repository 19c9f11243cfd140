"""Keeps text from running as a formula in a spreadsheet, in a way that reading undoes."""

from typing import Any

import pyarrow.compute as pc

# Apostrophes that were there already get one more, so that no two texts are written alike.
_FORMULA = r"^('*(?:[=@\t\r]|[-+].))"
_NUMBER = r"^[-+](?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?$"


def guarded(texts: Any) -> Any:
    """An Arrow array of text, with an apostrophe before each that would start a formula."""
    marked = pc.replace_substring_regex(texts, "(?s)" + _FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, marked)


def unguarded(texts: Any) -> Any:
    """The inverse of `guarded`."""
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, "(?s)^'" + _FORMULA[1:], r"\1")
