"""The most probable levels of some variables, with the others summed out."""

import math
from collections.abc import Sequence

import numpy as np

from ppl.errors import TooLarge
from ppl.network import Network

from ..protocol import Cost, Options
from .bounded import BoundedSearch
from .contraction import contraction_for
from .given import Given
from .traceback import Traceback

_SEARCH_BUDGET = 1e9  # some seconds


class Maximum:
    """Planning raises `TooLarge`; `cost` is then known, and `find` does the work."""

    def __init__(
        self, network: Network, given: Given, targets: Sequence[int], options: Options
    ) -> None:
        self.given, self.targets, self.options = given, targets, options
        self._is_from_joint = False
        maximised = {*targets, *given.levels}
        relevant = network.relevant([*maximised, *given.weights])
        # A function of maximised variables has one possible level, so its sum is its maximum.
        for variable in network.order:
            part = network.distribution.get(variable)
            if part and part.form == "outcome" and maximised.issuperset(part.scope[:-1]):
                maximised.add(variable)
        self.maximised = frozenset(maximised & relevant)
        self._searched: tuple[float, dict[int, int]] | None = None
        try:
            self.contraction = contraction_for(network, given, (), options, traced=self.maximised)
            self.cost = self.contraction.cost
        except TooLarge:
            if not (self._search(network, relevant) or self._plan_joint(network)):
                raise
        else:
            if self.cost.work > _SEARCH_BUDGET:
                self._search(network, relevant)

    def _search(self, network: Network, relevant: set[int]) -> bool:
        """Only searching shows whether a search is short, so planning has to try it."""
        if relevant <= self.maximised:
            return False
        problem = network, self.given, self.targets, self.maximised, self.options
        try:
            self._searched = BoundedSearch(*problem, _SEARCH_BUDGET).find()
        except TooLarge:
            return False
        self.cost = Cost(0, 0)
        return True

    def _plan_joint(self, network: Network) -> bool:
        """A traceback cannot condition on the summed variables, but the targets' joint can."""
        outputs = (tuple(self.targets),)
        try:
            self.contraction = contraction_for(network, self.given, outputs, self.options)
        except TooLarge:
            return False
        self.cost, self._is_from_joint = self.contraction.cost, True
        return True

    def find(self, options: Options) -> tuple[float, dict[int, int]]:
        """The log weight of the best levels of the targets, and those levels if it is finite."""
        if self._searched:
            return self._searched
        if self._is_from_joint:
            return self._best_in_joint(options)
        best, levels = -math.inf, {}
        watch = self.contraction.watcher(options)
        for each in self.contraction.slices(self.given):
            trace = Traceback(self.contraction, each, options, self.maximised, watch)
            if trace.log_total > best:
                state = trace.levels(1, self.maximised, lambda logs: np.argmax(logs, axis=0))
                best, levels = trace.log_total, {at: int(state[at][0]) for at in self.targets}
            del trace  # before the next slice makes its own tensors
        return best, levels

    def _best_in_joint(self, options: Options) -> tuple[float, dict[int, int]]:
        [log_total], [joint] = self.contraction.solve(self.given, options)
        if log_total == -math.inf:
            return -math.inf, {}
        best = map(int, np.unravel_index(joint.argmax(), joint.shape))
        levels = {**self.given.levels, **dict(zip(self.contraction.outputs[0], best, strict=False))}
        return float(log_total + np.log(joint.max())), {at: levels[at] for at in self.targets}


def possible_state(network: Network) -> dict[int, int] | None:
    """Levels with a positive weight for the variables that the factors depend on, if any exist."""
    maximum = Maximum(network, Given({}, {}), [*network.relevant(())], Options())
    log_weight, levels = maximum.find(Options())
    return levels if log_weight > -math.inf else None
