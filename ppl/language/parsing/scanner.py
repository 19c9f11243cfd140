"""Text to tokens, keeping only the line ends that finish a statement or a row."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lark import Token

from ppl.language.spelling import KEYWORDS, is_identifier

# All non-ASCII counts as letters here, which compiles quickly; `is_identifier` has the last word.
_LETTER = r"[^\x00-/:-@\[-^`{-\x7f\s]"
NAME = rf"(?![0-9]){_LETTER}++(?:\.{_LETTER}++)*+"
NUMBER = r"[0-9]++(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
QUOTED = (
    r""""(?:\\\n|[^"\n]|"")*+"|'(?:\\\n|[^'\n]|'')*+'|"""
    r"[\u201c\u201e][^\u201c\u201d\n]*+[\u201c\u201d]|\u2018[^\u2019\n]*+\u2019"
)
_NUMBERS = rf"\[\s*+{NUMBER}(?:\s*+,\s*+{NUMBER})*+\s*+\]"
_TOKEN = re.compile(
    r"[^\S\n]*+(?:(?P<END>(?:(?:#[^\n]*+)?\n\s*+)++|#[^\n]*+)"
    rf"|(?P<NUMBERS>{_NUMBERS})|(?P<QUOTED>{QUOTED})|(?P<NAME>{NAME})"
    rf"|(?P<NUMBER>{NUMBER}(?!\w|\.(?!\.)))|(?P<SIGN>[:=!<>]=|\.\.|[-+*/^=<>|~:,;?()\[\]{{}}])"
    r"|(?P<BAD>\.?[0-9][\w.]*|.))"
)

PLAIN_LEVEL = rf"""(?:[^\W\d]\w*+|-?{NUMBER}|"[^"\n]*+")"""
_KEY_ENTRY = rf"(?:{PLAIN_LEVEL}|\{{(?:{PLAIN_LEVEL}(?:, ?+(?!\}})|(?=\}})))++\}})"
_ENTRY = rf"\s*+(?:{PLAIN_LEVEL}:[ \t]*+)?+{NUMBER}\s*+"
_PLAIN_ROW = re.compile(
    rf"(?:\s++|#.*+)*+((?:{_KEY_ENTRY}[ \t]*+(?:,[ \t]*+(?!:)|(?=:)))++):[ \t]*+"
    rf"(\[(?:{_ENTRY}(?:,(?!\])|(?=\])))++\]|bernoulli\({NUMBER}\)|{NUMBER}|[^\W\d]\w*+)"
    r"(?=[ \t]*+[\n;}#])(?<!\bif)(?<!\bnot)"
)
_CONTINUATION = re.compile(r"(?:then|else)(?![\w.])")
_UNFINISHED = frozenset((
    "", ";", "{", ",", ":", ":=", "~", "|", "..", "+", "-", "*", "/", "^", "=", "==", "!=",
    "<", "<=", ">", ">=", "and", "or", "not", "in", "if", "then", "else",
))  # fmt: skip
BROKEN = "<broken>"  # as the previous word: nothing that follows can continue it
_BEFORE_SET = frozenset((":", "in", ",", ";", "{"))


class Bracket(NamedTuple):
    """An open bracket. `holds` is `rows`, `loop`, or `list` where line ends mean nothing."""

    holds: str
    start: int


class Scanner:
    """Tokens from any line start. `open` describes the text before the token last given."""

    def __init__(self, text: str, terminals: Mapping[str, str], one_line: bool) -> None:
        self.text = text
        self.terminals = terminals  # the grammar's name for each keyword and sign
        self.one_line = one_line
        self.open: list[Bracket] = []

    def tokens(self, position: int, previous: str = "") -> Iterator[Token]:
        text, terminals, brackets = self.text, self.terminals, self.open
        inside = brackets[-1].holds if brackets else ""
        in_loop_heading = False
        while True:
            if inside == "rows" and previous in ";{" and (row := _PLAIN_ROW.match(text, position)):
                run = [row]
                while row := _PLAIN_ROW.match(text, run[-1].end()):
                    run.append(row)
                position, previous = run[-1].end(), "row"
                token = Token("PLAIN_ROWS", "rows", run[0].start(1))
                token.value = run  # each match holds a key and a body
                yield token
            match = _TOKEN.match(text, position)
            if match is None:
                return
            kind = match.lastgroup or ""
            word, start, position = match[kind], match.start(kind), match.end()
            if kind == "END":
                if self.one_line or inside == "list" or previous in _UNFINISHED:
                    continue
                opens_block = text.startswith("{", position) and inside != "rows"
                if previous != BROKEN and (opens_block or _CONTINUATION.match(text, position)):
                    continue
                word = ";"
            elif kind == "SIGN":
                kind = "END" if word == ";" else terminals[word]
            elif kind == "NAME":
                if word in KEYWORDS:
                    kind = terminals[word]
                    in_loop_heading |= word == "for"
                elif word == "inf":
                    kind = "NUMBER"
                elif not word.isascii() and not is_identifier(word):
                    kind = "BAD"
            yield Token(kind, word, start)
            if word in "([{":
                is_list = word != "{" or inside == "list" or previous in _BEFORE_SET
                inside = "list" if is_list else "loop" if in_loop_heading else "rows"
                in_loop_heading &= is_list
                brackets.append(Bracket(inside, start))
            elif word in ")]}" and brackets:
                brackets.pop()
                inside = brackets[-1].holds if brackets else ""
            previous = word
