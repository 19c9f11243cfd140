"""Syntax errors in words, with the likely fix."""

import re
import unicodedata

from lark import Token

from ppl.language.parsing.hints import Slip, likely_fix
from ppl.language.parsing.recovery import code_of, is_closed
from ppl.language.parsing.scanner import Bracket
from ppl.language.source import Fault, Source, Span
from ppl.language.spelling import is_identifier

_SIGNS = ("~", ":=", ":", "=", "then", "else", "in", "..", ",", "|", "(", "{", ")", "]", "}")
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
        return _bad_text(token, start, last)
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
    inside = brackets[-1].holds if brackets else ""
    in_set = inside == "list" and source.text[brackets[-1].start] == "{"
    hint = likely_fix(
        Slip(token, last, accepted, "set" if in_set else inside, code, start - skipped.start)
    )
    return Fault(f"expected {_expected(accepted)}, but found {found}", at, hint)


def _bad_text(token: str, start: int, last: str) -> Fault:
    if last == ".." and token.startswith("."):
        return Fault("this is one dot too many", Span(start, start + 1), _INSTEAD["."])
    if re.match(r"\.?[0-9]", token):
        if re.fullmatch(r"\.[0-9]+(e[0-9]*)?|[0-9]+\.", token):
            hint = f"Write {'0' + token if token[0] == '.' else token + '0'} instead."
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


def _expected(accepted: set[str]) -> str:
    if "var" in accepted:
        return "a statement"
    if "PLAIN_ROWS" in accepted:
        return "a row"
    if "NUMBER" in accepted:
        return "a name, a number or an expression"
    if "NAME" in accepted:
        return "a name"
    # Signs that could carry an expression on are seldom what is missing.
    optional = {"=", "in", "("} if "+" in accepted else set()
    if "]" in accepted or ")" in accepted:
        optional |= {":", ".."}
    if "END" in accepted:
        optional |= {"{", "}"}
    signs = [f"`{sign}`" for sign in _SIGNS if sign in accepted - optional]
    if accepted & {"END", "$END"}:
        signs.append("the end of the line")
    return " or ".join(signs) or "nothing more"
