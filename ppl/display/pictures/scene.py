"""What a picture shows, apart from where and how."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ppl.ir.parts import Floats

# How a node stands in the query, as its badge says it.
Role: TypeAlias = Literal["", "target", "observed", "evidence", "do", "input", "data"]


class Bar(NamedTuple):
    label: str
    level: int | None  # its position; None for the sum of those that are not shown
    probability: float
    prior: float | None


class Density(NamedTuple):
    """Two curves over the same evenly spaced points. `mark` is a known value."""

    low: float
    high: float
    posterior: Floats | None
    prior: Floats | None
    mark: float | None = None


class Interval(NamedTuple):
    """The 5%, 50% and 95% points of one member of a `param`."""

    label: str
    low: float
    middle: float
    high: float


@dataclass(frozen=True)
class Card:
    """A node. A factor is drawn as a dot, and a finding on several variables as its text."""

    name: str
    kind: Literal["variable", "param", "factor", "finding"] = "variable"
    role: Role = ""
    is_target: bool = False
    bars: tuple[Bar, ...] = ()
    density: Density | None = None
    intervals: tuple[Interval, ...] = ()
    captions: tuple[str, ...] = ()


class Link(NamedTuple):
    """Between cards, by position. An arrow that `do` has cut is drawn broken."""

    tail: int
    head: int
    kind: Literal["arrow", "line", "cut"] = "arrow"


@dataclass(frozen=True)
class Scene:
    cards: tuple[Card, ...]
    links: tuple[Link, ...]
    title: str = ""
    notes: tuple[str, ...] = ()
    is_live: bool = False  # roles will change, and the cards must keep their places
