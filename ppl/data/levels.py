"""Levels that are read from data rather than declared."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ppl.data.cells import GAP_HINT, bare
from ppl.errors import DataError, PplWarning, nearest_hint
from ppl.ir.bodies import Certain, nested_bodies
from ppl.ir.expressions import InLevels, Level, Member, Outcome, walk
from ppl.ir.matching import number_in
from ppl.ir.model import ModelIR
from ppl.ir.parts import Conditional, part_expressions
from ppl.ir.queries import Event, Expectation, Likelihood, Measured

_LIKELY_GAPS = ("n/a", "#n/a", "<na>", "null", "\\n", ".")


def levels_of(name: str, texts: Sequence[str]) -> dict[str, str]:
    """Each distinct text's level, for a column with none declared, sorted by level.

    Words that differ only in case are one level. Short codes such as AA, Aa and aa stay apart.
    """
    if all(number_in(text) is not None for text in texts):
        # 1 and 1.0 are one level, as when files with and without gaps have been joined.
        known, ordered = set(texts), sorted(texts, key=lambda text: (float(text), text))
        return {text: bare(text) if bare(text) in known else text for text in ordered}
    if mark := next((text for text in texts if text.casefold() in _LIKELY_GAPS), None):
        note = f"In column {name}, {mark!r} was read as a value. {GAP_HINT}"
        warnings.warn(note, PplWarning, stacklevel=2)
    first: dict[str, str] = {}
    alike = {text: first.setdefault(text.casefold(), text) for text in texts}
    if twin := next((text for text in texts if alike[text] != text), None):
        are_words = any(sum(map(str.isalpha, text)) > 2 for text in texts)
        treated = "as one level" if are_words else "as different levels"
        note = f"In column {name}, {alike[twin]!r} and {twin!r} were read {treated}."
        warnings.warn(f"{note} Declare the levels to decide this.", PplWarning, stacklevel=2)
        alike = alike if are_words else {text: text for text in texts}
    return dict(sorted(alike.items(), key=lambda pair: pair[1]))


def with_levels(model: ModelIR, levels: Mapping[str, tuple[str, ...]], source: str) -> ModelIR:
    """The model with these levels, which must include all that its text names."""
    for name, level in _named_levels(model):
        if name in levels and level not in levels[name]:
            raise DataError(
                f"The model names the level {level!r} of {name}, which is not in {source}.",
                hint=f"{nearest_hint(level, levels[name], 'levels')} To add one, declare them all.",
            )
    variables = tuple(replace(v, levels=levels.get(v.name, v.levels)) for v in model.variables)
    parameters = []
    for parameter in model.parameters:
        axes = [replace(a, levels=levels.get(a.variable or "", a.levels)) for a in parameter.axes]
        parameters.append(replace(parameter, axes=tuple(axes)))
    return replace(model, variables=variables, parameters=tuple(parameters))


def _named_levels(model: ModelIR) -> Iterator[tuple[str, str]]:
    roots: list[Outcome] = [root for part in model.parts for root in part_expressions(part)]
    findings = list(model.observations)
    for query in model.queries:
        findings += query.findings
        yield from ((name, str(value)) for name, value in query.interventions)
        if isinstance(query.target, Event):
            roots.append(query.target.condition)
        elif isinstance(query.target, Expectation):
            roots.append(query.target.expression)
    roots += [claim for claim, _ in findings if not isinstance(claim, Likelihood | Measured)]
    for node in walk(roots):
        if isinstance(node, InLevels):
            yield from ((node.variable, level) for level in node.levels)
        elif isinstance(node, Member):
            axes = model.parameter[node.parameter].axes
            for axis, index in zip(axes, node.indexes, strict=False):
                if axis.variable and isinstance(index, Level):
                    yield axis.variable, index.text
    for part in model.distributions:
        if isinstance(part, Conditional):
            for body in nested_bodies(part.body):
                if isinstance(body, Certain) and isinstance(body.outcome, Level):
                    yield part.child, body.outcome.text
