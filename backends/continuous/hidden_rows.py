"""What the draws say about the hidden variables and empty cells of each row of the data."""

from collections.abc import Collection, Iterator

import numpy as np

from ppl.ir.operators import Array
from ppl.ir.parts import Floats

from ..protocol import MarginalTables
from .imputation import Imputation
from .laws import QUANTILES
from .posterior import Draws, Posterior
from .scene import Scene
from .sums import beliefs, merged
from .weighted import Weighted, listed

MAX_REPORTED = {"real": 1000, "count": 1000, "discrete": 10_000}  # cells of one variable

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
    """The unknown cells of these variables in the data, named like `theta[3]` for row 3."""

    def __init__(
        self,
        data: Scene,
        posterior: Posterior,
        draws: Draws,
        names: Collection[str],
        random: np.random.Generator,
    ) -> None:
        self._posterior, self._draws = posterior, draws
        self._cells: dict[str, list[tuple[int, int, int]]] = {}  # row number, row set, position
        self._names, too_many = names, set()
        for name in names:
            cells = sorted(self._find(name))
            limit = MAX_REPORTED.get(posterior.model.variable[name].kind, 0)
            if len(cells) > limit:
                too_many.add(name)
            elif cells:
                self._cells[name] = cells
        rest = Imputation(data, posterior, draws, [n for n in names if n not in too_many], random)
        self._drawn = rest.cells  # by variable and row number: [chains, draws, 1]
        for name, cells in self._cells.items():
            for row, number, at in cells:
                if (values := draws.point.values.get((number, name))) is not None:
                    self._drawn[name, row] = values[..., at, None]
        unlisted = [name for name in names if name in too_many or name in rest.skipped]
        note = "{} is unknown in too many rows to list. Fit the model, and predict it."
        self.notes = [note.format(listed(unlisted))] if unlisted else []

    def report(self, weighted: Weighted) -> tuple[MarginalTables, dict[str, Floats]]:
        """Each cell's distribution, and the draws of the numbers."""
        variable, summed = self._posterior.model.variable, self._summed(weighted)
        order = {name: at for at, name in enumerate(self._names)}
        tables, errors, summary, draws = {}, {}, {}, {}
        for name, row in sorted([*summed, *self._drawn], key=lambda c: (order[c[0]], c[1])):
            title, levels = f"{name}[{row}]", len(variable[name].levels)
            if (values := self._drawn.get((name, row))) is None and levels:
                tables[title], errors[title] = summed[name, row]
            elif values is None:
                summary[title] = _count_summary(summed[name, row][0])
            elif levels:
                tables[title], errors[title] = weighted.table(title, values, levels)
            else:
                summary[title] = weighted.summary(title, values)
                draws[title] = weighted.draws(values)
        return MarginalTables(tables, errors, summary), draws

    def _summed(self, weighted: Weighted) -> dict[tuple[str, int], tuple[Floats, Floats]]:
        """Each discrete or count cell's probabilities, and their standard errors."""
        variable = self._posterior.model.variable
        names = [name for name in self._cells if variable[name].kind != "real"]
        if not names:
            return {}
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
        tables = {}
        for name in names:
            for row, number, at in self._cells[name]:
                mean = means[number, name][:, at]
                variance = (squares[number, name][:, at] - mean**2).clip(0)
                tables[name, row] = mean, np.sqrt(variance * (weights**2).sum())
        return tables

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


def _count_summary(table: Floats) -> dict[str, float]:
    values = np.arange(len(table))
    mean = float(table @ values)
    quantiles = {name: float(np.searchsorted(table.cumsum(), p)) for name, p in QUANTILES.items()}
    return {"mean": mean, "sd": float(table @ (values - mean) ** 2) ** 0.5, **quantiles}
