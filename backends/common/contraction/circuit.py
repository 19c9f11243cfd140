"""A plan compiled to arithmetic on single numbers, for evidence that changes again and again.

The circuit runs on NumPy until jitting has paid for itself.
"""

import math
import sys
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import gt
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ppl.arrays import Array
from ppl.forks import can_use_jax
from ppl.ir.parts import Floats, Ints
from ppl.network import Potential

from ...protocol import Cost, Options
from .contraction import Inputs

if TYPE_CHECKING:
    from .circuit_jax import JittedCircuit

# In the units of a plan's work.
_NUMPY_LAYER, _NUMPY_GATE = 700, 2.0
_JITTED_CALL, _JITTED_LAYER, _JITTED_GATE, _JITTED_ROW_GATE = 45_000, 100, 1.2, 0.15
_COMPILING, _IMPORTING_JAX = 6e7, 3e8
_BLOCK = 8192  # gates, whose operands then stay in the cache
_FEW_GATES = 2**13  # in a circuit whose calls to NumPy cost more than its arithmetic
# All the nodes, those that are inputs, and the arguments of each block's calls.
_Workspace: TypeAlias = tuple[Floats, Floats, list[tuple[Array, ...]]]


@dataclass(frozen=True, eq=False)
class Circuit:
    """Nodes are the constants, the free tables, the inputs and then layers of gates a*b + c*d.

    The entries of the tables, which all rows share, and the inputs, one for each level of the
    observed variables, are weights from 0 to 1. Reported are the entries of the outputs, each to
    be multiplied by its factor and divided by its divisor, and the totals.
    """

    constants: Floats
    free: dict[Potential, bool]  # and whether each is used, since a barren one is not
    spans: dict[int, tuple[int, int]]  # of each variable's levels among the inputs
    inputs: int
    head: int  # the number of nodes before the gates
    gates: Ints  # [4, gates]: the nodes a, c, b and d
    layers: Ints  # where each starts among the gates, and where the last ends
    entries: Ints
    factors: Ints  # among the constants and tables
    divisors: Ints
    totals: Ints
    floors: Floats  # below these, the totals may have lost digits to underflow
    log_scale: float


def jit_price(options: Options) -> float:
    """The work that jitting a circuit must save, unless the user has asked for it."""
    if options.jit == "never" or not can_use_jax():
        return math.inf
    return _COMPILING + (0 if "jax" in sys.modules else _IMPORTING_JAX)


def fits_a_circuit(given: Inputs) -> bool:
    """A circuit takes tables only where many rows share them."""
    return not given.tables or (given.rows > 0 and not any(map(given.is_by_row, given.tables)))


class CircuitExecutor:
    """A circuit and its executors. They answer None where the dense plan is faster or safer."""

    def __init__(
        self, circuit: Circuit, dense_work: float, dense_row_work: float, rows_done: float
    ) -> None:
        self.circuit = circuit
        gates, layers = int(circuit.layers[-1]), len(circuit.layers)
        self._dense_work, self._row_saving = dense_work, dense_row_work - _JITTED_ROW_GATE * gates
        self._numpy_work = _NUMPY_LAYER * layers + _NUMPY_GATE * gates
        self._jitted_work = _JITTED_CALL + _JITTED_LAYER * layers + _JITTED_GATE * gates
        self.cost = Cost(min(dense_work, self._numpy_work), 40.0 * gates)
        self._floors = circuit.floors.tolist()
        self._layered: LayeredCircuit | None = None
        self._jitted: dict[bool, JittedCircuit] = {}  # by whether it is for many rows
        self._forgone = rows_done * max(self._row_saving, 0)  # what compiling would have saved

    def covers(self, given: Inputs) -> bool:
        known = self.circuit.spans.keys()
        if not (known >= given.levels.keys() and known >= given.weights.keys()):
            return False
        if not (given.tables or self.circuit.free):
            return True
        return given.tables.keys() == self.circuit.free.keys() and fits_a_circuit(given)

    def _wants_jit(self, saving: float, is_compiled: bool, options: Options) -> bool:
        if options.jit != "auto":
            return options.jit == "always"
        self._forgone += max(saving, 0)
        return saving > 0 and can_use_jax() and (is_compiled or self._forgone > jit_price(options))

    def _jitted_for(self, is_many: bool, options: Options) -> "JittedCircuit":
        if is_many not in self._jitted:
            from .circuit_jax import JittedCircuit

            self._jitted[is_many] = JittedCircuit(self.circuit, options.max_memory * is_many)
        return self._jitted[is_many]

    def one(self, given: Inputs, options: Options) -> tuple[float, Floats] | None:
        run: JittedCircuit | LayeredCircuit
        if self._wants_jit(self.cost.work - self._jitted_work, False in self._jitted, options):
            run = self._jitted_for(False, options)
        elif self._numpy_work < self._dense_work:
            run = self._layered = self._layered or LayeredCircuit(self.circuit)
        else:
            return None
        inputs, log_scale = self._inputs(given)
        joints, array = run(inputs)
        if not all(map(gt, totals := array.tolist(), self._floors)):  # quicker than NumPy on so few
            return None
        return sum(map(math.log, totals)) + log_scale, joints

    def many(
        self, given: Inputs, options: Options, counts: Floats | None
    ) -> tuple[Floats, Floats] | None:
        """A row that may have underflowed has a log total of NaN, and adds nothing to a sum."""
        saving = given.rows * self._row_saving
        if not self._wants_jit(saving, True in self._jitted, options):
            return None
        inputs, log_scale = self._inputs(given)
        constants, table_scale = self._constants(given)
        joints, totals = self._jitted_for(True, options).rows(inputs, constants, counts)
        safe = np.where(totals > self.circuit.floors[:, None], totals, np.nan)
        return np.log(safe).sum(axis=0) + log_scale + table_scale, joints

    def _constants(self, given: Inputs) -> tuple[Floats, float]:
        """With the free tables put in, each scaled to at most 1 so that the floors hold."""
        tables, log_scale = [self.circuit.constants], 0.0
        for part, is_used in self.circuit.free.items():
            logs = replace(part, values=given.tables[part].ravel()).logs()
            top = float(np.nan_to_num(logs.max()))
            tables.append(np.exp(logs - top))
            log_scale += top * is_used
        return np.concatenate(tables), log_scale

    def _inputs(self, given: Inputs) -> tuple[Array, float]:
        spans, log_scale = self.circuit.spans, self.circuit.log_scale + given.log_scale
        inputs: Array
        if given.rows:
            plain = all(each.dtype == bool for many in given.weights.values() for each in many)
            inputs = np.ones((self.circuit.inputs, given.rows), bool if plain else float)
            for variable, level in given.levels.items():
                start, end = spans[variable]
                inputs[start:end] = np.arange(end - start)[:, None] == level
        else:
            inputs = np.zeros(self.circuit.inputs)
            inputs[[spans[variable][0] + level for variable, level in given.levels.items()]] = 1
            for variable in spans.keys() - given.levels.keys():
                inputs[slice(*spans[variable])] = 1
        for variable, many in given.weights.items():
            for weights in many:
                if weights.dtype != bool and (top := weights.max()) > 0:
                    weights, log_scale = weights / top, log_scale + math.log(top)
                view = inputs[slice(*spans[variable])]
                view *= weights[:, None] if weights.ndim < view.ndim else weights
        return inputs, log_scale


class LayeredCircuit:
    """A circuit on NumPy, a block of a layer at a time.

    A small one holds complex nodes, which spares a call in each layer: a gate is the imaginary part
    of (a + ci)(d + bi).
    """

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self._is_complex = circuit, circuit.layers[-1] <= _FEW_GATES
        self._blocks = [
            slice(start, min(start + _BLOCK, end))
            for first, end in pairwise(circuit.layers.tolist())
            for start in range(first, end, _BLOCK)
        ]
        gates = circuit.gates
        self._reported = np.concatenate([circuit.entries, circuit.divisors, circuit.totals])
        if self._is_complex:
            gates = 2 * gates[[0, 1, 3, 2]].reshape(2, 2, -1).transpose(0, 2, 1) + 1
            self._reported = 2 * self._reported + 1
        self._operands = [gates[:, block].ravel() for block in self._blocks]
        self._idle: list[_Workspace] = []  # one for each thread

    def __call__(self, inputs: Array) -> tuple[Floats, Floats]:
        """The normalised entries and the totals, for one row of inputs."""
        try:
            values, own, program = workspace = self._idle.pop()
        except IndexError:
            values, own, program = workspace = self._workspace()
        own[:] = inputs
        take, multiply, add, count = values.take, np.multiply, np.add, len(self.circuit.entries)
        for operands, gathered, left, right, products, to_add in program:
            take(operands, None, gathered, "wrap")
            multiply(left, right, products)
            if to_add:
                add(*to_add)
        found = take(self._reported)
        self._idle.append(workspace)
        return found[:count] / np.maximum(found[count : 2 * count], 1e-307), found[2 * count :]

    def _workspace(self) -> _Workspace:
        """The nodes, and every view that a run needs: making a view costs as much as using it."""
        circuit, scratch, program = self.circuit, np.zeros(4 * _BLOCK), []
        nodes = np.zeros(circuit.head + circuit.layers[-1], complex if self._is_complex else float)
        head, gates = np.split(nodes, [circuit.head])
        head = head.imag if self._is_complex else head
        head[: len(circuit.constants)] = circuit.constants
        for block, operands in zip(self._blocks, self._operands, strict=True):
            gathered, results = scratch[: len(operands)], gates[block]
            left, right = gathered.view(nodes.dtype).reshape(2, -1)
            ending = (results, ()) if self._is_complex else (left, (*left.reshape(2, -1), results))
            program.append((operands, gathered, left, right, *ending))
        return nodes.view(float), head[len(circuit.constants) :], program
