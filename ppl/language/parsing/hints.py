"""Guesses what was meant by text that does not parse."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from lark import Token

from ppl.language.spelling import KEYWORDS

_FORMS = {
    "model": "model CarStart",
    "var": "var Weather : {sun, rain}",
    "input": "input Dose : real",
    "const": "const n = 10",
    "let": "let h = a + b",
    "param": "param mu ~ normal(0, 5)",
    "factor": "factor A, B { on, on: 2; _: 1 }",
    "feature": "feature 1.5: A = B",
    "observe": "observe A != B",
    "query": "query P(A | B = b)",
    "for": "for i in 1..10 { X[i] ~ uniform }",
}
_VALUES = ("NAME", "QUOTED", "NUMBER")
_DECIMAL_POINT = "Write decimals with a point: 0.5, not 0,5."


class Slip(NamedTuple):
    """An unexpected token and its surroundings."""

    token: Token
    last: Token
    accepted: set[str]
    inside: str  # `rows`, `loop`, `list`, `set`, or empty at the top level
    code: str  # the statement or row
    offset: int  # of the token in the code


def likely_fix(slip: Slip) -> str:
    return _reserved(slip) or _sign(slip) or _list(slip) or _statement(slip)


def _reserved(slip: Slip) -> str:
    token, last = slip.token, slip.last
    if token in KEYWORDS and "NAME" in slip.accepted and "var" not in slip.accepted:
        word = token
    elif last in KEYWORDS and token in (",", ":", "}", "~", "|", ")"):
        word = last
    else:
        return ""
    return f'{word} is reserved. As a name or a level, it goes in quotes: "{word}".'


def _sign(slip: Slip) -> str:
    token, last, before = slip.token, slip.last, slip.code[: slip.offset]
    if token == "{" and last == ":":
        return "The probabilities of a row go in [ ], as in [yes: 0.2, no: 0.8]."
    if token == "/" and slip.code.startswith(("//", "/*"), slip.offset):
        return "A comment starts with #."
    if token == "*" and last == "*":
        return "Write a power with ^."
    if token == "not" and re.match(r"not\s+in\b", slip.code[slip.offset :]):
        return "Put `not` first, as in not A in {a, b}."
    if (token == ".." and slip.inside == "set") or (last == "in" and "{" in slip.accepted):
        return "A set lists its members, as in {1, 2, 3}. For a span, write 1 <= X and X <= 3."
    if token == ")" and re.search(r"\[[^][(),]+,[^][(),]+$", before):
        return 'The name of a bin goes in quotes, as in "[0,12)". A number in the bin will do too.'
    if token == "?" and "+" in slip.accepted:
        return "Write a choice as: if condition then a else b."
    if token == "|" and (last == "|" or slip.inside == "list"):
        return "A query has one |. Write `or` for either, and a comma for both."
    if token in (",", ";") and re.search(r"(?<![0-9.])0,[0-9]+(?![0-9.])", slip.code):
        return _DECIMAL_POINT
    if token == "," and re.match(r"[0-9],[0-9]", slip.code[slip.offset - 1 :]):
        return _DECIMAL_POINT
    if (
        token in ("<", "<=", ">", ">=", "=")
        and "and" in slip.accepted
        and re.search("[<>=]", before)
    ):
        return "Comparisons do not chain: write a < x and x < b."
    if token in (")", "]", "}") and slip.inside in ("", "loop", "rows") and "END" in slip.accepted:
        return f"Nothing is open for this {token} to close."
    if slip.accepted & {"then", "else"}:
        return "Write it as: if condition then a else b."
    return ""


def _list(slip: Slip) -> str:
    token = slip.token
    if token == ";" and slip.inside in ("list", "set"):
        return "Separate the items with commas."
    if slip.inside in ("list", "set") and token.type in _VALUES and slip.last.type in _VALUES:
        return "Put a comma between items, and quotes around a name or level with a space in it."
    if slip.inside == "set":
        return 'A level that is not a name or a number goes in quotes, as in "<5".'
    if token == "," and slip.inside == "rows":
        return "Rows end at a line end or `;`. Probabilities go in [ ], as in [0.2, 0.8]."
    if slip.inside == "rows":
        return "A row is a key, a colon and a body, as in Yes, Work: [0.99, 0.01]."
    return ""


def _statement(slip: Slip) -> str:
    token, code = slip.token, slip.code
    word = re.split(r"\W", code, maxsplit=1)[0]
    if slip.inside == "list":
        return ""
    if word in ("P", "E", "MAP", "logZ") and token == "(":
        if re.search(r"\)\s*[=~]", code):
            return "Give a distribution as in Start | Fuel ~ { Yes: [0.9, 0.1]; No: [0, 1] }."
        return f"In a file, a question starts with `query`: query {word}(...)."
    if token == "=" and re.match(r"[^|~]+\|[^~]+~", code) and "~" in slip.accepted:
        return "Give all the rows at once, as in B | A ~ { yes: [0.1, 0.9]; no: [0.2, 0.8] }."
    if "var" in slip.accepted:
        return "To continue a statement, end the line before with the operator or the comma."
    if word not in _FORMS and "~" in slip.accepted and "~" not in code:
        if token.type in _VALUES and (close := get_close_matches(word.lower(), _FORMS, 1)):
            return f"Did you mean {close[0]}?"
        if token in (":", ",") and ":" in code:
            return "A declaration starts with `var`, as in var Rain : bool."
        return "Write ~ before a distribution, := before a function, or `const` to name a number."
    spaced = token.type == slip.last.type == "NAME"
    hint = "A name or level with a space in it goes in quotes." if spaced else ""
    return f"Write it as in {_FORMS[word]}. {hint}".strip() if word in _FORMS else hint
