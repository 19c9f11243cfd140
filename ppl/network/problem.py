"""A query as a network, weights on single variables, and the variables to report."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, assert_never

import numpy as np

from ppl.errors import QueryError, TooLarge, Unsupported
from ppl.ir.expressions import Apply, Expr, Fold, InLevels, Let, Number, unroll, variables_in
from ppl.ir.logspace import needs_logs
from ppl.ir.model import Memo, ModelIR
from ppl.ir.parts import Floats
from ppl.ir.queries import (
    Claim,
    Event,
    Expectation,
    Finding,
    Joint,
    Likelihood,
    LogZ,
    Marginals,
    MostProbable,
    Query,
    Target,
)
from ppl.network.lowering import build_network, network_of
from ppl.network.network import Network
from ppl.network.terms import NetworkBuilder, flat_terms
from ppl.passes.binding import BoundQuery, Need, bind, needed_names
from ppl.passes.pruning import prune_numbers


class Evidence(NamedTuple):
    """Weights on the levels of one variable, which may be auxiliary.

    `level` is the only level left, if the weights are 1 there and 0 elsewhere. `undefined` marks
    levels where the condition has no value, as with 0/0: they have weight 0, and it is an error
    if they are possible.
    """

    variable: int
    weights: Floats
    text: str
    level: int | None = None
    undefined: Floats | None = None


class Problem(NamedTuple):
    """Interventions and inputs are built into the network, and `observe`s are in the evidence."""

    network: Network
    evidence: tuple[Evidence, ...]
    targets: tuple[int, ...] = ()  # of marginals, a joint or a MAP
    event: tuple[Evidence, ...] = ()  # the event is that all of these hold
    summands: tuple[tuple[int, Floats], ...] = ()  # of an expectation: a value for each level
    fixed: Mapping[int, int] | None = None  # levels, if the network was built for these alone

    def relevant(self) -> set[int]:
        """The variables that bear on the answer."""
        weighed = [each.variable for each in (*self.evidence, *self.event)]
        summed = [variable for variable, _ in self.summands]
        return self.network.relevant([*self.targets, *weighed, *summed])


def problem_of(model: ModelIR, query: Query, chained: bool = False) -> Problem:
    """Bind and lower a query on discrete variables, or raise `Unsupported`."""
    bound = prune_numbers(bind(model, query))
    if bound.need is not Need.DISCRETE:
        raise Unsupported("this needs a discrete model, without params or data", hint="Use auto.")
    return lower(bound, chained)


def lower(bound: BoundQuery, chained: bool = False) -> Problem:
    """Lower a query on a discrete model. Networks are reused between similar queries.

    `chained` is for methods that loops mislead: sums then add none, at the price of larger tables.
    """
    model, target, fixed = bound.model, bound.query.target, None
    evidence, compound = _split_findings(model, bound.findings)
    forced = input_levels(bound)
    try:
        network = _network_with(model, forced, chained)
        problem = _extend(model, network, compound, target, {}, chained)
    except TooLarge:  # the model as a whole needs too large a table, but this query may not
        fixed = {e.variable: e.level for e in evidence if e.level is not None} | forced
        needed = needed_names(bound)
        skipped = {at for name, at in model.position.items() if name not in needed}
        network = build_network(model, forced, skipped, fixed, chained)
        try:
            problem = _extend(model, network, compound, target, fixed, chained)
        except TooLarge as refusal:
            hint = "Observe more of the variables that it reads, or give them fewer levels."
            cause = f"an expression in the query takes too many values: {refusal}"
            raise TooLarge(cause, hint=hint) from None
    targets = _targets(model, target, evidence, forced)
    every = (*evidence, *problem.evidence)
    return Problem(problem.network, every, targets, problem.event, problem.summands, fixed)


def input_levels(bound: BoundQuery) -> dict[int, int]:
    """The level of each input, by position: from `do`, from a finding, or any if it is barren."""
    model, inputs = bound.model, bound.model.inputs
    if not inputs:
        return {}
    levels = observed_levels(bound)
    levels |= {n: model.variable[n].positions[str(value)] for n, value in bound.query.interventions}
    if lacking := [variable for variable in inputs if variable.name not in levels]:
        needed = needed_names(bound)
        for variable in (variable for variable in lacking if variable.name in needed):
            hint = f"Add it after the bar, as in `| {variable.name} = {variable.levels[0]}`."
            raise QueryError(f"{variable.name} is an input, so the query has to give it", hint=hint)
    return {model.position[variable.name]: levels.get(variable.name, 0) for variable in inputs}


def observed_levels(bound: BoundQuery) -> dict[str, int]:
    return {
        claim.variable: bound.model.variable[claim.variable].positions[claim.levels[0]]
        for claim, _ in bound.findings
        if isinstance(claim, InLevels) and len(claim.levels) == 1
    }


def open_problem(
    model: ModelIR, findings: tuple[Finding, ...] = (), target: Target | None = None
) -> Problem:
    """The model under its `observe`s and any findings, for rows or clicks to add to.

    Inputs are left uniform.
    """
    evidence, compound = _split_findings(model, model.observations + findings)
    problem = _extend(model, network_of(model), compound, target or LogZ(), {}, chained=False)
    return problem._replace(evidence=(*evidence, *problem.evidence))


def _split_findings(
    model: ModelIR, findings: Iterable[Finding]
) -> tuple[list[Evidence], tuple[Finding, ...]]:
    """The evidence from findings on a single variable, and the other findings."""
    # By text, whose hash is kept, unlike a claim's.
    plain: dict[str, tuple[Finding, Evidence]] = model.derived("plain evidence", dict)
    evidence, compound = [], []
    for finding in findings:
        if (known := plain.get(finding.text)) and known[0] == finding:
            evidence.append(known[1])
        elif (own := _plain_evidence(model, finding, plain)) is not None:
            evidence.append(own)
        else:
            compound.append(finding)
    return evidence, tuple(compound)


def _evidence(variable: int, values: Floats, text: str) -> Evidence:
    undefined = np.isnan(values)
    weights = np.where(undefined, 0.0, values)
    left = np.flatnonzero(weights)
    level = int(left[0]) if len(left) == 1 and weights[left[0]] == 1 else None
    return Evidence(variable, weights, text, level, undefined * 1.0 if undefined.any() else None)


def _plain_evidence(
    model: ModelIR, finding: Finding, known: dict[str, tuple[Finding, Evidence]]
) -> Evidence | None:
    claim, text = finding
    if isinstance(claim, Likelihood):
        return _evidence(model.position[claim.variable], np.array(claim.weights, float), text)
    if not isinstance(claim, InLevels):
        return None
    variable = model.variable[claim.variable]
    weights = np.zeros(len(variable.levels))
    weights[[variable.positions[level] for level in claim.levels]] = 1
    evidence = _evidence(model.position[claim.variable], weights, text)
    if len(known) < 100_000 and len(weights) < 1000:
        known[text] = finding, evidence
    return evidence


def _network_with(model: ModelIR, forced: Mapping[int, int], chained: bool) -> Network:
    if not forced:
        return network_of(model, chained)
    key = chained, *sorted(forced.items())
    return model.derived("forced networks", Memo).get(
        key, lambda: build_network(model, forced, (), {}, chained)
    )


def _extend(
    model: ModelIR,
    network: Network,
    findings: tuple[Finding, ...],
    target: Target,
    fixed: Mapping[int, int],
    chained: bool,
) -> Problem:
    """The network with auxiliary variables for the expressions in a query."""
    computed = target if isinstance(target, Event | Expectation) else None
    if not findings and computed is None:
        return Problem(network, ())

    def build() -> Problem:
        builder = NetworkBuilder(model, network.sizes, fixed, chained)
        evidence = [each for claim, text in findings for each in _conjuncts(builder, claim, text)]
        event, summands = [], []
        if isinstance(computed, Event):
            event = list(_conjuncts(builder, computed.condition, "the event"))
        elif computed is not None:
            for factor, summand in summands_of(computed.expression, 1.0):
                (variable,), values = builder.named(builder.term(summand))
                summands.append((variable, factor * values))
        larger = network
        if builder.potentials:
            potentials = (*network.potentials, *builder.potentials)
            larger = Network(tuple(builder.sizes), network.names, potentials)
        return Problem(larger, tuple(evidence), (), tuple(event), tuple(summands))

    with np.errstate(all="ignore"):
        return build() if fixed else network.derived((findings, computed), build)


def _conjuncts(builder: NetworkBuilder, claim: Claim, text: str) -> Iterator[Evidence]:
    if not isinstance(claim, Expr):
        raise QueryError(f"{text} needs a real or count variable")
    if isinstance(claim, Apply) and claim.operator == "and":
        for operand in claim.operands:
            yield from _conjuncts(builder, operand, text)
    else:
        (variable,), values = builder.named(builder.term(claim))
        yield _evidence(variable, values, text)


def summands_of(expression: Expr, factor: float) -> Iterator[tuple[float, Expr]]:
    """An expression as a weighted sum, since the expectation of a sum needs no joint table."""
    match expression:
        case Fold("+"):
            yield from summands_of(unroll(expression), factor)
        case Let(name, Fold("+") as fold):
            yield from summands_of(Let(name, unroll(fold)), factor)
        case Apply("+" | "-") if len(variables_in(expression)) == 1:
            yield factor, expression  # averaged apart, the terms of T - 1.7e12 would lose digits
        case Apply("+", operands):
            for operand in operands:
                yield from summands_of(operand, factor)
        case Apply("-", (left, right)) if not needs_logs(expression):
            yield from summands_of(left, factor)
            yield from summands_of(right, -factor)
        case Apply("*", (Number(number), rest) | (rest, Number(number))):
            yield from summands_of(rest, factor * number)
        case Apply("/", (rest, Number(number))) if number:
            yield from summands_of(rest, factor / number)
        case Let(_, Apply("+") as total):
            yield from ((factor, term) for term in flat_terms(total))
        case _:
            yield factor, expression


def _targets(
    model: ModelIR, target: Target, evidence: Iterable[Evidence], forced: Mapping[int, int]
) -> tuple[int, ...]:
    match target:
        case Event() | Expectation() | LogZ():
            return ()
        case Marginals(names) | Joint(names) | MostProbable(names):
            if names is not None:
                return tuple(model.position[name] for name in names)
        case _:
            assert_never(target)
    every = model.derived("positions", lambda: tuple(range(len(model.variables))))
    if isinstance(target, MostProbable):
        seen = {each.variable for each in evidence if each.level is not None}
        return tuple(at for at in every if at not in seen and at not in forced)
    return every
