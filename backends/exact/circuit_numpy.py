"""Running a circuit with NumPy, a layer at a time. It needs no compiling."""

from itertools import pairwise

import numpy as np

from ppl.ir.operators import Array
from ppl.ir.parts import Floats

from .circuit import Circuit

_BLOCK = 8192  # gates, whose operands then stay in the cache


class LayeredCircuit:
    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self._blocks = [
            (start, min(start + _BLOCK, end))
            for first, end in pairwise(circuit.layers.tolist())
            for start in range(first, end, _BLOCK)
        ]
        self._operands = [circuit.gates[:, start:end].ravel() for start, end in self._blocks]
        self._idle: list[tuple[Floats, list[tuple[Array, ...]]]] = []  # one for each thread

    def __call__(self, inputs: Array) -> tuple[Floats, Floats]:
        """The normalised entries and the totals, for one row of inputs."""
        circuit = self.circuit
        try:
            values, program = self._idle.pop()
        except IndexError:
            values, program = self._workspace()
        values[len(circuit.constants) :][: circuit.inputs] = inputs
        take, multiply, add = values.take, np.multiply, np.add
        for operands, gathered, left, right, first, second, result in program:
            take(operands, None, gathered, "wrap")
            multiply(left, right, left)
            add(first, second, result)
        entries = take(circuit.entries) / np.maximum(take(circuit.divisors), 1e-307)
        totals = take(circuit.totals)
        self._idle.append((values, program))
        return entries, totals

    def _workspace(self) -> tuple[Floats, list[tuple[Array, ...]]]:
        """The nodes, and every view that a run needs: making a view costs as much as using it."""
        circuit = self.circuit
        values = np.concatenate([circuit.constants, np.zeros(circuit.inputs + circuit.layers[-1])])
        gates = values[len(circuit.constants) + circuit.inputs :]
        scratch = np.zeros(4 * _BLOCK)
        program = []
        for (start, end), operands in zip(self._blocks, self._operands, strict=True):
            n = end - start
            views = scratch[: 4 * n], scratch[: 2 * n], scratch[2 * n : 4 * n]
            program.append((operands, *views, scratch[:n], scratch[n : 2 * n], gates[start:end]))
        return values, program
