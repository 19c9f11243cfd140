"""The most probable levels of some variables, with the others summed out."""

import math
from collections.abc import Sequence

import numpy as np

from ppl.network import Network

from ..protocol import Options
from .contraction import contraction_for
from .given import Given
from .traceback import Traceback


class Maximum:
    """Planning raises `TooLarge`; `cost` is then known, and `find` does the work."""

    def __init__(
        self, network: Network, given: Given, targets: Sequence[int], options: Options
    ) -> None:
        self.given, self.targets, self.options = given, targets, options
        maximised = {*targets, *given.levels}
        relevant = network.relevant([*maximised, *given.weights])
        # A function of maximised variables has one possible level, so its sum is its maximum.
        for variable in network.order:
            part = network.distribution.get(variable)
            if part and part.form == "outcome" and maximised.issuperset(part.scope[:-1]):
                maximised.add(variable)
        self.maximised = frozenset(maximised & relevant)
        self.contraction = contraction_for(network, given, (), options, traced=self.maximised)
        self.cost = self.contraction.cost

    def find(self) -> tuple[float, dict[int, int]]:
        """The log weight of the best levels of the targets, and those levels if it is finite."""
        best, levels = -math.inf, {}
        watch = self.contraction.watcher(self.options)
        for each in self.contraction.slices(self.given):
            trace = Traceback(self.contraction, each, self.options, self.maximised, watch)
            if trace.log_total > best:
                state = trace.levels(1, self.maximised, lambda logs: np.argmax(logs, axis=0))
                best, levels = trace.log_total, {at: int(state[at][0]) for at in self.targets}
        return best, levels


def possible_state(network: Network) -> dict[int, int] | None:
    """Levels with a positive weight for the variables that the factors depend on, if any exist."""
    log_weight, levels = Maximum(network, Given({}, {}), [*network.relevant(())], Options()).find()
    return levels if log_weight > -math.inf else None
