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
# Perhaps still part of the statement above: indented, starting with a sign, or shaped like a row.
_CONTINUES = re.compile(r"""$|[^\w"']|(?:then|else|and|or)\b|[^\s,:]+(?:\s*,\s*[^\s,:]+)*:""")
_RUNS_ON = (*",:~|+-*/=<>", " and", " or", " then", " else")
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
    """The rest of the line, if it holds all of the faulty row, in a block opened earlier."""
    blocks = [bracket for bracket in brackets if bracket.holds != "list"]
    line = source.line_around(offset)
    if not blocks or not blocks[-1].start < line.start <= start:
        return None
    code = code_of(source, Span(start, line.end)).rstrip()
    balanced = all(code.count(left) == code.count(right) for left, right in _PAIRS.items())
    runs_on = code.endswith(_RUNS_ON) or re.search(r"\bif\b", code)
    strayed = _STATEMENT.match(code) and any(block.holds == "rows" for block in blocks)
    return Span(start, line.end) if code and balanced and not runs_on and not strayed else None


def whole_statement(source: Source, start: int, offset: int) -> Span:
    """From a statement's start to the last line before one that surely begins another."""
    line = source.line_around(start)
    code = code_of(source, Span(start, line.end))
    is_loop, braces, brackets, runs_on = _LOOP.match(code), 0, 0, False
    while line.end < len(source.text):
        braces += code.count("{") - code.count("}")
        brackets += sum(map(code.count, "([")) - sum(map(code.count, ")]"))
        runs_on = code.rstrip().endswith(_RUNS_ON) if code.strip() else runs_on
        following = source.line_around(line.end + 1)
        code = code_of(source, following)
        begins = bool(_STATEMENT.match(code)) and not (is_loop and braces > 0)
        is_finished = braces <= 0 and brackets <= 0 and not runs_on
        if (is_finished and not _CONTINUES.match(code)) or (braces <= 0 and _LOOP.match(code)):
            begins = True
        if begins and following.end >= offset:
            break
        line = following
    return Span(start, line.end)
