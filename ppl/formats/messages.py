"""Warnings about what was adjusted on the way in or out."""

import warnings
from collections.abc import Sequence

from ppl.errors import PplWarning


def warn(message: str) -> None:
    warnings.warn(message, PplWarning, stacklevel=2)


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
