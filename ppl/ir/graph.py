"""Orders, cycles and ancestors in a graph given as each node's parents."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def parents_first(parents: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """The nodes of an acyclic graph, each after its parents."""
    return list(TopologicalSorter(parents).static_order())


def find_cycle(parents: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """One cycle, from parent to child and ending where it starts; empty if there is none."""
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The starts and all that can be reached from them: with parents, their ancestors."""
    found = set(starts)
    pending = list(found)
    while pending:
        for node in neighbours(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
