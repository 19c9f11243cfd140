"""The packages that only pictures and notebooks need."""

from importlib import import_module
from typing import Any

from ppl.errors import PplError


class MissingExtra(PplError, ImportError):
    """A package of one of ppl's extras is not installed."""


def require(module: str, extra: str = "draw") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"This needs ppl's extra `{extra}`: {error}.",
            hint=f'In a clone of ppl, run: pip install ".[{extra}]"',
        ) from None
