"""Exact conditioning of linear Gaussian variables, in every state of their discrete parents.

The unknowns are `mean + root @ noise`, for standard normal noise. Keeping this square root, by
Potter's update, stays accurate when a vague prior meets a sharp measurement.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ppl.ir.expressions import Apply, Expr, Let, Value, variables_in
from ppl.ir.operators import Array
from ppl.ir.parts import Conditional

from ..protocol import Unsupported
from .block import Frame
from .densities import POINT, Branch, family_of, is_formula
from .evaluation import State
from .families import ANY, FAMILIES, POSITIVE
from .faults import undefined_argument

# The coefficient of each unknown, and the constant under the name "".
Linear: TypeAlias = dict[str, Array]

_ROUNDING = 1e-12  # of an sd, beside the sizes that were added up to give it


class NotLinear(Exception):
    """An expression is not a linear function of the unknowns."""


class Gaussian:
    """The posterior of `names` given the `observed`, over the states of `scope` and the rows."""

    def __init__(
        self, frame: Frame, names: Sequence[str], observed: Sequence[str], scope: tuple[str, ...]
    ) -> None:
        self._frame, self._scope = frame, scope
        self._index = {name: at for at, name in enumerate(names)}
        states = frame.block.model.shape(scope)
        self.logs: Array = np.zeros((*states, frame.block.size))
        self.mean = np.zeros((*self.logs.shape, len(names)))
        self.root = np.zeros((*states, 1, len(names), len(names)))
        self._sizes = np.zeros(len(names))  # the largest sd that each has had
        seen = set(observed)
        for name in frame.block.needed:
            if name in self._index or name in seen:
                self._include(name)

    def branches(self, name: str) -> list[Branch]:
        at = self._index[name]
        mean, sd = self.mean[..., at], np.linalg.norm(self.root[..., at, :], axis=-1)
        options = [
            Branch("normal", sd > 0, (mean, sd), (ANY, POSITIVE)),
            Branch(POINT, sd == 0, (mean,), (ANY,)),
        ]
        return [branch for branch in options if branch.active.any()]

    def _include(self, name: str) -> None:
        block = self._frame.block
        part = block.model.distribution.get(name)
        try:
            if not isinstance(part, Conditional) or block.model.variable[name].kind != "real":
                raise NotLinear
            linear, sd = self._read(part)
        except NotLinear:
            raise Unsupported(
                f"There is no exact answer, because {name} is not linear and Gaussian.",
                part.origin if part else None,
            ) from None
        mean, loading, size = linear.pop(""), np.zeros(len(self._index)), np.max(sd)
        for parent, slope in linear.items():
            at = self._index[parent]
            mean = mean + slope * self.mean[..., at]
            loading = loading + np.asarray(slope)[..., None] * self.root[..., at, :]
            size += np.abs(slope).max() * self._sizes[at]
        rows = np.broadcast_shapes(self.root.shape[:-2], loading.shape[:-1], np.shape(sd))
        if rows != self.root.shape[:-2]:
            self.root = np.broadcast_to(self.root, rows + self.root.shape[-2:]).copy()
        total = np.sqrt((loading**2).sum(axis=-1) + sd**2)
        if name in self._index:
            at = self._index[name]
            self.mean[..., at], self.root[..., at, :] = mean, loading
            self.root[..., at, at] = sd
            self._sizes[at] = total.max()
        elif ((sd == 0) & (total <= _ROUNDING * size)).any():
            raise Unsupported(f"{name} is given a value, but other evidence settles it already.")
        else:
            self._observe(block.cells[name] - mean, loading, sd, total)

    def _observe(self, error: Array, loading: Array, sd: Array, total: Array) -> None:
        self.logs = self.logs - 0.5 * (error / total) ** 2 - np.log(total * math.sqrt(math.tau))
        gain = (self.root @ loading[..., None])[..., 0]
        self.mean += gain * (error / total**2)[..., None]
        self.root -= (gain / (total * (total + sd))[..., None])[..., None] * loading[..., None, :]

    def _read(self, part: Conditional) -> tuple[Linear, Array]:
        """A variable's mean as a linear function, and its sd."""
        known = [name for name in part.parents if name not in self._index]
        at = _Reader(self._frame.at(known, self._scope), self._index)
        linear: Linear = {"": np.nan}
        sd: Array = np.asarray(0.0)
        for here, leaf in at.leaves(part.body, np.True_):
            family, arguments = family_of(leaf)
            is_noisy = family == "normal"
            if not is_noisy and (family != POINT or not self._allows_point(part)):
                raise NotLinear
            own = at.linear(arguments[0])
            values = (sum(own.values()), *map(at, arguments[1:]))
            ranges = tuple(FAMILIES[family].arguments.values()) if is_noisy else (ANY,)
            if (here & ~(branch := Branch(family, here, values, ranges)).valid).any():
                raise undefined_argument(part.child, [branch], part.origin)
            linear = _chosen(here, own, linear)
            sd = np.where(here, values[1] if is_noisy else 0.0, sd)
        if np.isnan(linear[""]).any():
            raise undefined_argument(part.child, [], part.origin)
        return linear, sd

    def _allows_point(self, part: Conditional) -> bool:
        return part.child in self._index or is_formula(part.body)


class _Reader(State):
    """Evaluates what is known, and raises `NotLinear` on meeting an unknown."""

    def __init__(self, known: State, unknowns: Mapping[str, int]) -> None:
        super().__init__(known.model, known.state)
        self._unknowns = unknowns
        self._linear_lets: dict[str, Linear] = {}

    def __call__(self, expression: Expr) -> Array:
        if isinstance(expression, Value) and expression.variable in self._unknowns:
            raise NotLinear
        return super().__call__(expression)

    def linear(self, expression: Expr) -> Linear:
        if not self._reads_unknown(expression):
            return {"": self(expression)}
        match expression:
            case Value(name):
                return {"": 0.0, name: 1.0}
            case Let(name, inner):
                if name not in self._linear_lets:
                    self._linear_lets[name] = self.linear(inner)
                return self._linear_lets[name]
            case Apply("+", terms):
                return _added([self.linear(term) for term in terms])
            case Apply("-", (left, right)):
                return _added([self.linear(left), _scaled(self.linear(right), -1.0)])
            case Apply("neg", (inner,)):
                return _scaled(self.linear(inner), -1.0)
            case Apply("/", (top, bottom)):
                return _scaled(self.linear(top), 1 / self(bottom))
            case Apply("*", factors):
                *constants, last = sorted(factors, key=self._reads_unknown)
                return _scaled(self.linear(last), math.prod(map(self, constants)))
            case Apply("if", (condition, then, otherwise)):
                holds = self(condition)
                rest = _chosen(holds == 0, self.linear(otherwise), {"": np.nan})
                return _chosen(holds == 1, self.linear(then), rest)
        raise NotLinear

    def _reads_unknown(self, expression: Expr) -> bool:
        return any(name in self._unknowns for name in variables_in(expression))


def _added(terms: Sequence[Linear]) -> Linear:
    total: Linear = {}
    for term in terms:
        for name, value in term.items():
            total[name] = total.get(name, 0.0) + value
    return total


def _scaled(linear: Linear, factor: Array) -> Linear:
    return {name: factor * value for name, value in linear.items()}


def _chosen(mask: Array, then: Linear, otherwise: Linear) -> Linear:
    names = {**then, **otherwise}
    return {name: np.where(mask, then.get(name, 0.0), otherwise.get(name, 0.0)) for name in names}
