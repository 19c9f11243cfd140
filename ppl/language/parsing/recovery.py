"""How much text to give up after a syntax error, so that what follows is read as it was meant."""

import re

from ppl.language.parsing.scanner import QUOTED, Bracket
from ppl.language.source import Source, Span

_NOT_CODE = re.compile(rf"{QUOTED}|#[^\n]*")
_STATEMENT = re.compile(
    r"\s*(?:model|var|input|const|let|param|factor|feature|observe|query)\s+[^\s,:}]"
    r"|\s*(?:P|E|MAP|logZ)\(|\s*[^\s~][^~]*?(?:~|:=)"
)
_LOOP = re.compile(r"\s*for\b")
_PAIRS = {"(": ")", "[": "]", "{": "}"}


def code_of(source: Source, span: Span) -> str:
    """The text of a span, with quoted text and comments blanked out."""
    text = source.text[span.start : span.end]
    return _NOT_CODE.sub(lambda m: (" " if m[0][0] == "#" else "x") * len(m[0]), text)


def is_closed(source: Source, opening: int, end: int) -> bool:
    """Whether the bracket at an offset is closed before `end`."""
    opener, depth = source.text[opening], 0
    for letter in code_of(source, Span(opening, end)):
        depth += (letter == opener) - (letter == _PAIRS[opener])
        if depth == 0:
            return True
    return False


def lone_row(source: Source, brackets: list[Bracket], start: int, offset: int) -> Span | None:
    """The rest of the line, if the faulty row lies wholly on it, inside a block of longer standing."""
    blocks = [bracket for bracket in brackets if bracket.holds != "list"]
    line = source.line_around(offset)
    if not blocks or not blocks[-1].start < line.start <= start:
        return None
    code = code_of(source, Span(start, line.end)).rstrip()
    balanced = all(code.count(left) == code.count(right) for left, right in _PAIRS.items())
    runs_on = code.endswith((*",:~|+-*/=<>", " and", " or", " then", " else")) or re.search(
        r"\bif\b", code
    )
    strayed = _STATEMENT.match(code) and any(block.holds == "rows" for block in blocks)
    return Span(start, line.end) if code and balanced and not runs_on and not strayed else None


def whole_statement(source: Source, start: int, offset: int) -> Span:
    """From a statement's start to the last line before one that surely begins another."""
    line = source.line_around(start)
    code = code_of(source, Span(start, line.end))
    is_loop, depth = _LOOP.match(code), 0
    while line.end < len(source.text):
        depth += code.count("{") - code.count("}")
        following = source.line_around(line.end + 1)
        code = code_of(source, following)
        begins = _STATEMENT.match(code) or (depth <= 0 and _LOOP.match(code))
        if begins and following.end >= offset and not (is_loop and depth > 0):
            break
        line = following
    return Span(start, line.end)
