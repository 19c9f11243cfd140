"""The blocks of rows whose weights multiply into a likelihood."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.ir.operators import Array

from ..protocol import Unsupported
from .block import Block
from .importance import needs_normaliser
from .scene import Scene

_WORTH_SORTING = 100_000  # rows with real cells, which seldom repeat
_LEAST_RANGE = 32


class RowSet(NamedTuple):
    """A block whose rows each count `counts` times: a negative number for a normaliser.

    The row numbered `numbers[i]` is row `positions[i]` of the block.
    """

    block: Block
    counts: Array
    numbers: Array
    positions: Array

    @property
    def is_normaliser(self) -> bool:
        return bool(self.counts[0] < 0)


def rowsets_of(scene: Scene, wanted: Iterable[str] = ()) -> list[RowSet]:
    """Rows that lack a discrete cell go apart, so that the others need not sum over it."""
    scene = _with_ranges(scene)
    complete = np.ones(scene.rows.size, dtype=bool)
    for name, mask in scene.filled.items():
        if scene.model.variable[name].is_discrete or name in scene.ranges:
            complete &= mask
    groups = [np.flatnonzero(mask) for mask in (complete, ~complete) if mask.any()]
    found = [_distinct(scene, group, tuple(wanted)) for group in groups]
    if found and needs_normaliser(scene):
        normaliser = _distinct(scene.only_inputs(), np.arange(scene.rows.size), ())
        check_normaliser(normaliser.block)
        found.append(normaliser._replace(counts=-normaliser.counts))
    return found


def check_normaliser(block: Block) -> None:
    for name in block.latent:
        raise Unsupported(
            f"The factors cannot be normalised, because they depend on the number {name}.",
            hint=f"If {name} is always given, declare it as an input.",
        )


def _with_ranges(scene: Scene) -> Scene:
    """A first range for each unknown count, well past every count that was seen."""
    model = scene.model
    counts = [variable.name for variable in model.variables if variable.kind == "count"]
    latent = Block(scene).latent if counts else []
    largest = max((scene.cells(name).max(initial=0) for name in counts), default=0)
    unknown = (name for name in counts if name in latent and name in model.distribution)
    return replace(scene, ranges=dict.fromkeys(unknown, 2 * int(largest) + _LEAST_RANGE))


def _distinct(scene: Scene, sources: Array, wanted: tuple[str, ...]) -> RowSet:
    """Rows that are alike are weighed once, unless each has latent values of its own."""
    scene = scene.taking(sources)
    block, size = Block(scene, wanted), len(sources)
    scene = replace(scene, ranges={n: r for n, r in scene.ranges.items() if n in block.hidden})
    names = [name for name in block.needed if name in scene.filled]
    has_reals = any(scene.model.variable[name].kind == "real" for name in names)
    if block.latent or (has_reals and size > _WORTH_SORTING):
        return RowSet(Block(scene, wanted), np.ones(size), scene.rows.numbers, np.arange(size))
    codes = np.zeros(size, dtype=np.int64)
    for name in names:
        values, own = np.unique(scene.rows.columns[name], return_inverse=True)
        codes = np.unique(codes * len(values) + own, return_inverse=True)[1]
    first = np.unique(codes, return_index=True)[1]
    kept, positions, counts = np.unique(first[codes], return_inverse=True, return_counts=True)
    return RowSet(Block(scene.taking(kept), wanted), counts * 1.0, scene.rows.numbers, positions)
