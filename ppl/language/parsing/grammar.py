"""Lark parsers for the files in grammars/, cached since building one takes longer than a query."""

import os
import sys
from typing import Any

import lark
from platformdirs import user_cache_dir

import ppl


def load_grammar(name: str, **options: Any) -> lark.Lark:
    """The LALR parser for `grammars/NAME.lark`. Lark rebuilds a stale or damaged cache itself."""
    paths = (os.path.join(root, "grammars", f"{name}.lark") for root in ppl.__path__)
    with open(next(filter(os.path.exists, paths)), encoding="utf-8") as file:
        grammar = file.read()
    return lark.Lark(grammar, parser="lalr", cache=_cache_file(name) or False, **options)


def _cache_file(name: str) -> str | None:
    """A path that only this user can write to, since the cache is a pickle."""
    folder = os.path.join(user_cache_dir("ppl", appauthor=False), "grammars")
    path = os.path.join(folder, f"{name}-{lark.__version__}-{sys.implementation.cache_tag}")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return None
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return None
    return path if os.access(path if os.path.exists(path) else folder, os.W_OK) else None
