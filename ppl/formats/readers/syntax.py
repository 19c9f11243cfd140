"""Parses the text formats with their grammars, and words their syntax errors."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from ppl.errors import Location, ModelError


def parse(grammar: str, text: str, file: str, words: Mapping[str, str]) -> list[Tree[Token]]:
    """The top-level blocks of a file. `words` describes terminals for error messages."""
    try:
        return subtrees(_parser(grammar).parse(text))
    except UnexpectedToken as fault:
        offset = len(text.rstrip()) if fault.token.type == "$END" else fault.token.start_pos or 0
        expected = fault.accepts or fault.expected
    except UnexpectedCharacters as fault:
        offset, expected = fault.pos_in_stream, fault.allowed
    found = re.match(r"\S{1,30}", text[offset : offset + 30])
    choices = " or ".join(sorted({words[name] for name in expected if name in words}))
    problem = f"found {found[0]!r}" if found else "the file ends"
    wanted = f"expected {choices}, but " if choices else ""
    raise ModelError(wanted + problem, _place(text, offset, file))


def subtrees(tree: Tree[Token]) -> list[Tree[Token]]:
    return [child for child in tree.children if isinstance(child, Tree)]


def tokens(tree: Tree[Token]) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]


def located(token: Token, file: str) -> Location:
    return Location(file, token.line or 1)


@cache
def _parser(grammar: str) -> Lark:
    text = files("ppl.grammars").joinpath(f"{grammar}.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", maybe_placeholders=False)


def _place(text: str, offset: int, file: str) -> Location:
    start = text.rfind("\n", 0, offset) + 1
    line = text[start : offset + 200].partition("\n")[0]
    return Location(file, text.count("\n", 0, offset) + 1, offset - start + 1, line)
