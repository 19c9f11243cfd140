"""From a model and a query to a scene."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ppl.analysis.graph import Graph, Node, Tie, conjuncts, names_in
from ppl.analysis.neighbourhood import neighbourhood, partners
from ppl.api.asking import Setting
from ppl.api.results import Result
from ppl.display.answers import method_of, number_of, verdict
from ppl.display.pictures import beliefs
from ppl.display.pictures.scene import Card, Link, Role, Scene
from ppl.errors import PplError
from ppl.ir.model import ModelIR
from ppl.ir.parts import Part
from ppl.ir.queries import (
    Event,
    Expectation,
    LogZ,
    Marginals,
    Measured,
    MostProbable,
    Query,
)

MAX_NODES = 500

# A model is shown whole up to these sizes, and a larger one by a neighbourhood.
_WHOLE_WITH_BARS, _WHOLE, _NEIGHBOURHOOD = 40, 80, 24
_LIVE_ROWS = 16
_NO_QUERY = Query(Marginals())


class View:
    """The nodes that a picture shows. The same view can be drawn under other findings."""

    def __init__(
        self, setting: Setting, query: Query | None, around: Sequence[str], most: int | None
    ) -> None:
        self.setting, self.model = setting, setting.model
        self.results: list[Result[Any]] = []  # those behind the latest scene
        self._total = len(self.model.variables) + len(self.model.parameters)
        fits = self._total <= (_WHOLE if query is None else _WHOLE_WITH_BARS)
        most = most or (self._total if fits and not around else _NEIGHBOURHOOD)
        query = query or _NO_QUERY
        self.targets = _targets(self.model, query)
        # Arrows that `do` cuts are still drawn, so they are still in this graph.
        self.graph = graph = Graph(self.model, query.findings)
        known = [node for finding in query.findings for node in graph.nodes_for(finding)]
        known += [name for name, _ in query.interventions]
        shown = neighbourhood(graph, [*around, *self.targets], known, most)
        self.names = [node for node in graph.parents if isinstance(node, str) and node in shown]
        self.ties = [node for node in graph.parents if isinstance(node, Tie) and node in shown]

    def scene(self, query: Query | None, backend: str = "auto", is_live: bool = False) -> Scene:
        asked = query or _NO_QUERY
        ties, links = self._links({name for name, _ in asked.interventions})
        roles = self._roles(asked)
        cards = [self._card(name, roles.get(name, "")) for name in self.names]
        title = self.model.name
        notes: list[str] = []
        if query is not None:
            cards = self._with_beliefs(cards, query, backend, is_live)
            title = self._title(query, backend) + ", given the data" * bool(self.setting.source)
            approximate = (result._record() for result in self.results if not result.exact)
            notes += dict.fromkeys(f"{method_of(each)}: {verdict(each)}." for each in approximate)
            if not self.setting.source and (missing := self._missing_inputs(query)):
                notes.append(f"Give {', '.join(missing)} to see what lies below.")
        if len(self.names) < self._total:
            notes.append(f"Showing {len(self.names):,} of {self._total:,} nodes.")
        cards += [Card(t.text, "factor" if t.kind == "factor" else "finding") for t in ties]
        return Scene(tuple(cards), tuple(links), title, tuple(notes), is_live)

    def subjects(self) -> list[tuple[Node, list[Part]]]:
        """For each card, its node and the parts of the model that belong to it."""
        nodes: list[Node] = [*self.names, *self._links(set())[0]]
        parts: dict[Node, list[Part]] = {node: [] for node in nodes}
        for name in self.names:
            parts[name] += (
                [self.model.distribution[name]] if name in self.model.distribution else []
            )
        for tie in self.ties:
            for node in [tie] if tie in parts else self.graph.parents[tie]:
                parts[node] += [self.model.factors[tie.number]] if tie.kind == "factor" else []
        return list(parts.items())

    def _links(self, cut: set[str]) -> tuple[list[Tie], list[Link]]:
        """The ties that get cards, and all links. A factor on two variables is just a line."""
        at = {name: position for position, name in enumerate(self.names)}
        links = [
            Link(at[parent], at[name], "cut" if name in cut else "arrow")
            for name in self.names
            for parent in self.graph.parents[name]
            if isinstance(parent, str) and parent in at
        ]
        ties: list[Tie] = []
        for tie in self.ties:
            ends = sorted(at[str(name)] for name in self.graph.parents[tie])
            if len(ends) == 2 and tie.kind == "factor":
                links.append(Link(ends[0], ends[1], "line"))
            elif len(ends) > 1:
                links += [Link(end, len(at) + len(ties), "line") for end in ends]
                ties.append(tie)
        return ties, list(dict.fromkeys(links))

    def _roles(self, query: Query) -> dict[str, Role]:
        graph, source = Graph(self.model, query.findings), self.setting.source
        roles: dict[str, Role] = dict.fromkeys(source.columns if source else (), "data")
        roles |= dict.fromkeys(self.targets, "target")
        for node in graph.fixed:
            if isinstance(node, Tie) and node.kind == "finding" and len(graph.parents[node]) == 1:
                roles[str(graph.parents[node][0])] = "evidence"
        roles |= {node: "observed" for node in graph.fixed if isinstance(node, str)}
        roles |= {str(name): "input" for name in graph.inputs}
        return roles | {name: "do" for name, _ in query.interventions}

    def _card(self, name: str, role: Role) -> Card:
        hidden = len(set(partners(self.graph, name)).difference(self.names))
        captions = (f"+{hidden:,} not shown",) * (hidden > 0)
        card = Card(name, role=role, is_target=name in self.targets, captions=captions)
        return replace(card, kind="param") if name in self.model.parameter else card

    def _with_beliefs(
        self, cards: list[Card], query: Query, backend: str, is_live: bool
    ) -> list[Card]:
        model, inputs = self.model, self.graph.inputs
        claims = (c for f in (*model.observations, *query.findings) for c in conjuncts(f.claim))
        values = {claim.variable: claim.value for claim in claims if isinstance(claim, Measured)}
        values |= {name: v for name, v in query.interventions if not isinstance(v, str)}
        # Nothing can be said of what lies below an input that the query does not give.
        silent = self.graph.descendants(self._missing_inputs(query))
        names = [name for name in self.names if name not in silent or name in self.targets]
        now = before = beliefs.NOTHING
        self.results = []
        if asked := [name for name in names if name not in values]:
            now, result = beliefs.ask_about(self.setting, query, asked, backend)
            self.results.append(result)
        settings = tuple(f for f in query.findings if inputs.issuperset(names_in(f.claim)))
        if settings != query.findings or query.interventions or self.setting.source or is_live:
            before = self._prior(Query(query.target, settings), names, backend)
        rows = _LIVE_ROWS if is_live else beliefs.MAX_ROWS
        levels = {variable.name: variable.levels for variable in model.variables}
        return [
            beliefs.with_beliefs(c, levels.get(c.name, ()), now, before, values.get(c.name), rows)
            for c in cards
        ]

    def _missing_inputs(self, query: Query) -> list[str]:
        missing = self.graph.inputs - Graph(self.model, query.findings).fixed
        return [name for name in self.model.variable if name in missing]

    def _prior(self, query: Query, names: list[str], backend: str) -> beliefs.Beliefs:
        """Nothing, if there is no prior to show, as with `?` or a flat one."""
        modelled = [name for name in names if name not in self.graph.inputs]
        method = "auto" if self.setting.source else backend
        with suppress(PplError):
            found, result = beliefs.ask_about(
                self.setting._replace(source=None), query, modelled, method
            )
            # A heavy tail fails the check on its mean, but independent draws still show its shape.
            if result.reliable is not False or result.backend == "forward":
                return found
        return beliefs.NOTHING

    def _title(self, query: Query, backend: str) -> str:
        """The query, with its answer if the bars do not give it."""
        if not isinstance(query.target, Event | Expectation | LogZ | MostProbable):
            return query.text
        self.results.append(self.setting.ask(query, backend))
        record = self.results[-1]._record()
        if "assignment" not in record:
            return f"{query.text} = {number_of(record)}"
        return f"{query.text}: " + ", ".join(map(" = ".join, record["assignment"].items()))


def _targets(model: ModelIR, query: Query) -> tuple[str, ...]:
    match query.target:
        case Event(expression) | Expectation(expression):
            return names_in(expression)
        case LogZ():
            return ()
        case listed:
            whole = {*model.variable, *model.parameter}
            return tuple(n if n in whole else n.partition("[")[0] for n in listed.names or ())
