"""Runs a kernel over the steps, on NumPy or under `jax.lax.scan`, with sequences side by side.

Sequences lie end to end in a few lanes, so that each turn of the loop does a step in every lane.
A term has a last axis that holds the lanes of each turn, or that has length 1 if it never changes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ppl.arrays import Array, Namespace, is_traced, power_of_two_above, power_of_two_below
from ppl.distributions.randomness import KeyedRandom, Random
from ppl.ir.model import Memo
from ppl.ir.parts import Ints
from ppl.ir.sequences import Sequences
from ppl.limits import watched
from ppl.network.evaluation import DRAW
from ppl.network.steps import END, STEP, Arrays

from ..common.runtime import ON_ONE_CORE, WIDE_VECTORS, as_one_function, run_jax
from ..protocol import Options

# From what is carried and one turn's terms, to what is carried on and that turn's results.
Step: TypeAlias = Callable[[Namespace, Arrays, Arrays], tuple[Arrays, Arrays]]
Loop: TypeAlias = Callable[..., tuple[Arrays, Arrays]]  # over turns, to a carry and results
SEED = "\0seed"
EVIDENCE = "\0evidence"  # the log density of a row's cells given those before

_CHUNK_ENTRIES = 2**19  # of the arrays for the turns that are done at once, to stay in the cache
_LANE_ENTRIES = 2**12  # in one turn, past which more lanes are no faster
_WORTH_COMPILING = 8000  # turns on NumPy, which take about as long as importing JAX and compiling
_ENTRIES_IN_A_TURN = 4000  # that cost NumPy as much as a turn's calls do
_FEWEST_TURNS, _MOST_TURNS = 64, 2**15  # in a chunk
_CACHE_LINE = 8  # numbers
FEW_LANES = 16  # past which XLA gives sums to a library, which cannot be fused


class Kernel:
    """Functions of one turn, with what has been compiled of them."""

    entries = 1  # about how many numbers a turn works through in each lane
    width = 1  # and how many it takes in and keeps
    effort = 1.0  # its calls to NumPy, against those of a plain hidden Markov model
    is_random = False
    can_compile = True
    fusible_lanes = 0  # the most for which it is plain arithmetic that XLA can make one function of

    def __init__(self) -> None:
        self._programs: dict[object, Loop] = {}
        self._spent = 0.0

    def compiles_for(self, turns: int, lanes: int, options: Options, draws: bool = False) -> bool:
        """Whether to compile, once the work on NumPy has come to as much as that costs.

        The two draw different random numbers, so there the earlier work does not count.
        """
        work = turns * (self.effort + self.entries * lanes / _ENTRIES_IN_A_TURN)
        self._spent += work
        work = work if draws or self.is_random else self._spent
        is_due = options.jit == "always" or (options.jit == "auto" and work > _WORTH_COMPILING)
        return is_due and self.can_compile

    def run(
        self,
        step: Step,
        carry: Arrays,
        terms: Arrays,
        turns: int,
        constants: Mapping[str, Array] = {},
        reverse: bool = False,
        compiled: bool = False,
    ) -> tuple[Arrays, Arrays]:
        """The last carry, and the results of all turns, laid out as terms are."""
        arguments = carry, terms, dict(constants)
        if any(is_traced(*arrays.values()) for arrays in arguments):
            return _scan(step, turns, reverse, *arguments)
        if not compiled:
            return _loop(step, turns, reverse, *arguments)

        def call(program: Loop) -> tuple[Arrays, Arrays]:
            carried, results = program(*arguments)
            self._programs[key] = program
            return _on_host(carried), _on_host(results)

        def compile_and_call() -> tuple[Arrays, Arrays]:
            import jax

            if key in self._programs:
                return call(self._programs[key])
            loop = partial(_in_place, step, turns, reverse)
            is_plain = SEED not in terms and lanes <= self.fusible_lanes
            if is_plain and jax.default_backend() == "cpu":
                with suppress(ImportError, jax.errors.JaxRuntimeError):  # it is only a hint
                    options = ON_ONE_CORE | WIDE_VECTORS
                    return call(jax.jit(as_one_function(loop), compiler_options=options))
            return call(jax.jit(loop))

        lanes = max((value.shape[-1] for value in carry.values()), default=1)
        key = step.__name__, turns, reverse, lanes
        return run_jax("compiling", compile_and_call)


def _on_host(arrays: Arrays) -> Arrays:
    return {key: np.asarray(value) for key, value in arrays.items()}


def _by_turn(xp: Namespace, terms: Arrays, turns: int) -> tuple[Arrays, Arrays]:
    """The terms that never change, and the others with a first axis of turns."""
    fixed = {key: term for key, term in terms.items() if term.shape[-1] == 1}
    changing = ((key, term) for key, term in terms.items() if key not in fixed)
    return fixed, {
        key: xp.moveaxis(term.reshape(*term.shape[:-1], turns, term.shape[-1] // turns), -2, 0)
        for key, term in changing
    }


def _as_terms(xp: Namespace, stacked: Arrays) -> Arrays:
    return {
        key: xp.moveaxis(value, 0, -2).reshape(*value.shape[1:-1], len(value) * value.shape[-1])
        for key, value in stacked.items()
    }


def _loop(
    step: Step, turns: int, reverse: bool, carry: Arrays, terms: Arrays, constants: Arrays
) -> tuple[Arrays, Arrays]:
    fixed, changing = _by_turn(np, terms, turns)
    fixed, results = fixed | constants, []
    for turn in watched("the pass over the steps", range(turns)[:: -1 if reverse else 1]):
        carry, result = step(np, carry, fixed | {key: v[turn] for key, v in changing.items()})
        results.append(result)
    results = results[::-1] if reverse else results
    return carry, _as_terms(np, {key: np.stack([r[key] for r in results]) for key in results[0]})


def _scan(
    step: Step, turns: int, reverse: bool, carry: Arrays, terms: Arrays, constants: Arrays
) -> tuple[Arrays, Arrays]:
    import jax

    fixed, changing = _by_turn(jax.numpy, terms, turns)

    def turn(carried: Arrays, own: Arrays) -> tuple[Arrays, Arrays]:
        later, results = step(jax.numpy, carried, fixed | constants | own)
        return {key: later[key].astype(value.dtype) for key, value in carried.items()}, results

    carry, stacked = jax.lax.scan(turn, carry, changing, turns, reverse)
    return carry, _as_terms(jax.numpy, stacked)


def _in_place(
    step: Step, turns: int, reverse: bool, carry: Arrays, terms: Arrays, constants: Arrays
) -> tuple[Arrays, Arrays]:
    """As `_scan`, but no array is transposed. Its derivative would take quadratic time."""
    from jax import eval_shape, lax, numpy

    widths = {key: term.shape[-1] // turns for key, term in terms.items() if term.shape[-1] > 1}

    def turn(at: Array, carried: Arrays) -> tuple[Arrays, Arrays]:
        own = {k: lax.dynamic_slice_in_dim(terms[k], at * n, n, -1) for k, n in widths.items()}
        later, found = step(numpy, carried, terms | constants | own)
        return {key: later[key].astype(value.dtype) for key, value in carried.items()}, found

    def work(done: Array, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        at = (turns - 1 - done if reverse else done).astype(np.uint32)  # so no sign is checked
        later, found = turn(at, state[0])
        return later, {
            key: lax.dynamic_update_slice_in_dim(state[1][key], own, at * own.shape[-1], -1)
            for key, own in found.items()
        }

    shapes = eval_shape(turn, np.uint32(0), carry)[1].items()
    blank = {key: lax.empty((*v.shape[:-1], turns * v.shape[-1]), v.dtype) for key, v in shapes}  # type: ignore[no-untyped-call]
    return cast(tuple[Arrays, Arrays], lax.fori_loop(0, turns, work, (carry, blank)))


def repeat(xp: Namespace, count: int, work: Callable[[Any, Any], Any], state: Any) -> Any:
    """A loop within a turn. A long one stays a loop when compiled."""
    if xp is not np and count > 3:
        return import_module("jax.lax").fori_loop(0, count, work, state)
    for at in range(count):
        state = work(at, state)
    return state


def select(xp: Namespace, mask: Array, chosen: Array, other: Array) -> Array:
    """`where` for floats, worked out by whatever reads it. A fused loop stores JAX's `where`."""
    if xp is np:
        return np.where(mask, chosen, other)
    return import_module("jax.lax").select(*xp.broadcast_arrays(mask, chosen, other))


def random_in(xp: Namespace, terms: Arrays) -> Random:
    """The random numbers of one turn."""
    seed = terms[SEED][:, 0]
    return np.random.default_rng(seed) if xp is np else KeyedRandom(seed)


def seeds_for(turns: int, *stream: int) -> Arrays:
    random = np.random.default_rng(stream)
    return {SEED: random.integers(2**32, size=(2, turns), dtype=np.uint32)}


class Chunk(NamedTuple):
    """Some turns. `rows` has the position of the row in each lane of each, or -1."""

    number: int
    turns: int
    rows: Ints | slice
    span: slice | None  # of its rows but for the padding at its end, if they are in one lane

    def put(self, whole: Array, values: Array) -> None:
        """Write results, which have a last axis like `rows`, at the places of their rows."""
        if self.span is not None:
            whole[..., self.span] = values[..., : self.span.stop - self.span.start]
            return
        is_real = np.asarray(self.rows) >= 0
        real = slice(None) if is_real.all() else is_real
        whole[..., np.asarray(self.rows)[real]] = values[..., real]


class Lanes:
    """`count` lanes of rows, each in `copies`. Without a `grid` of rows by turn, there is one.

    `entries` is about how many numbers a row takes in one copy.
    """

    def __init__(self, grid: Ints | None, turns: int, entries: int, copies: int) -> None:
        self.count, self.turns, self.copies = 1 if grid is None else grid.shape[1], turns, copies
        self._grid, self._entries = None if grid is None else grid.ravel(), max(entries, 1) * copies
        self.taken = Memo(2)  # the cells of each chunk, for a pass that is run again and again

    @classmethod
    def side_by_side(cls, grid: Ints, entries: int, copies: int) -> "Lanes":
        return cls(grid, len(grid), entries, copies)

    @classmethod
    def dealt(cls, rows: Sequences, entries: int, copies: int = 1) -> "Lanes":
        """The sequences in as many lanes of nearly equal length as are of use."""
        most = min(rows.size // rows.lengths.max(), _LANE_ENTRIES // (max(entries, 1) * copies))
        if (count := power_of_two_below(most)) == 1:
            return cls(None, rows.size, entries, copies)
        return cls.side_by_side(_deal(rows, count).reshape(-1, count), entries, copies)

    @classmethod
    def apart(cls, size: int, entries: int, copies: int = 1) -> "Lanes":
        """For rows that pass nothing on: as many in each turn as fit."""
        count = min(size, max(_CHUNK_ENTRIES // (max(entries, 1) * copies), 1))
        grid = np.pad(np.arange(size), (0, -size % count), constant_values=-1)
        return cls.side_by_side(grid.reshape(-1, count), entries, copies)

    @property
    def width(self) -> int:
        return self.count * self.copies

    def chunks(self, is_padded: bool, at_once: bool = False) -> Iterator[Chunk]:
        """If `is_padded`, they all have one of a few lengths, so that little is compiled."""
        most = power_of_two_below(_CHUNK_ENTRIES // (self._entries * self.count))
        most = min(most, _MOST_TURNS)
        most = self.turns if at_once else most
        if is_padded and self.turns < most:
            most = min(most, power_of_two_above(max(self.turns, _FEWEST_TURNS)))
        elif is_padded:  # as short as that many chunks can be, in sixteenths
            unit = max(most // 16, 1)
            most = -(-self.turns // (-(-self.turns // most) * unit)) * unit
        # Rows of an array that lie a power of two apart compete for one place in the cache.
        most += -(-_CACHE_LINE // self.width) if is_padded and most >= _FEWEST_TURNS else 0
        for number, start in enumerate(range(0, self.turns, most)):
            stop = min(start + most, self.turns)
            rows: Ints | slice = slice(start * self.count, stop * self.count)
            rows = rows if self._grid is None else self._grid[rows]
            span = rows if isinstance(rows, slice) else None
            if short := is_padded * (start + most - stop):
                own = np.arange(start, stop) if isinstance(rows, slice) else rows
                rows = np.pad(own, (0, short * self.count), constant_values=-1)
            yield Chunk(number, stop - start + short, rows, span)

    def take(self, columns: Arrays, chunk: Chunk, draws: Ints | None = None) -> Arrays:
        """A chunk's part of some columns. `draws` has the draw of the `param`s for each copy."""
        rows = chunk.rows
        taken = {
            key: cells if cells.shape[-1] == 1 and key not in (STEP, END) else cells[..., rows]
            for key, cells in columns.items()
        }
        if STEP in taken and not isinstance(rows, slice):
            taken[STEP], taken[END] = np.where(rows < 0, -1, taken[STEP]), taken[END] | (rows < 0)
        size = chunk.turns * self.count
        if self.copies > 1:
            changing = (key for key, cells in taken.items() if cells.shape[-1] == size)
            taken |= {key: taken[key].repeat(self.copies, axis=-1) for key in changing}
        return taken if draws is None else taken | {DRAW: np.tile(draws, size)}


def _deal(rows: Sequences, count: int) -> Ints:
    """The row in each lane of each turn. The longest sequences go first, back and forth."""
    order = np.argsort(-rows.lengths, kind="stable")
    rounds, seats = np.divmod(np.arange(len(order)), count)
    seats = np.where(rounds % 2, count - 1 - seats, seats)
    lengths = np.zeros((rounds[-1] + 1, count), np.intp)
    lengths[rounds, seats] = rows.lengths[order]
    firsts = np.empty_like(order)
    firsts[order] = (lengths.cumsum(axis=0) - lengths)[rounds, seats] * count + seats
    grid = np.full(lengths.sum(axis=0).max() * count, -1)
    grid[firsts.repeat(rows.lengths) + rows.steps * count] = np.arange(rows.size)
    return grid
