"""A bounded cache that lives and dies with its owner."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Keeps what was used most recently. Racing threads may at worst build something twice."""

    def __init__(self, capacity: int = 32) -> None:
        self._capacity = capacity
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        value: T | None = self._kept.pop(key, None)
        if value is None:
            value = build()
            for oldest in list(self._kept)[: 1 - self._capacity]:
                self._kept.pop(oldest, None)
        self._kept[key] = value
        return value

    def __reduce__(self) -> tuple[type["Memo"], tuple[int]]:
        return Memo, (self._capacity,)
