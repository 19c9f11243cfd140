"""A circuit's gates in the order that a loop runs them, each with a slot for its value.

A slot is used again once its value has been read for the last time. A run then needs about a
quarter of the memory, and more of that stays in the cache.
"""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ppl.ir.parts import Ints

from .circuit import Circuit

Slots: TypeAlias = NDArray[np.uint32]  # unsigned, so that the loop checks no sign


class Turns(NamedTuple):
    """Nodes are given by their slots. Those before the gates keep their numbers."""

    operands: Slots  # [turns, 4, width]
    results: Slots  # the first slot that each turn writes
    entries: Slots
    divisors: Slots
    totals: Slots


def turns_of(circuit: Circuit, width: int) -> tuple[Turns, int]:
    """Turns of so many gates, none of which reads another, and the number of slots."""
    head, reported = circuit.head, (circuit.entries, circuit.divisors, circuit.totals)
    kept = np.concatenate(reported)
    places = _near_readers(circuit, kept) if width == 1 else _by_layer(circuit, width)
    count = int(places.max(initial=0)) // width + 1
    # The turn that writes each node, counted from 1, and the last turn that reads what each writes.
    writers = np.concatenate([np.zeros(head, np.intp), places // width + 1])
    last = np.arange(1, count + 2)
    for operands in circuit.gates:
        np.maximum.at(last, writers[operands], writers[head:])
    last[writers[kept]] = count + 1
    results = head + _slots(last[1:] - 1) * width
    slots = np.concatenate([np.arange(head), results[places // width] + places % width])
    slots = slots.astype(np.uint32)
    operands = np.zeros((count, 4, width), np.uint32)
    operands[places // width, :, places % width] = slots[circuit.gates.T]
    turns = Turns(operands, results.astype(np.uint32), *(slots[nodes] for nodes in reported))
    return turns, int(results.max()) + width


def _by_layer(circuit: Circuit, width: int) -> Ints:
    """The place of each gate, with each layer padded to whole turns."""
    lengths = np.diff(circuit.layers)
    padded = -(-lengths // width) * width
    shifts = np.repeat(np.cumsum(padded) - padded - circuit.layers[:-1], lengths)
    return np.asarray(np.arange(len(shifts)) + shifts)


def _near_readers(circuit: Circuit, kept: Ints) -> Ints:
    """The place of each gate, where one that is read only once waits until it is needed."""
    head, roots = circuit.head, np.arange(circuit.head + circuit.layers[-1])
    reads = np.bincount(np.concatenate([circuit.gates.ravel(), kept]), minlength=len(roots))
    for end, start in pairwise(circuit.layers[::-1].tolist()):
        operands = circuit.gates[:, start:end]
        is_own = reads[operands] == 1
        roots[operands[is_own]] = roots[head + start + is_own.nonzero()[1]]
    places = np.empty(len(roots) - head, np.intp)
    places[np.argsort(roots[head:], kind="stable")] = np.arange(len(places))
    return places


def _slots(last: Ints) -> Ints:
    """For each turn, the slot that was freed most recently, or else a new one.

    `last` is the later turn that last reads each one's value. Freed slots form a stack, so a turn
    takes the slot of the latest event that brought the stack to its present height.
    """
    count = len(last)
    events = np.argsort(np.concatenate([2 * np.arange(count) + 1, 2 * last]), kind="stable")
    is_freed = events >= count
    heights = np.cumsum(np.where(is_freed, 1, -1)) + ~is_freed
    order = np.argsort(heights, kind="stable")
    events, is_freed, heights = events[order], is_freed[order], heights[order]
    takes = np.flatnonzero(is_freed[:-1] & (heights[:-1] == heights[1:]))
    firsts = np.arange(count)  # the first turn to have had each one's slot
    firsts[events[takes + 1]] = events[takes] - count
    while not np.array_equal(earlier := firsts[firsts], firsts):
        firsts = earlier
    return np.asarray(np.cumsum(firsts == np.arange(count))[firsts] - 1)
