"""Binds sequences to a slice, and sorts its variables by what a pass over the steps must do."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.arrays import Array
from ppl.errors import DataError, ImpossibleEvidence, PplError, QueryError
from ppl.ir.bodies import is_formula
from ppl.ir.graph import parents_first, reachable
from ppl.ir.model import Memo, ModelIR
from ppl.ir.parts import Conditional, Distribution, Flags, Floats, Ints
from ppl.ir.rows import Rows
from ppl.ir.sequences import MAX_STEPS, Sequences, empty_column, first_part, reach_of
from ppl.ir.variables import Moment, base_name
from ppl.passes.binding import is_filled, parameters_read
from ppl.passes.groups import group_cells

T = TypeVar("T")
_ENDLESS = MAX_STEPS**2


class Rule(NamedTuple):
    """A distribution, and the steps at which it applies, counted from 0."""

    part: Distribution
    since: int = 0
    until: int = _ENDLESS

    def applies(self, step: Array) -> Array:
        has_begun = step >= self.since
        return has_begun if self.until == _ENDLESS else has_begun & (step < self.until)


def rules_of(model: ModelIR, name: str) -> list[Rule]:
    """A variable's distribution, and then any `first` one."""
    if (part := model.distribution.get(name)) is None:
        return []
    if model.variable[name].is_static:
        return [Rule(part, 0, 1)]
    reach, first = reach_of(part.parents), first_part(model, name)
    return [Rule(part, reach), *([Rule(first, 0, reach)] if first else [])]


def rule_for(model: ModelIR, child: str) -> Rule:
    """That of the model's distribution of `X`, or of `first X`."""
    return rules_of(model, base_name(child))[isinstance(child, Moment)]


def is_modelled(model: ModelIR, name: str, steps: Ints) -> Flags:
    """The steps at which a variable has a distribution, and is not taken as given."""
    each = [steps < 0, *(rule.applies(steps) for rule in rules_of(model, name))]
    return np.asarray(np.any(each, axis=0))


class StepGraph:
    """The part of a slice that bears on the `seen` and `wanted` variables, and the role of each.

    A variable with gaps is `computed` if it is a formula of what is known, and a `leaf` if nothing
    reads it, so that a gap only drops its term. The rest are `hidden`. Those of them that a later
    step reads are carried along: the variables `after` a step are those `before` the next.
    `peek` is filled, but is to be predicted from the rest of its step. `held` ones are carried even
    if nothing reads them.
    """

    def __init__(
        self,
        model: ModelIR,
        gappy: Collection[str],
        seen: Collection[str],
        wanted: Sequence[str] = (),
        peek: str = "",
        held: Collection[str] = (),
    ) -> None:
        self.model, self.gappy, self.seen, self.wanted = model, gappy, seen, wanted
        self.peek, self._memo = peek, Memo()
        every = {variable.name: rules_of(model, variable.name) for variable in model.declared}
        parents = {
            name: list(dict.fromkeys(p for rule in rules for p in rule.part.parents))
            for name, rules in every.items()
        }
        needed = reachable([*seen, *wanted], lambda name: map(base_name, parents[name]))
        now = {
            n: [p for p in parents[n] if not isinstance(p, Moment)] for n in every if n in needed
        }
        self.rules = {name: every[name] for name in parents_first(now)}
        self.parents = {name: parents[name] for name in self.rules}
        self.depth = dict.fromkeys(held, 1)  # how far back each variable is read
        for lag in (p for own in self.parents.values() for p in own if isinstance(p, Moment)):
            self.depth[lag.variable] = max(lag.offset, self.depth.get(lag.variable, 0))
        self.computed = self._computed()
        unknown = [n for n in self.rules if (n in gappy or n == peek) and n not in self.computed]
        read = {name for own in now.values() for name in own}.union(
            filter(self.is_carried, unknown)
        )
        self.leaves = [name for name in unknown if name not in read]
        self.hidden = [name for name in unknown if name in read]
        self.parameters = parameters_read(r.part for own in self.rules.values() for r in own)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """A filter or a kernel for this graph, built once."""
        return self._memo.get(key, build)

    def is_formula(self, name: str) -> bool:
        """Whether it is a number that leaves nothing to chance."""
        parts = [rule.part for rule in self.rules[name]]
        is_certain = all(isinstance(part, Conditional) and is_formula(part.body) for part in parts)
        return bool(parts) and is_certain and not self.model.variable[name].is_discrete

    def is_carried(self, name: str) -> bool:
        return name in self.gappy and (name in self.depth or self.model.variable[name].is_static)

    @property
    def layout(self) -> Hashable:
        """All that its columns depend on."""
        return tuple(self.rules), frozenset(self.gappy), self.peek, tuple(self.depth.items())

    def lags(self, name: str) -> list[str]:
        return [Moment(name, "prev", back + 1) for back in range(self.depth.get(name, 0))]

    def interface(self, names: Iterable[str]) -> tuple[list[str], list[str]]:
        """What these variables bring into a step, and what takes the place of each after it."""
        before, after = list[str](), list[str]()
        for name in filter(self.is_carried, names):
            lags = [name] if self.model.variable[name].is_static else self.lags(name)
            before += lags
            after += [name, *lags[:-1]]
        return before, after

    @cached_property
    def groups(self) -> list["Group"]:
        """Its variables, in sets that share nothing hidden and so are independent."""
        links: dict[str, set[str]] = {name: set() for name, rules in self.rules.items() if rules}
        for name in links:
            for parent in (p for p in self.parents[name] if self.is_hidden(p)):
                links[name].add(base_name(parent))
                links[base_name(parent)].add(name)
        found, left = [], set(links)
        for start in (name for name in self.hidden if name in left):
            found.append(reachable([start], links.__getitem__))
            left -= found[-1]
        found += [left] if left or not found else []
        members = (tuple(name for name in links if name in names) for names in found)
        return [Group(self, own, tuple(n for n in own if n in self.hidden)) for own in members]

    def is_hidden(self, name: str) -> bool:
        """Whether a variable or a lag is. The lags of `peek` are known if it has no gap."""
        is_lag = isinstance(name, Moment)
        return base_name(name) in self.hidden and (not is_lag or base_name(name) in self.gappy)

    def _computed(self) -> list[str]:
        found = {name for name in self.rules if name in self.gappy and self.is_formula(name)}

        def is_known(name: str) -> bool:
            return name != self.peek and (
                base_name(name) in found or base_name(name) not in self.gappy
            )

        while doubtful := {n for n in found if not all(map(is_known, self.parents[n]))}:
            found -= doubtful
        return [name for name in self.rules if name in found]


class Group(NamedTuple):
    """Variables of a graph that one filter takes together, parents first."""

    graph: StepGraph
    members: tuple[str, ...]
    hidden: tuple[str, ...]

    @property
    def wanted(self) -> list[str]:
        return [name for name in self.graph.wanted if name in self.members]


def step_graph(
    model: ModelIR,
    gappy: Iterable[str],
    seen: Iterable[str],
    wanted: Iterable[str] = (),
    peek: str = "",
    held: Iterable[str] = (),
) -> StepGraph:
    """The graph, kept with the model so that what is compiled for it is too."""
    key = frozenset(gappy), frozenset(seen), tuple(wanted), peek, tuple(held)
    return model.derived("step graphs", Memo).get(key, lambda: StepGraph(model, *key))


@dataclass(frozen=True, eq=False)
class BoundSteps:
    """Sequences as evidence. Where a variable is `cut`, `do` has set its cell."""

    model: ModelIR
    rows: Sequences
    cut: Mapping[str, Flags] = field(default_factory=dict)
    is_data: bool = True
    layouts: Memo = field(default_factory=lambda: Memo(8), kw_only=True)  # of these very rows

    @cached_property
    def filled(self) -> Mapping[str, Flags]:
        """For each variable with any known value, the rows that have one."""
        columns = self.rows.columns
        masks = {
            v.name: is_filled(columns[v.name]) for v in self.model.declared if v.name in columns
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    @cached_property
    def gappy(self) -> frozenset[str]:
        whole = {name for name, mask in self.filled.items() if mask.all()}
        return frozenset(v.name for v in self.model.declared if v.name not in whole)

    def changed(self, rows: Sequences, cut: Mapping[str, Flags] | None = None) -> "BoundSteps":
        return BoundSteps(self.model, rows, self.cut if cut is None else cut, self.is_data)

    def known(self, name: str) -> Flags:
        return self.filled[name] if name in self.filled else np.zeros(self.rows.size, dtype=bool)

    def graph(
        self, wanted: Iterable[str] = (), peek: str = "", held: Iterable[str] = ()
    ) -> StepGraph:
        """The graph for these rows, which must have each cell that nothing else can give."""
        seen = (name for name in self.filled if not self.model.variable[name].is_input)
        graph = step_graph(self.model, self.gappy, seen, wanted, peek, held)
        self.require_given(graph)
        return graph

    def require_given(self, graph: StepGraph) -> None:
        for name in (name for name in graph.rules if name in self.gappy):
            rules, gaps = graph.rules[name], ~self.known(name)
            if rules and (rules[1:] or not rules[0].since):
                continue
            if (gaps := gaps & (self.rows.steps < rules[0].since) if rules else gaps).any():
                raise self._not_given(name, int(gaps.argmax()))

    def with_unread_inputs(self, shown: Collection[str] = ()) -> "BoundSteps":
        """With a stand-in for each empty cell of an input that no step reads, unless it is `shown`.

        So a model that reads only `prev(Dose)` needs no dose at the last step.
        """
        model, rows = self.model, self.rows
        fixed = {*shown, *(variable.per for variable in model.declared)}
        inputs = (v for v in model.declared if v.is_input and not (v.is_static or v.by_group))
        unread = {v.name: ~self.known(v.name) for v in inputs if v.name in self.gappy - fixed}
        if not unread:
            return self
        lengths = rows.lengths.repeat(rows.lengths)
        for rule in (rule for v in model.declared for rule in rules_of(model, v.name)):
            for parent in (p for p in rule.part.parents if base_name(p) in unread):
                readers = rows.steps + reach_of([parent])
                unread[base_name(parent)] &= ~(rule.applies(readers) & (readers < lengths))
        columns = dict(rows.columns)
        for name, cells in unread.items():
            variable = model.variable[name]
            own = columns.get(name, empty_column(variable, rows.size))
            columns[name] = np.where(cells, 0 if variable.is_discrete else 1.0, own)
        return self.changed(rows.with_columns(columns))

    def trimmed(self) -> "BoundSteps":
        """Without the steps after a sequence's last evidence, which bear on nothing before."""
        has_any = np.any([self.rows.steps == 0, *self._evidence()], axis=0)
        if has_any.all():
            return self
        return self.up_to(np.maximum.reduceat((self.rows.steps + 1) * has_any, self.rows.starts))

    def up_to(self, lengths: Ints) -> "BoundSteps":
        """The first so many steps of each sequence."""
        kept = self.rows.steps < lengths.repeat(self.rows.lengths)
        rows = self.rows.choosing(np.arange(len(lengths)), lengths)
        return self.changed(rows, {name: cut[kept] for name, cut in self.cut.items()})

    @property
    def has_evidence(self) -> bool:
        """Whether any cell was seen that says something of another. A static root does not."""
        model = self.model
        is_derived = (model.variable[n].is_static and model.parents(n) for n in self.filled)
        return any(is_derived) or any(mask.any() for mask in self._evidence())

    def impossible(self, evidence: Floats) -> PplError:
        """The error for cells that cannot be, given the log density of each row."""
        row = int((evidence == -np.inf).argmax())
        kind = DataError if self._is_in_data(row) else ImpossibleEvidence
        return kind(f"The evidence{self.place(row)} is impossible after the steps before it.")

    def _is_in_data(self, position: int) -> bool:
        return self.is_data and self.rows.number(position) > 0

    def _evidence(self) -> Iterable[Flags]:
        """The rows in which each variable that changes was seen, and not given or set."""
        for name, mask in self.filled.items():
            if not (self.model.variable[name].is_input or self.model.variable[name].is_static):
                mask = mask & is_modelled(self.model, name, self.rows.steps)
                yield mask & ~self.cut[name] if name in self.cut else mask

    def place(self, position: int) -> str:
        """The words that name a row in a message."""
        if self._is_in_data(position):
            return f" in row {self.rows.number(position)} of the data"
        return f" at step {self.rows.steps[position] + 1}"

    def _not_given(self, name: str, position: int) -> PplError:
        kind = DataError if self._is_in_data(position) else QueryError
        if self.model.variable[name].is_input:
            moment = Moment(name, "start", int(self.rows.steps[position]) + 1)
            step = "" if self.model.variable[name].is_static else f", or {moment} for that step"
            hint = f"Give it as evidence, as in `{name} = ...`{step}." * (kind is QueryError)
            return kind(f"The input {name} has no value{self.place(position)}.", hint=hint)
        return no_first(self.model, name, self.place(position), kind)


def bind_steps(
    model: ModelIR, rows: Rows, cut: Mapping[str, Flags] = {}, is_data: bool = True
) -> BoundSteps:
    """The rows as evidence, with the cells of each input that its group settles."""
    assert isinstance(rows, Sequences)
    columns = dict(rows.columns)
    for v in (v for v in model.declared if v.by_group and v.per in columns):
        if is_filled(groups := columns[v.per or ""]).all():
            own, known = columns.get(v.name), group_cells(model, v.name, groups, strictly=False)
            columns[v.name] = known if own is None else np.where(is_filled(own), own, known)
    return BoundSteps(model, rows.with_columns(columns), cut, is_data)


def no_first(model: ModelIR, name: str, place: str, kind: type[PplError]) -> PplError:
    """The error for a variable that is taken as given at its first steps, and is empty there."""
    variable, part = model.variable[name], model.distribution[name]
    body = {"discrete": "uniform", "real": "normal(0, 10)", "count": "poisson(1)"}[variable.kind]
    is_rule = isinstance(part, Conditional) and is_formula(part.body) and not variable.is_discrete
    line = f"first {name} := 0" if is_rule else f"first {name} ~ {body}"
    return kind(
        f"{name} has no value{place}, where its prev would reach before the start.",
        part.origin,
        f"Add a line such as `{line}` to the model, or give that value.",
    )
