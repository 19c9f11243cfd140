"""The log weight that each discrete part of a model gives to a state, on NumPy or JAX arrays.

A weight is NaN where the part is undefined: a `?`, a row that is no distribution, or a result
outside the child's levels.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppl.ir.bodies import (
    Body,
    Cases,
    Certain,
    Choice,
    Key,
    Named,
    NoisyMax,
    Simplex,
    Unknown,
    Vector,
    key_conditions,
)
from ppl.ir.evaluate import Evaluator
from ppl.ir.expressions import Apply, Expr, Number
from ppl.ir.model import ModelIR
from ppl.ir.operators import Array, Namespace
from ppl.ir.parts import (
    ROW_SUM_TOLERANCE,
    CaseFactor,
    Conditional,
    Feature,
    Floats,
    Part,
    Table,
    TableFactor,
)
from ppl.ir.variables import Variable


def log_weight(part: Part, at: Evaluator) -> Array:
    """The log of a part's value in each of the evaluator's states."""
    xp = at.xp
    match part:
        case Table(probabilities=table) | TableFactor(weights=table):
            return xp.log(xp.asarray(table)[tuple(at.state[name] for name in part.scope)])
        case Conditional():
            child = at.model.variable[part.child]
            rows = log_rows(part.body, child, at)
            is_level = xp.asarray(at.state[child.name])[..., None] == xp.arange(len(child.levels))
            return xp.where(is_level, rows, 0.0).sum(axis=-1)
    return at(log_weight_expression(part))


def log_weight_expression(factor: CaseFactor | Feature) -> Expr:
    """A factor's log weight as one expression."""
    if isinstance(factor, Feature):
        return Apply("if", (factor.condition, _known(factor.weight), Number(0.0)))
    tests = [key_condition(factor.variables, key) for key, _ in factor.rows]
    return Apply("log", (first_match(tests, [_known(weight) for _, weight in factor.rows]),))


def first_match(tests: Sequence[Expr], results: Sequence[Expr]) -> Expr:
    """The result of the first test that holds, or else the last; nested only log-deep."""
    if len(results) == 1:
        return results[0]
    half = len(results) // 2
    early = first_match(tests[:half], results[:half])
    late = first_match(tests[half:], results[half:])
    return Apply("if", (Apply("or", tuple(tests[:half])), early, late))


def key_condition(variables: tuple[str, ...], key: Key) -> Expr:
    conditions = key_conditions(variables, key)
    return Apply("and", tuple(conditions)) if conditions else Number(1.0)


def branches_of(body: Choice | Cases) -> list[tuple[Expr, Body]]:
    """The conditions and bodies to try in order. The last one always applies."""
    if isinstance(body, Choice):
        return [*body.branches, (Number(1.0), body.otherwise)]
    return [(key_condition(body.variables, key), row) for key, row in body.rows]


def log_rows(body: Body, child: Variable, at: Evaluator) -> Array:
    """The log probability of each level of a discrete child, on a new last axis."""
    xp, size = at.xp, len(child.levels)
    match body:
        case Choice() | Cases():
            *earlier, (_, last) = branches_of(body)
            rows = log_rows(last, child, at)
            for condition, branch in reversed(earlier):
                holds = at(condition)[..., None]
                rest = xp.where(holds == 0, rows, xp.nan)
                rows = xp.where(holds == 1, log_rows(branch, child, at), rest)
            return rows
        case Certain(outcome):
            position = at.position(outcome, child)[..., None]
            return xp.where(position < 0, xp.nan, xp.log((position == xp.arange(size)) * 1.0))
        case Vector(entries):
            return _rescaled(xp.log(_stack([at(entry) for entry in entries], xp)), xp)
        case Simplex(member):
            return xp.log(at(member))
        case Named():
            return _named_rows(body, child, at)
        case NoisyMax():
            return _noisy_rows(body, child, at)
        case Unknown():
            return xp.full(size, xp.nan)


def tabulate(model: ModelIR, part: Part) -> Floats:
    """A discrete part without parameters in full, with one axis for each variable of its scope.

    The caller checks the size first.
    """
    if isinstance(part, Table):
        return part.probabilities
    if isinstance(part, TableFactor):
        return part.weights
    shape = model.shape(part.scope)
    at = Evaluator(model, dict(zip(part.scope, np.indices(shape, sparse=True), strict=True)))
    with np.errstate(all="ignore"):
        if isinstance(part, Conditional):
            logs = log_rows(part.body, model.variable[part.child], at)
            logs = logs[..., 0, :] if logs.ndim > len(shape) else logs
        else:
            logs = log_weight(part, at)
        weights: Floats = np.exp(np.broadcast_to(logs, shape), dtype=np.float64)
    return weights


def _known(weight: Expr | Unknown) -> Expr:
    return Number(math.nan) if isinstance(weight, Unknown) else weight


def _stack(entries: Sequence[Array], xp: Namespace) -> Array:
    return xp.stack(xp.broadcast_arrays(*entries), axis=-1)


def _rescaled(logs: Array, xp: Namespace) -> Array:
    total = xp.exp(logs).sum(axis=-1, keepdims=True)
    return xp.where(xp.abs(total - 1) <= ROW_SUM_TOLERANCE, logs - xp.log(total), xp.nan)


def _named_rows(body: Named, child: Variable, at: Evaluator) -> Array:
    xp, size = at.xp, len(child.levels)
    match body.family, body.arguments:
        case "uniform", ():
            return xp.full(size, -math.log(size))
        case "softmax", entries:
            logs = _stack([at(entry) for entry in entries], xp)
            logs = logs - logs.max(axis=-1, keepdims=True)
            return logs - xp.log(xp.exp(logs).sum(axis=-1, keepdims=True))
        case "bernoulli", (Apply("logistic", (log_odds,)),):
            # In logs throughout, since 1 - logistic(x) rounds to 0 from x = 37 on.
            signs = 1 - 2 * xp.asarray(child.numbers)
            return -xp.logaddexp(0.0, signs * at(log_odds)[..., None])
        case "bernoulli", (chance,):
            p = at(chance)[..., None]
            logs = xp.log(xp.where(xp.asarray(child.numbers) == 1, p, 1 - p))
            return xp.where((p >= 0) & (p <= 1), logs, xp.nan)
        case "binomial", (trials, chance):
            return _rescaled(_binomial(at(trials)[..., None], at(chance)[..., None], child, xp), xp)
    return xp.full(size, xp.nan)


def _binomial(n: Array, p: Array, child: Variable, xp: Namespace) -> Array:
    if xp is np:
        log_gamma: Array = np.vectorize(lambda x: math.lgamma(x) if x > 0 else math.nan, "d")
    else:
        from jax.scipy.special import gammaln as log_gamma
    k = xp.asarray(child.numbers)
    possible = (k >= 0) & (k <= n) & (k == xp.round(k))
    k = xp.where(possible, k, 0.0)
    ways = log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)
    hits = k * xp.log(xp.where(k > 0, p, 1.0))
    misses = (n - k) * xp.log1p(-xp.where(k < n, p, 0.0))
    logs = xp.where(possible, ways + hits + misses, -xp.inf)
    return xp.where((p >= 0) & (p <= 1) & (n == xp.round(n)), logs, xp.nan)


def _noisy_rows(body: NoisyMax, child: Variable, at: Evaluator) -> Array:
    xp = at.xp
    from_off = slice(None, None, 1 if child.levels[0] == body.off else -1)
    nothing = (xp.arange(len(child.levels)) == 0) * 1.0
    so_far = nothing
    effects = [(cause.condition, cause.effect) for cause in body.causes]
    for condition, effect in [*effects, *([(Number(1.0), body.leak)] if body.leak else [])]:
        holds = at(condition)[..., None]
        acting = xp.exp(log_rows(effect, child, at))[..., from_off]
        new = xp.where(holds == 1, acting, xp.where(holds == 0, nothing, xp.nan))
        # P(max = k) as a sum of products: a difference of cumulative ones loses rare levels.
        so_far = so_far * xp.cumsum(new, axis=-1) + new * _before(so_far, xp)
    return xp.log(so_far[..., from_off])


def _before(rows: Array, xp: Namespace) -> Array:
    """The total of the entries before each one."""
    totals = xp.cumsum(rows[..., :-1], axis=-1)
    return xp.concatenate([xp.zeros_like(rows[..., :1]), totals], axis=-1)
