"""Variables and the values that they take."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

_NUMBER = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|inf)")

BOOL_LEVELS = ("false", "true")


def level_number(level: str) -> float | None:
    """The number that a level spells, if it spells one."""
    return float(level) if _NUMBER.fullmatch(level) else None


@dataclass(frozen=True)
class Variable:
    """A `var` or an `input`. A family member is an ordinary variable with a name like `S[1,2]`.

    A discrete variable without levels was declared `?`, and gets them from data.
    """

    name: str
    levels: tuple[str, ...] = ()
    kind: Literal["discrete", "real", "count"] = "discrete"
    edges: tuple[float, ...] = ()  # of `bins`: one more than there are levels
    is_input: bool = False

    @property
    def is_discrete(self) -> bool:
        return self.kind == "discrete"

    @property
    def is_bool(self) -> bool:
        return len(self.levels) == 2 and set(self.levels) == set(BOOL_LEVELS)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def numbers(self) -> tuple[float, ...] | None:
        """Each level's value in arithmetic, or None if the levels are not all numbers."""
        if self.is_bool:
            return tuple(float(level == "true") for level in self.levels)
        numbers = [n for level in self.levels if (n := level_number(level)) is not None]
        return tuple(numbers) if numbers and len(numbers) == len(self.levels) else None

    def bin_of(self, number: float) -> int | None:
        """The position of the bin that holds a number; a finite top edge is in the last bin."""
        if not self.edges[0] <= number <= self.edges[-1] or number == float("inf"):
            return None
        return sum(edge <= number for edge in self.edges[1:-1])
