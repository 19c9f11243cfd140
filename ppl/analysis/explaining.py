"""Puts an explanation together."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ppl.analysis import paths, shapley
from ppl.analysis.explanation import Explanation
from ppl.analysis.graph import Graph, Node, names_in
from ppl.analysis.independence import listed
from ppl.analysis.information import information
from ppl.analysis.question import Question, event_text, question_of
from ppl.analysis.restated import Restated, restate
from ppl.analysis.sensitivity import sensitivities
from ppl.backends import (
    Answer,
    MarginalTables,
    Options,
    Probability,
    answer,
    exact_cost,
    is_continuous,
    row_posteriors,
)
from ppl.errors import TooLarge
from ppl.ir.expressions import Expr, InLevels
from ppl.ir.model import ModelIR
from ppl.ir.parts import Floats
from ppl.ir.queries import Event, Query

MAX_FINDINGS = 500
EXACT_UP_TO = 12  # findings, all of whose subsets are tried
EXACT_UP_TO_IF_CONTINUOUS = 6  # where each subset is a query of its own

_FEWEST_ORDERS, _MOST_ORDERS = 32, 1000
_WORK = 2e10  # operations to spend on sampled orders
_PATHS = 2


def explain(
    model: ModelIR, query: Query, costs: Mapping[str, float] | None, options: Options
) -> Explanation:
    question = question_of(model, query)
    if len(question.clues) > MAX_FINDINGS:
        raise TooLarge(f"At most {MAX_FINDINGS} findings can be explained at once.")
    # Asking the query as it stands raises whatever is wrong with it, in the usual words.
    if is_continuous(model):
        return _continuous(model, question, answer(model, query, "auto", options), options)
    event = _event(model, question, answer(model, query, "exact", options))
    return _discrete(model, question, event, costs, options)


def _discrete(
    model: ModelIR,
    question: Question,
    event: Expr,
    costs: Mapping[str, float] | None,
    options: Options,
) -> Explanation:
    whole = restate(model, question)
    core, size = whole.pruned(), len(question.clues)
    level = 1
    if question.variable is not None and isinstance(event, InLevels):
        level = model.variable[question.variable].positions[event.levels[0]]

    def posteriors(known: NDArray[np.bool_]) -> Floats:
        return row_posteriors(core.model, core.rows(known), options, [core.outcome]).probabilities

    posterior = posteriors(np.ones((1, size), bool))[0]
    if size <= EXACT_UP_TO:
        shares = shapley.exact_shares(lambda known: posteriors(known)[:, level], size)
    else:
        affordable = _WORK / (exact_cost(core.model).work * size)
        orders = options.samples or int(np.clip(affordable, _FEWEST_ORDERS, _MOST_ORDERS))
        shares = shapley.sampled_shares(
            lambda known: posteriors(known)[:, level], size, orders, options.seed
        )
    found = _moves(model, question, event, shares, float(posterior[level]))
    notes, bits = [], {}
    try:
        bits = _information(model, question, event, whole, posterior, options)
    except TooLarge:
        notes.append("What to observe next is left out: it would pass the memory limit.")
    worth = None if costs is None else _ranked({n: b / costs.get(n, 1) for n, b in bits.items()})
    ranking = sensitivities(core, posterior, level, options)
    if ranking.left_out:
        names = listed([", ".join(part.scope[-1:]) for part in ranking.left_out[:5]])
        notes.append(f"Tables that cannot be written out are not ranked, such as that of {names}.")
    return replace(
        found,
        next={name: bits[name] for name in worth} if worth else _ranked(bits),
        next_per_cost=worth,
        sensitivity=ranking.entries,
        warnings=notes,
    )


def _continuous(model: ModelIR, question: Question, full: Answer, options: Options) -> Explanation:
    event, keys = _event(model, question, full), list(question.clues)
    answers: dict[tuple[str, ...], Answer] = {}

    def chance(row: NDArray[np.bool_]) -> float:
        known = tuple(key for key, has in zip(keys, row, strict=True) if has)
        if known not in answers:
            asked = question.query._replace(target=Event(event), findings=question.given(known))
            answers[known] = answer(model, asked, "auto", options)
        estimate = answers[known].estimate
        assert isinstance(estimate, Probability)
        return math.exp(estimate.log_probability)

    def values(known: NDArray[np.bool_]) -> Floats:
        return np.array([chance(row) for row in known])

    if len(keys) <= EXACT_UP_TO_IF_CONTINUOUS:
        shares = shapley.exact_shares(values, len(keys))
    else:
        shares = shapley.sampled_shares(values, len(keys), _FEWEST_ORDERS, options.seed)
    # A share is a mean of differences between two answers, so its error is below their sum.
    noise = 2 * max(getattr(each.estimate, "stderr", None) or 0.0 for each in answers.values())
    if noise:
        ordering = np.zeros(len(keys)) if shares.stderr is None else shares.stderr
        shares = shares._replace(stderr=np.hypot(ordering, noise))
    found = _moves(model, question, event, shares, chance(np.ones(len(keys), bool)))
    verdicts = {each.reliable for each in answers.values()}
    note = "What to observe next, and what the answer hinges on, are for discrete models only."
    return replace(
        found,
        exact=found.exact and all(each.exact for each in answers.values()),
        reliable=False if False in verdicts else None if None in verdicts else found.reliable,
        warnings=[note, *dict.fromkeys(w for each in answers.values() for w in each.warnings)],
    )


def _event(model: ModelIR, question: Question, found: Answer) -> Expr:
    if question.event is not None:
        return question.event
    assert question.variable is not None and isinstance(found.estimate, MarginalTables)
    best = found.estimate.probabilities[question.variable].argmax()
    return InLevels(question.variable, (model.variable[question.variable].levels[best],))


def _graph(model: ModelIR, question: Question, event: Expr) -> tuple[Graph, Node]:
    """The graph under the whole condition, and the node that is asked about."""
    names, query = names_in(event), question.query
    findings = question.given(question.clues)
    graph = Graph(model, findings, query.interventions, None if len(names) == 1 else event)
    return graph, names[0] if len(names) == 1 else graph.event


def _moves(
    model: ModelIR, question: Question, event: Expr, found: shapley.Shares, probability: float
) -> Explanation:
    """An explanation with only its first part: why the answer moved."""
    keys, query = list(question.clues), question.query
    tidy = np.where(np.abs(found.shares) > 1e-14 * max(found.prior, probability), found.shares, 0)
    shares = _ranked(dict(zip(keys, tidy.tolist(), strict=True)))
    graph, target = _graph(model, question, event)
    nodes = {key: [n for f in question.clues[key] for n in graph.nodes_for(f)] for key in keys}
    background = Graph(model, question.inputs, query.interventions).fixed
    routes = {key: _routes(graph, nodes[key][0], target, background) for key in shares}
    errors = None if found.stderr is None else dict(zip(keys, found.stderr.tolist(), strict=True))
    held = [f"do({name} = {value})" for name, value in query.interventions]
    held += [finding.text for finding in (*question.inputs, *model.observations[:3])]
    held += ["the model's other observations"] * (len(model.observations) > 3)
    return Explanation(
        query=query.text,
        event=event_text(model, event),
        prior=found.prior,
        probability=probability,
        contributions=shares,
        stderr=errors and {key: errors[key] for key in shares},
        paths={key: [list(map(str, path)) for path in routes[key][0]] for key in shares},
        next={},
        next_per_cost=None,
        sensitivity=[],
        exact=errors is None,
        reliable=True if errors is None else None,
        warnings=[],
        _findings={key: ", ".join(f.text for f in question.clues[key]) for key in shares},
        _routes={key: routes[key][1] for key in shares},
        _background=listed(held) if held else "",
    )


def _routes(
    graph: Graph, source: Node, target: Node, background: set[Node]
) -> tuple[list[paths.Path], list[str]]:
    """The paths by which a finding reaches the target, and the same in words."""
    if source == target:
        return [(source,)], ["directly"]
    known = graph.fixed - {source}
    if target not in known:
        found = paths.shortest_paths(graph, source, target, paths.opened_by(graph, known), _PATHS)
        words: list[str] = []
        for path in found.paths:
            if len(path) <= len(found.paths[0]) + 1:
                words.append(f"{'and ' * bool(words)}along {paths.path_text(graph, path)}")
                words += (f"since {why}" for why in paths.openers(graph, path, known, "known")[:2])
        if words:
            return found.paths, words
    # A finding that the others make redundant still has a share, for the orders where it is early.
    above = graph.ancestors(known)

    def in_some_order(node: Node, meets: bool) -> bool:
        return node in above if meets else node not in background

    for path in paths.shortest_paths(graph, source, target, in_some_order, 1).paths:
        inner = [node for node, meets in paths.junctions(graph, path) if not meets]
        screens = [node for node in (*inner, target) if node in known]
        if target not in background and source not in background:
            return [path], [f"along {paths.path_text(graph, path)}, until {screens[0]} is known"]
    return [], ["no open path"]


def _information(
    model: ModelIR,
    question: Question,
    event: Expr,
    whole: Restated,
    posterior: Floats,
    options: Options,
) -> dict[str, float]:
    graph, target = _graph(model, question, event)
    known = graph.fixed | graph.inputs
    linked = {node for node, _ in paths.distances(graph, target, paths.opened_by(graph, known))}
    unseen = [n for n in model.variable if n in whole.model.variable and n not in known]
    unseen = [name for name in unseen if name != target]
    bits = information(whole, posterior, [name for name in unseen if name in linked], options)
    return {name: bits.get(name, 0.0) for name in unseen}


def _ranked(numbers: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(numbers.items(), key=lambda item: -abs(item[1])))
