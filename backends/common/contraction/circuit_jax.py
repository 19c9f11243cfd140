"""Running a circuit in one jitted loop. It is data there, so its size does not slow compiling."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppl.arrays import Array, power_of_two_below
from ppl.ir.parts import Floats
from ppl.limits import run_in_threads, run_watched, usable_cores, watched

from ..runtime import ON_ONE_CORE, WIDE_VECTORS, as_one_function, jax_settings, jitted, run_jax
from .circuit import Circuit
from .circuit_turns import Turns, turns_of

_TURN_OVERHEAD = 50  # gates for one row that take as long as one turn of the loop
_GATES_PER_CALL = 2**24  # times rows
_ROWS_PER_CALL = 1280
_SUMS_HELD = 2**22  # entries of the calls' own sums, which are added in a fixed order
# Rows that a CPU runs side by side. With many, a turn is one gate, whose loop over the rows is long
# enough for the compiler to vectorise. With few, which fill a line of the cache, it gathers many.
_MANY_LANES, _FEW_LANES = 80, 8
# On a CPU, sharing a turn between threads costs more than it saves; rows are shared instead.
_OPTIONS: dict[str, Any] = ON_ONE_CORE | WIDE_VECTORS


def _threads() -> int:
    return min(usable_cores(), 8)


@cache
def can_run_single_gates() -> bool:
    """Whether this XLA takes the hints. Without them it would copy all the values for each gate."""
    arguments = np.zeros((1024, _MANY_LANES)), np.zeros((9, 4, 1), "u4"), np.zeros(9, "u4")

    def spare_bytes() -> int:
        program = jax.jit(as_one_function(_run_turns), donate_argnums=0).lower(*arguments)
        return int(program.compile(_OPTIONS).memory_analysis().temp_size_in_bytes)  # type: ignore[union-attr]

    try:
        return run_jax("compiling", spare_bytes) < arguments[0].nbytes
    except (ImportError, jax.errors.JaxRuntimeError):
        return False


def _layout(circuit: Circuit, memory: int) -> tuple[int, Turns, int]:
    """As many rows side by side as are of use and fit the memory, with their turns and slots."""
    row, device = 8 * (circuit.head + 2 * int(circuit.layers[-1])), jax.local_devices()[0]
    if device.platform != "cpu":
        free = (device.memory_stats() or {}).get("bytes_limit", memory)
        lanes = power_of_two_below(min(min(memory, free // 4) // row, 2**14))
    elif (lanes := power_of_two_below(min(_FEW_LANES, memory // (row * _threads())))) == _FEW_LANES:
        turns, slots = turns_of(circuit, 1)
        if 8 * slots * _MANY_LANES * _threads() <= memory // 2 and can_run_single_gates():
            return _MANY_LANES, turns, slots
    lengths = np.diff(circuit.layers)
    width = min(
        (2**power for power in range(2, 13)),
        key=lambda w: np.ceil(lengths / w).sum() * (_TURN_OVERHEAD + w * (1 + lanes) / 2),
    )
    return lanes, *turns_of(circuit, width)


class JittedCircuit:
    """`memory` is the room for rows side by side. Without any, it runs one row at a time."""

    def __init__(self, circuit: Circuit, memory: int) -> None:
        self.circuit = circuit
        self.lanes, turns, self._slots = run_watched("compiling", partial(_layout, circuit, memory))
        gates = turns.operands.size // 4
        # The slots may take half of the memory, and a call's own rows are copied in and out.
        row = 16 * (circuit.inputs + len(circuit.entries) + len(circuit.totals) + 1)
        rows = min(_GATES_PER_CALL // gates, _ROWS_PER_CALL, memory // (2 * row * _threads()))
        self.blocks = max(1, rows // self.lanes)
        with jax_settings():
            self._constants = jax.device_put(circuit.constants)
            self._arrays = jax.device_put((*turns, circuit.floors))
        self._idle: list[Array] = []  # room for the slots: new memory costs more than a run does

    def _run(self, blocks: Array, constants: Array, counts: Array = None) -> tuple[Floats, Floats]:
        with jax_settings():
            try:
                values = self._idle.pop()
            except IndexError:
                values = jax.device_put(np.zeros((self._slots, self.lanes)), may_alias=False)
            values, reported, sums = _evaluate(values, blocks, constants, counts, *self._arrays)
            result = np.asarray(reported), np.asarray(0.0 if sums is None else sums)
        self._idle.append(values)
        return result

    def __call__(self, inputs: Array) -> tuple[Floats, Floats]:
        """The normalised entries and the totals, for one row of inputs."""
        reported = self._run(inputs[None, :, None], self._constants)[0][0, :, 0]
        return reported[: len(self.circuit.entries)], reported[len(self.circuit.entries) :]

    def rows(
        self, inputs: Array, constants: Floats, counts: Floats | None
    ) -> tuple[Floats, Floats]:
        """The same for inputs with a last axis of rows, or with the entries summed by `counts`."""
        count, step = inputs.shape[1], self.blocks * self.lanes
        entries = len(self.circuit.entries) if counts is None else 0
        reported = np.empty((entries + len(self.circuit.totals), -(-count // step) * step))

        def blocks_of(rows: Array, start: int) -> Array:
            part = np.zeros((len(rows), step), rows.dtype)
            part[:, : count - start] = rows[:, start : start + step]
            return part.reshape(-1, self.blocks, self.lanes).transpose(1, 0, 2)

        def fill(start: int) -> Floats:
            weights = None if counts is None else blocks_of(counts[None], start)
            result, sums = self._run(blocks_of(inputs, start), constants, weights)
            by_call = reported.reshape(len(reported), len(tasks), self.blocks, self.lanes)
            by_call[:, start // step] = result.transpose(1, 0, 2)
            return sums

        tasks = [partial(fill, start) for start in range(0, count, step)]
        sums = np.zeros(len(self.circuit.entries) - entries)
        calls = max(_threads(), _SUMS_HELD // (len(sums) + 1))
        for first in watched("exact inference", range(0, len(tasks), calls)):
            sums += sum(run_in_threads("exact inference", tasks[first : first + calls], _threads()))
        joints = reported[:entries, :count] if counts is None else sums
        if self.circuit.free:
            joints = (joints.T * constants[self.circuit.factors]).T
        return joints, reported[entries:, :count]


@partial(jitted, donate_argnums=0, compiler_options=_OPTIONS)
def _evaluate(
    values: Array,
    blocks: Array,
    constants: Array,
    counts: Array | None,
    operands: Array,
    results: Array,
    entries: Array,
    divisors: Array,
    totals: Array,
    floors: Array,
) -> tuple[Array, Array, Array | None]:
    """From [blocks, inputs, lanes] to [blocks, entries and totals, lanes], working in `values`.

    With `counts`, the entries are instead summed over the rows whose totals are above the floors.
    """
    head = len(constants) + blocks.shape[1]

    run_turns = as_one_function(_run_turns) if operands.shape[2] == 1 else _run_turns

    def run_block(state: Array, rows: Array) -> tuple[Array, Array]:
        (values, sums), (block, count) = state, rows
        values = values.at[len(constants) : head].set(block.astype(float))
        values = run_turns(values, operands, results)
        shares = _read(values, entries) / jnp.maximum(_read(values, divisors), 1e-307)
        found = _read(values, totals)
        if counts is None:
            return (values, None), jnp.concatenate([shares, found])
        is_safe = (found > floors[:, None]).all(axis=0)
        return (values, sums + jnp.where(is_safe, shares * count, 0.0)), found

    values = values.at[: len(constants)].set(constants[:, None])
    sums = None if counts is None else jnp.zeros((len(entries), values.shape[1]))
    (values, sums), reported = lax.scan(run_block, (values, sums), (blocks, counts))
    return values, reported, None if sums is None else sums.sum(axis=1)


def _run_turns(values: Array, operands: Array, results: Array) -> Array:
    def at(array: Array, place: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, place.astype(np.uint32), 1)

    @jax.jit  # apart from the writing, which XLA would otherwise do on a copy of all the values
    def gates(values: Array, nodes: Array) -> Array:
        a, c, b, d = (at(values, n[0]) for n in nodes) if nodes.size == 4 else _read(values, nodes)
        return a * b + c * d

    def run_turn(turn: Array, values: Array) -> Array:
        found = gates(values, at(operands, turn)[0])
        return lax.dynamic_update_slice_in_dim(values, found, at(results, turn)[0], 0)

    return lax.fori_loop(0, len(results), run_turn, values)


def _read(values: Array, slots: Array) -> Array:
    return values.at[slots].get(mode="promise_in_bounds")
