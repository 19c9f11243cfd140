"""Fitting models with real or count variables, learned formulas or `param`s."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.backends import Options, Unsupported
from ppl.data import concatenate
from ppl.errors import DataError, PplWarning, TooLarge
from ppl.ir.bodies import Unknown, nested_bodies
from ppl.ir.expressions import parameters_in, variables_in
from ppl.ir.graph import reachable
from ppl.ir.model import ModelIR
from ppl.ir.parts import Conditional, Distribution, Part, has_unknowns, part_expressions
from ppl.ir.queries import Finding, Likelihood, Measured
from ppl.ir.rows import Rows
from ppl.learning.completing import with_informed_gaps_drawn
from ppl.learning.dataset import Dataset, dataset_of
from ppl.learning.families import fit_family, needs_family
from ppl.learning.fitting import fit_tables, require_rows
from ppl.learning.priors import Prior
from ppl.learning.report import FitReport, census_of, report_of
from ppl.learning.rowwise import log_evidence, rows_where
from ppl.learning.tallies import Tally


def fit_mixed(
    model: ModelIR, data: Dataset, prior: Prior, refit: bool, options: Options, restarts: int | None
) -> tuple[ModelIR, FitReport]:
    """Tables and formulas are fitted one by one; whatever is hidden or shared, all together."""
    rows = concatenate(data.chunks)
    require_rows(rows.size)
    report = report_of(model, census_of(Tally(rows, np.ones(rows.size))))
    seen = {name for name in rows.columns if report.missing.get(name, 0) < rows.size}
    if refit:
        _warn_of_kept(model)
    is_checkable = bool(model.observations) or any(map(partial(_is_formula, model), model.parts))
    if completed := with_informed_gaps_drawn(model, rows, options.seed):
        rows, count = completed
        note = f"{count:,} gap(s) that real cells bear on were drawn given the rest of their rows."
        warnings.warn(note, PplWarning, stacklevel=4)
    # A factor shifts the distributions that it touches, so they cannot be fitted one by one.
    tied = reachable((name for factor in model.factors for name in factor.scope), model.parents)
    families = [part for part in model.distributions if needs_family(model, part)]
    formulas = [
        part.child
        for part in families
        if _names_family(part) or (_stands_alone(part, seen) and part.child not in tied)
    ]
    for child in sorted(tied.intersection(formulas)):
        note = f"{child} is learned as if the model had no factors or features."
        warnings.warn(note, PplWarning, stacklevel=4)
    if not any(part.child in tied for part in families) and (core := _discrete_core(model, seen)):
        within = dataset_of(core, rows)._replace(row_name=data.row_name)
        fitted, found = fit_tables(core, within, prior, refit, options, restarts)
        plain = {part.child for part in model.distributions if _is_plain(model, part)}
        tables = (
            fitted.distribution[p.child] if p.child in plain else p for p in model.distributions
        )
        model = replace(model, distributions=tuple(tables), factors=fitted.factors)
        unseen = {name: cases for name, cases in found.unseen.items() if name in plain}
        report = replace(found, missing=report.missing, hidden=report.hidden, unseen=unseen)
        if found.method == "EM" and not completed:
            note = "Gaps were inferred from the variables of tables alone, and not from formulas."
            warnings.warn(note, PplWarning, stacklevel=4)
    for child in formulas:
        model = _with_formula(model, child, rows, options.seed)
    if model.parameters or any(map(has_unknowns, model.parts)):
        from ppl.backends import continuous

        model = continuous.fit_parameters(model, rows, options)
    elif is_checkable:
        _refuse_impossible(model, rows, data, options)
    return model, report


def _is_formula(model: ModelIR, part: Part) -> bool:
    """Whether a part that is not a plain table has anything written that could forbid a row."""
    is_open = isinstance(part, Conditional) and isinstance(part.body, Unknown)
    return not (is_open or _is_plain(model, part))


def _refuse_impossible(model: ModelIR, rows: Rows, data: Dataset, options: Options) -> None:
    try:
        impossible = rows_where(rows, log_evidence(model, rows, options) == -np.inf)
    except (Unsupported, TooLarge):
        return  # the fit itself did not need these sums
    if impossible.size:
        raise DataError(
            f"{impossible.text(data.row_name)} probability 0 whatever is learned.",
            hint="Their cells contradict an `observe` or a distribution that is written out.",
        )


def _with_formula(model: ModelIR, child: str, rows: Rows, seed: int) -> ModelIR:
    old = model.distribution[child]
    assert isinstance(old, Conditional)
    new, lets = fit_family(model, old, rows, seed)
    distributions = tuple(new if part is old else part for part in model.distributions)
    return replace(model, distributions=distributions, lets=(*model.lets, *lets))


def _discrete_core(model: ModelIR, seen: Collection[str]) -> ModelIR | None:
    """The discrete variables as a model of their own, if their tables can be fitted from that.

    A child that is not a plain table gets a free one, which only serves to fill gaps.
    """
    plain = [part for part in model.parts if _is_plain(model, part)]
    if not plain or not all(_is_plain(model, factor) for factor in model.factors):
        return None
    if any(has_unknowns(part) and not set(part.scope) <= set(seen) for part in plain):
        return None
    used = {name for part in plain for name in part.scope}
    distributions = tuple(
        part if _is_plain(model, part) else Conditional(part.child, (), Unknown())
        for part in model.distributions
        if part.child in used
    )
    return ModelIR(
        tuple(variable for variable in model.variables if variable.name in used),
        distributions,
        model.factors,
        observations=tuple(found for found in model.observations if _is_within(found, used)),
    )


def _is_plain(model: ModelIR, part: Part) -> bool:
    if isinstance(part, Conditional) and needs_family(model, part):
        return False
    is_discrete = all(model.variable[name].is_discrete for name in part.scope)
    return is_discrete and not parameters_in(*part_expressions(part))


def _names_family(part: Distribution) -> bool:
    bodies = nested_bodies(part.body) if isinstance(part, Conditional) else ()
    return any(isinstance(body, Unknown) and body.family for body in bodies)


def _stands_alone(part: Distribution, seen: Collection[str]) -> bool:
    return set(part.scope) <= set(seen) and not parameters_in(*part_expressions(part))


def _is_within(finding: Finding, names: Collection[str]) -> bool:
    claim = finding.claim
    if isinstance(claim, Likelihood | Measured):
        return claim.variable in names
    return set(variables_in(claim)) <= set(names) and not parameters_in(claim)


def _warn_of_kept(model: ModelIR) -> None:
    kept = [
        part.child
        for part in model.distributions
        if not (
            _is_plain(model, part) or has_unknowns(part) or parameters_in(*part_expressions(part))
        )
    ]
    if kept:
        note = f"The formula of {', '.join(kept[:10])} is not a table, so it was kept as written."
        warnings.warn(f"{note} Write `~ ?` to learn it afresh.", PplWarning, stacklevel=5)
