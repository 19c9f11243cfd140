"""Sums for evidence that changes from call to call, on whichever executor has paid for itself.

A first call runs the dense plan, which needs no compiling. A better order, a circuit and a jitted
circuit each follow when their price is at most a few times the work already done, or in hand.
Work is counted, never timed.
"""

import math
from itertools import pairwise

import numpy as np

from ppl.arrays import power_of_two_above
from ppl.errors import TooLarge
from ppl.ir.parts import Floats, Ints
from ppl.limits import out_of_time, watched
from ppl.network import Network

from ...protocol import Cost, Options
from .algebras import LostRange
from .circuit import CircuitExecutor, fits_a_circuit, jit_price
from .circuit_builder import build_circuit
from .contraction import Contraction, Inputs, contraction_for
from .order import Scope
from .plan import size_of

# In units of work, of which a core does about 300 million a second.
_PLANNING_STEP = 15_000
_BUILDING_STEP, _BUILDING_PRODUCT = 30_000, 10

_FORESIGHT = 6  # calls expected to follow, for each one that came after the first
# Measured on a fit: the plan does a row's work five times as fast as a lone query's, and the jitted
# circuit saves most of that time.
_PATIENCE_WITH_TABLES = 6
_MOST_PRODUCTS = 4e7  # in a plan that is made into a circuit
_BYTES_PER_PRODUCT = 100  # while it is, if nothing folds
_MANY_REPEATS = 64  # that an order is searched for, once a plan is in steady use
_BLOCK_ENTRIES = 2**21  # of all the tensors of a block of rows


def executor_for(network: Network, outputs: tuple[Scope, ...], options: Options) -> "Executor":
    key = "sums", outputs, options.max_memory
    return network.derived(key, lambda: Executor(network, outputs))


def _rows_per_block(contraction: Contraction, options: Options) -> int:
    """Enough rows to spread the cost of starting each step, and few enough to fit."""
    peak = contraction.plan.peak + len(contraction.leaves) + 1
    return int(max(1, min(max(_BLOCK_ENTRIES // peak, 128), options.max_memory // (16 * peak))))


class Executor:
    """The total weight and the joint of each output, flattened one after another."""

    def __init__(self, network: Network, outputs: tuple[Scope, ...]) -> None:
        self.network = network
        self.outputs = outputs
        self.ends = np.cumsum([0, *(size_of(scope, network.sizes) for scope in outputs)]).tolist()
        self.spans = {  # of the outputs that are one of the model's variables
            network.names[scope[0]]: slice(start, end)
            for scope, start, end in zip(outputs, self.ends, self.ends[1:], strict=False)
            if len(scope) == 1 and scope[0] < len(network.names)
        }
        self._observed: frozenset[int] = frozenset()  # replaced whole, since threads share it
        self._compiled: CircuitExecutor | None = None
        self._spent = 0.0  # on dense runs since the last circuit, or newly observed variable
        self._price = 0.0  # of the next circuit
        self._last: Contraction | None = None

    def cost(self, given: Inputs, options: Options) -> Cost:
        """Plan for one query, or raise `TooLarge`."""
        if self._compiled and self._compiled.covers(given):
            return self._compiled.cost
        return self._contraction(given, options).cost

    def one(self, given: Inputs, options: Options) -> tuple[float, Floats]:
        compiled = self._circuit_for(given, options)
        if compiled and (answer := compiled.one(given, options)):
            return answer
        log_total, joints = self._dense(given, options)
        return float(log_total[0]), joints[:, 0]

    def many(
        self, given: Inputs, options: Options, counts: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """For rows of evidence, which are the last axis of both results.

        With a count for each row, the joints are instead summed over the possible rows.
        """
        compiled = self._circuit_for(given, options)
        if not (compiled and (answer := compiled.many(given, options, counts))):
            return self._dense(given, options, counts)
        log_totals, joints = answer
        if len(doubtful := np.flatnonzero(np.isnan(log_totals))):
            part = given.at(doubtful)
            if counts is None:
                log_totals[doubtful], joints[:, doubtful] = self._dense(part, options)
            else:
                log_totals[doubtful], sums = self._dense(part, options, counts[doubtful])
                joints += sums
        return log_totals, joints

    def _contraction(self, given: Inputs, options: Options) -> Contraction:
        if given.rows <= _MANY_REPEATS:
            first = contraction_for(self.network, given, self.outputs, options)
            if not _is_worth_replanning(first):
                return first
        return contraction_for(self.network, given, self.outputs, options, repeats=_MANY_REPEATS)

    def _dense(
        self, given: Inputs, options: Options, counts: Floats | None = None
    ) -> tuple[Floats, Floats]:
        contraction = self._contraction(given, options)
        count, step = given.rows or 1, _rows_per_block(contraction, options)
        log_totals = np.empty(count)
        flat = np.zeros((self.ends[-1], count) if counts is None else self.ends[-1])
        for start in watched("exact inference", range(0, count, step)):
            block, rows = slice(start, start + step), min(step, count - start)
            part = padded = given.at(block) if given.rows else given
            if given.rows and options.jit == "always":  # XLA compiles for each width
                width = min(step, power_of_two_above(count))
                padded = part.at(np.arange(width).clip(max=rows - 1))
            logs, joints = contraction.solve(padded, options)
            log_totals[block] = logs[:rows]
            shares = None if counts is None else counts[block] * (logs[:rows] > -np.inf)
            for scope, span, joint in zip(self.outputs, pairwise(self.ends), joints, strict=True):
                table, joint = flat[slice(*span)], joint.reshape(-1, joint.shape[-1])[:, :rows]
                cells = self._cells(scope, part)
                if shares is None and cells is None:
                    table[:, block] = joint
                elif shares is None:
                    table[cells, start + np.arange(rows)] = joint
                elif cells is None:
                    table += np.broadcast_to(joint, (len(joint), rows)) @ shares
                else:
                    cells = np.broadcast_to(cells, (len(cells), rows)).ravel()
                    table += np.bincount(cells, (joint * shares).ravel(), len(table))
        return log_totals, flat

    def _cells(self, scope: Scope, given: Inputs) -> Ints | None:
        """Where in its output each entry of a joint goes, by row, if it lacks the given axes."""
        if given.levels.keys().isdisjoint(scope):
            return None
        cells = np.zeros((1, 1), np.intp)
        for at in scope:
            size = self.network.sizes[at]
            cells = cells[:, None] * size + given.levels.get(at, np.arange(size)[:, None])
            cells = cells.reshape(-1, cells.shape[-1])
        return cells

    def _circuit_for(self, given: Inputs, options: Options) -> CircuitExecutor | None:
        """One that covers these inputs. It is built once the work counted here has paid for it."""
        if (compiled := self._compiled) and compiled.covers(given):
            return compiled
        contraction = self._contraction(given, options)
        plan = contraction.plan
        before = self._observed
        self._observed = observed = before.union(given.levels, given.weights)
        work = contraction.cost.work
        if contraction is not self._last:
            work += _PLANNING_STEP * len(plan.steps)
            self._price = max(self._price, _price_of(contraction))
        # While new variables keep turning up, a circuit would be outgrown before it had paid.
        is_new, self._last = self._last is None or len(observed) > len(before), contraction
        self._spent = 0 if is_new else self._spent + (0 if given.rows else _FORESIGHT * work)
        self._spent += plan.work * given.rows
        if not (fits_a_circuit(given) and self._affords(given, options)) or out_of_time():
            return None
        weights = {at: (np.ones(self.network.sizes[at], bool),) for at in observed}
        blank = Inputs({}, weights, tables=given.tables)
        try:
            general = contraction_for(
                self.network, blank, self.outputs, options, repeats=_MANY_REPEATS
            )
            self._price, memory = _price_of(general), _BYTES_PER_PRODUCT * general.plan.products
            if self._price == math.inf or memory > options.max_memory:
                raise TooLarge("for a circuit")
            if not self._affords(given, options):
                return None
            circuit = build_circuit(general, blank)
        except (TooLarge, LostRange):
            self._price = math.inf
            return None
        rows_done = self._spent / max(plan.work, 1) - given.rows if given.rows else 0
        self._compiled = compiled = CircuitExecutor(circuit, work, plan.work, rows_done)
        self._spent = 0.0
        return compiled

    def _affords(self, given: Inputs, options: Options) -> bool:
        if options.jit == "always":
            return self._price < math.inf
        # For rows, a circuit is of use only once it is jitted.
        price = self._price + (jit_price(options) if given.rows else 0)
        return self._spent >= price * (_PATIENCE_WITH_TABLES if given.tables else 1)


def _is_worth_replanning(contraction: Contraction) -> bool:
    plan, runs = contraction.plan, contraction.runs
    return runs >= _MANY_REPEATS / 2 and runs * plan.work > 8 * _PLANNING_STEP * len(plan.steps)


def _price_of(contraction: Contraction) -> float:
    if contraction.sliced or (products := contraction.plan.products) > _MOST_PRODUCTS:
        return math.inf
    return _BUILDING_STEP * len(contraction.plan.steps) + _BUILDING_PRODUCT * products
