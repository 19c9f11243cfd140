"""Syntax errors in words, with the likely fix."""

import re
import unicodedata

from lark import Token

from ppl.errors import nearest_hint
from ppl.language.parsing.recovery import code_of, is_closed
from ppl.language.parsing.scanner import Bracket
from ppl.language.source import Fault, Source, Span
from ppl.language.spelling import KEYWORDS, is_identifier

_OPENERS = ["var", "input", "const", "let", "param", "factor", "feature", "observe", "query", "for"]
_VALUES = ("NAME", "QUOTED", "NUMBER")
_INSTEAD = {
    "%": "Write a probability as a fraction of 1: 0.25 for 25%.",
    "&": "Write `and`.", "\u2227": "Write `and`.", "\u2228": "Write `or`.",
    "!": "Write `not`, or != for `is not`.", "\u00ac": "Write `not`.",
    "\u2212": "Write a plain -.", "\u2013": "Write a plain -.", "\u2014": "Write a plain -.",
    "\u2264": "Write <=.", "\u2265": "Write >=.", "\u2260": "Write !=.", "\u00d7": "Write *.",
    "\u223c": "Write a plain ~.", "\u2026": "Write a range with two dots, as in 1..6.",
    ".": "A range has two dots, as in 1..6, and a statement needs no full stop.",
    "\\": "A line runs on after a comma or an operator, and inside ( ) or [ ].",
    "\x00": "This is not UTF-8 text. Save the file as UTF-8.",
}  # fmt: skip


def explain(
    source: Source,
    token: Token,
    last: Token,
    accepted: set[str],
    brackets: list[Bracket],
    skipped: Span,
) -> Fault:
    """The fault at `token`, which came after `last`, in the statement or row `skipped`."""
    start = token.start_pos or 0
    at_end = token.type in ("$END", "END") and source.text[start : start + 1] != ";"
    ran_over = start > skipped.end
    if token.type == "BAD" and not ran_over:
        return _bad_text(token, start)
    if brackets and not is_closed(source, opening := brackets[-1].start, skipped.end):
        later = source.line_number(start) > source.line_number(opening)
        if ran_over or token.type == "$END" or (brackets[-1].holds == "list" and later):
            opener = source.text[opening]
            closer = ")]}"["([{".index(opener)]
            at = Span(opening, opening + 1)
            return Fault(f"this {opener} is never closed", at, f"Add the {closer} that ends it.")
    code = code_of(source, skipped).rstrip()
    if ran_over or token.type == "$END":
        start = skipped.start + len(code)
    if ran_over:
        return Fault(
            "the statement is unfinished", Span(start, start), f"More must follow {code[-1]}"
        )
    at = Span(start, start if at_end else start + len(token))
    found = "the end of the line" if at_end else f"`{source.excerpt(Span(start, at.end))}`"
    hint = _hint(source, token, last, accepted, brackets, code)
    return Fault(f"expected {_expected(accepted, brackets, source)}, but found {found}", at, hint)


def _bad_text(token: str, start: int) -> Fault:
    if re.match(r"\.?[0-9]", token):
        if re.fullmatch(r"\.[0-9]+(e[0-9]*)?|[0-9]+\.", token):
            hint = f"Write {'0' + token if token[0] == '.' else token[:-1]}."
        elif "..." in token:
            hint = _INSTEAD["."]
        else:
            hint = f'If it is a name or a level, put it in quotes: "{token}". To multiply, write *.'
        return Fault(f"{token} is not a number", Span(start, start + len(token)), hint)
    length = next((n for n in range(len(token)) if not is_identifier(token[: n + 1] + "a")), 0)
    letter, at = token[length], Span(start + length, start + length + 1)
    if letter in "\"'\u201c\u201d\u201e\u2018\u2019":
        return Fault("this quote is never closed", at, "Close it on the same line.")
    shown = letter if letter.isprintable() else f"U+{ord(letter):04X}"
    if not letter.isascii():
        shown += f" ({unicodedata.name(letter, 'unnamed').lower()})"
    quoting = "A name or level that holds it goes in quotes."
    hint = _INSTEAD.get(letter, quoting if letter.isprintable() else "It is invisible. Delete it.")
    return Fault(f"unexpected character {shown}", at, hint)


def _expected(accepted: set[str], brackets: list[Bracket], source: Source) -> str:
    if "var" in accepted:
        return "a statement"
    if "PLAIN_ROW" in accepted:
        return "a row"
    if "NUMBER" in accepted:
        return "a name, a number or an expression"
    if "NAME" in accepted:
        return "a name"
    if brackets and brackets[-1].holds == "list":
        return f"`,` or `{')]}'['([{'.index(source.text[brackets[-1].start])]}`"
    signs = [f"`{word}`" for word in sorted(accepted) if word in _SHOWN]
    if "END" in accepted:
        signs.append("the end of the line")
    return " or ".join(signs) or "nothing more"


_SHOWN = frozenset(("~", ":=", ":", "|", "=", "then", "else", "..", "{", "(", "in"))


def _hint(
    source: Source,
    token: Token,
    last: Token,
    accepted: set[str],
    brackets: list[Bracket],
    code: str,
) -> str:
    inside = brackets[-1].holds if brackets else ""
    first = re.match(r"\w*", code)
    word = first[0] if first else ""
    touching = (last.start_pos or 0) + len(last) == token.start_pos
    around = source.text[max((token.start_pos or 0) - 1, 0) : (token.start_pos or 0) + 2]
    if token in KEYWORDS and "NAME" in accepted and "var" not in accepted:
        return f'{token} is reserved. As a name or a level, it goes in quotes: "{token}".'
    if last in KEYWORDS and token in (",", ":", "}", "~", "|", ")"):
        return f'{last} is reserved. As a name or a level, it goes in quotes: "{last}".'
    if token == "/" and around.endswith("//"):
        return "A comment starts with #."
    if token == "*" and last == "*":
        return "Write a power with ^."
    if token == "|" and (last == "|" or inside == "list"):
        return "A query has one |. Write `or` for either, and a comma for both."
    if token == "," and re.fullmatch(r"[0-9],[0-9]", around):
        return "Write decimals with a point: 0.5, not 0,5."
    if token == "," and inside == "rows":
        return "Rows end at a line end or `;`. Probabilities go in [ ], as in [0.2, 0.8]."
    if token == ";" and inside == "list":
        return "Separate the items with commas."
    if token in ("<", "<=", ">", ">=", "=") and re.search(r"[<>=].*[<>=]", code) and not touching:
        return "Comparisons do not chain: write a < x and x < b."
    if inside == "list" and token.type in _VALUES and last.type in _VALUES:
        return "Put a comma between items, and quotes around a name or level with a space in it."
    if word in ("P", "E", "MAP", "logZ") and token == "(":
        return f"In a file, a question starts with `query`: query {word}(...)."
    if "var" in accepted and token.type not in _VALUES and token not in ("}", ")", "]"):
        return "To continue a statement, end the line before with the operator or the comma."
    if word not in KEYWORDS and "~" in accepted and inside != "rows" and "~" not in code:
        if token == ":" or (token == "," and ":" in code):
            return "A declaration starts with `var`, as in var Rain : bool."
        if token == "=":
            return "Write ~ for a distribution, := for a function, or `const` before a number."
        close = nearest_hint(word, _OPENERS).partition(" The")[0] if token.type in _VALUES else ""
        if close.startswith("Did"):
            return close
    if word in ("var", "input") and inside != "list" and token.type not in _VALUES:
        return f"Write it as in {word} Weather : {{sun, rain}}."
    if token.type in _VALUES and last.type in _VALUES:
        return "A name or level with a space in it goes in quotes."
    if re.search(r"\bif\b", code) and not re.search(r"\bthen\b.*\belse\b", code, re.DOTALL):
        return "Write it as: if condition then a else b."
    return ""
