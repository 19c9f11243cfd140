"""Draws of the cells of the data that a sampler had no need of: empty leaves, and formulas."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ppl.ir.operators import Array
from ppl.ir.rows import MISSING

from .block import Block, Frame, per_draw
from .particles import Sweep
from .posterior import Draws, Posterior
from .priors import draw_parameters
from .scene import Scene
from .sums import draw_hidden, merged

_MAX_CELLS = 1000
_MAX_WORK = 2**25  # numbers, over all the rows and draws


class Imputation:
    """`cells` holds arrays of [chains, draws, 1] by variable and row number."""

    def __init__(
        self,
        data: Scene,
        posterior: Posterior,
        draws: Draws,
        names: Collection[str],
        random: np.random.Generator,
    ) -> None:
        self._data, self._posterior, self._draws, self._random = data, posterior, draws, random
        self.cells: dict[tuple[str, int], Array] = {}
        self.skipped: set[str] = set()  # the variables with cells that would cost too much
        for number, rowset in enumerate(posterior.rowsets):
            if rowset.block.scene.is_data and not rowset.is_normaliser:
                self._fill(number, names)

    def _fill(self, number: int, names: Collection[str]) -> None:
        rowset, data, shape = self._posterior.rowsets[number], self._data, self._shape
        block, size = rowset.block, self._draws.log_density.size
        numbers = np.arange(data.rows.size) + 1 if data.rows.numbers is None else data.rows.numbers
        sources = np.flatnonzero(np.isin(numbers, rowset.numbers))
        gaps = {}
        for name in names:
            if name in block.formulas and (block.latent or name in data.filled):
                gaps[name] = ~data.known(name)[sources]
            elif name in data.filled and not data.model.variable[name].is_input:
                is_open = block.open.get(name, np.zeros(block.size, bool))[rowset.positions]
                gaps[name] = ~data.known(name)[sources] & ~is_open
        if not (gaps := {name: mask for name, mask in gaps.items() if mask.any()}):
            return
        rows = np.flatnonzero(np.any(list(gaps.values()), axis=0))
        width = len(data.model.variables) + block.entries() * len(block.hidden)
        if np.sum(list(gaps.values())) > _MAX_CELLS or len(rows) * size * width > _MAX_WORK:
            self.skipped.update(gaps)
            return
        values = self._drawn(number, data.taking(sources[rows].repeat(size)), rows, list(gaps))
        for name, mask in gaps.items():
            for row, own in zip(rows, values[name].reshape(len(rows), *shape, 1), strict=True):
                if mask[row]:
                    self.cells[name, int(rowset.numbers[row])] = own

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._draws.log_density.shape

    def _drawn(self, number: int, many: Scene, rows: Array, names: list[str]) -> dict[str, Array]:
        """`many` has each of the row set's `rows` once for every draw."""
        rowset, point = self._posterior.rowsets[number], self._draws.point
        size, positions = self._draws.log_density.size, rowset.positions[rows]
        given = {name: v.reshape(size, *v.shape[2:]) for name, v in point.parameters.items()}
        read = Block(many, names).parameters
        parameters = draw_parameters(many.model, read, size, self._random, given)
        index = np.tile(np.arange(size), len(rows))
        for name in rowset.block.latent:
            is_open = rowset.block.open[name]
            values = point.values[number, name].reshape(size, -1)[
                :, is_open.cumsum()[positions] - 1
            ]
            many = _with_cells(many, name, is_open[positions].repeat(size), values.T.ravel())
        block = Block(replace(many, ranges=rowset.block.scene.ranges))
        if block.hidden:
            logs = merged(Frame(block, per_draw(parameters, index)).factors())
            for name, values in draw_hidden(block.hidden, logs, len(index), self._random).items():
                many = _with_cells(many, name, block.open[name], values)
        sweep = Sweep(many, names, weigh=False)
        return sweep.run((len(index), 1), parameters, index[:, None], self._random, "never").values


def _with_cells(scene: Scene, name: str, where: Array, values: Array) -> Scene:
    empty = MISSING if scene.model.variable[name].is_discrete else np.nan
    column = np.where(where, values, scene.rows.columns.get(name, empty))
    return replace(scene, rows=replace(scene.rows, columns={**scene.rows.columns, name: column}))
