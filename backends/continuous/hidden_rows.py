"""What the draws say about the hidden variables and empty cells of each row of the data."""

from collections.abc import Collection, Iterator

import numpy as np

from ppl.ir.operators import Array
from ppl.ir.parts import Floats

from .posterior import Draws, Posterior
from .sums import beliefs, merged
from .weighted import Weighted

MAX_REPORTED = {"real": 1000, "discrete": 10_000}  # cells of one variable

_MAX_DRAWS = 400  # over which memberships are averaged
_WORK = 2e8


def values_at(draws: Draws, index: int) -> dict[tuple[int, str], Floats]:
    """The values in one draw, counting through the chains in turn."""
    at = np.unravel_index(index, draws.log_density.shape)
    return {key: values[at] for key, values in draws.point.values.items()}


def spread_draws(draws: Draws, count: int) -> Array:
    return np.unique(np.linspace(0, draws.log_density.size - 1, count).astype(int))


def memberships(posterior: Posterior, draws: Draws, index: int) -> dict[tuple[int, str], Floats]:
    """In one draw, the posterior of each row set's hidden variables: [levels, rows]."""
    found = {}
    for number, frame in enumerate(posterior.frames(values_at(draws, index))):
        block = frame.block
        if block.hidden and block.scene.is_data and not posterior.rowsets[number].is_normaliser:
            tables = beliefs(block.hidden, merged(frame.factors()))[1]
            for name, size in block.hidden.items():
                found[number, name] = np.broadcast_to(tables[name,], (size, block.size))
    return found


class HiddenRows:
    """The cells of these variables that bear on the data, named like `theta[3]` for row 3."""

    def __init__(self, posterior: Posterior, draws: Draws, names: Collection[str]) -> None:
        self._posterior, self._draws = posterior, draws
        self._cells: dict[str, list[tuple[int, int, int]]] = {}  # row number, row set, position
        self.notes = []
        for name in names:
            cells = sorted(self._find(name))
            limit = MAX_REPORTED.get(posterior.model.variable[name].kind, 0)
            if len(cells) > limit:
                self.notes.append(
                    f"{name} is unknown in more than {limit:,} rows, which are not listed. "
                    "Fit the model, and predict it."
                )
            elif cells:
                self._cells[name] = cells

    def numbers(self) -> dict[str, Floats]:
        """Each real cell's values: [chains, draws, 1]."""
        values = self._draws.point.values
        return {
            f"{name}[{row}]": values[number, name][..., at, None]
            for name, cells in self._cells.items()
            for row, number, at in cells
            if (number, name) in values
        }

    def tables(self, weighted: Weighted) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Each discrete cell's probabilities, and their standard errors."""
        names = [name for name in self._cells if self._posterior.model.variable[name].is_discrete]
        if not names:
            return {}, {}
        picks = spread_draws(
            self._draws, int(np.clip(_WORK / self._posterior.work, 40, _MAX_DRAWS))
        )
        weights = weighted.step_weights.ravel()[picks]
        weights = weights / weights.sum()
        means: dict[tuple[int, str], Floats] = {}
        squares: dict[tuple[int, str], Floats] = {}
        for index, weight in zip(picks, weights, strict=True):
            for key, table in memberships(self._posterior, self._draws, index).items():
                means[key] = means.get(key, 0.0) + weight * table
                squares[key] = squares.get(key, 0.0) + weight * table**2
        tables, errors = {}, {}
        for name in names:
            for row, number, at in self._cells[name]:
                tables[f"{name}[{row}]"] = mean = means[number, name][:, at]
                variance = (squares[number, name][:, at] - mean**2).clip(0)
                errors[f"{name}[{row}]"] = np.sqrt(variance * (weights**2).sum())
        return tables, errors

    def _find(self, name: str) -> Iterator[tuple[int, int, int]]:
        for number, rowset in enumerate(self._posterior.rowsets):
            block = rowset.block
            if not block.scene.is_data or rowset.is_normaliser:
                continue
            if name in block.hidden or name in block.latent:
                is_open = block.open[name][rowset.positions]
                at = rowset.positions[is_open] if name in block.hidden else np.arange(is_open.sum())
                rows = rowset.numbers[is_open]
                yield from ((int(r), number, int(p)) for r, p in zip(rows, at, strict=True))
