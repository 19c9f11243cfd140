"""`Model`: each method checks its arguments, and hands the work to the layers below."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack, cast

from ppl.api.arguments import (
    EVERYTHING,
    Condition,
    DataKeywords,
    Keywords,
    Names,
    deadline,
    find_node,
    find_variable,
    options_from,
    read_query,
    share_of,
    whole_number,
    with_condition,
)
from ppl.api.context import load_checked, open_context, open_source, refuse_reading, warn_about
from ppl.api.distributions import MarginalsResult
from ppl.api.results import Result
from ppl.backends import Fitted
from ppl.errors import MissingExtra, QueryError, require
from ppl.files import FilePath
from ppl.formats import native, write_model
from ppl.ir.model import ModelIR, point_model
from ppl.ir.rows import Rows, concatenate
from ppl.passes.binding import refuse_sequence, require_fitted
from ppl.text import plural

if TYPE_CHECKING:
    import pandas as pd

    from ppl.api.checking import Overview
    from ppl.api.comparing import Comparison
    from ppl.api.sequences import FilterState
    from ppl.api.widget import Explorer
    from ppl.display.decisions import DecisionResult
    from ppl.display.differences import DifferenceResult
    from ppl.display.effects import EffectResult
    from ppl.display.explanations import ExplanationResult, IndependenceResult
    from ppl.display.independences import IndependenceCheck
    from ppl.display.notebook import FitResult, ScoreResult
    from ppl.display.pictures.picture import Picture
    from ppl.display.tables import NodeTable


class Model:
    """A probabilistic model, from `ppl.load`, `parse`, `build` or `learn`. It never changes.

    `str(model)` is its `.ppl` text. `given` and `do` hold values by variable, or text such as
    `"Age >= 40, Smokes"`. `data` is a path to CSV, TSV, Excel or Parquet, or a pandas, polars,
    Arrow or Dask table. `weights` names its column that says how many times each row counts.
    A large model is drawn by `max_nodes` nodes, near the query or `around` others.
    """

    _ir: ModelIR
    _rows: Rows | None = None  # that its posterior was given, on a model that `fit` returned
    fit_report: "FitResult | None" = None  # on a model that `fit` returned

    def __init__(self, ir: ModelIR) -> None:
        if not isinstance(ir, ModelIR):
            raise TypeError("Make a model with ppl.load(path) or ppl.parse(text).")
        object.__setattr__(self, "_ir", ir)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables and inputs, in the order of their declarations."""
        return tuple(variable.name for variable in self._ir.declared)

    def levels(self, variable: str) -> tuple[str, ...]:
        """A variable's levels, in order. A real or count variable has none."""
        return find_variable(self._ir, variable).levels

    def parents(self, variable: str) -> tuple[str, ...]:
        """The variables on which a variable's distribution depends, or that a decision knows."""
        found = find_variable(self._ir, variable)
        return tuple(map(str, self._ir.parents(found.name) or found.knowing))

    @property
    def arcs(self) -> tuple[tuple[str, str], ...]:
        """Each parent with its child. In a sequence, a parent may be one such as `prev(X)`."""
        from ppl.passes.editing import arcs_of

        return arcs_of(self._ir)

    def edit(self, text: str) -> Self:
        """A new model with these statements added, or in place of those about the same variable."""
        from ppl.api.building import edited

        return type(self)(edited(self._ir, text))

    def without(self, *names: Names) -> Self:
        """A new model without these variables, families or `param`s. Nothing may need them."""
        from ppl.api.building import reduced

        return type(self)(reduced(self._ir, names))

    def to_networkx(self) -> Any:
        """The graph as a `DiGraph`, or for a Markov network a `Graph`. Nodes have `levels`."""
        from ppl.formats.objects.graphs import to_networkx

        return to_networkx(self._ir)

    def to_pgmpy(self) -> Any:
        """The model as pgmpy's Bayesian network, discrete or linear Gaussian, or Markov network."""
        from ppl.formats.objects.pgmpy_models import to_pgmpy

        return to_pgmpy(self._ir)

    def to_pyagrum(self) -> Any:
        """A discrete model as pyAgrum's `BayesNet`, `InfluenceDiagram` or `MarkovRandomField`."""
        from ppl.formats.objects.pyagrum_models import to_pyagrum

        return to_pyagrum(self._ir)

    def save(self, path: FilePath) -> None:
        """Write the model in the format that the extension names. Only `.fit` holds a posterior."""
        write_model(self._ir, Path(path))

    def __str__(self) -> str:
        return native.text_of(self._ir)

    def __repr__(self) -> str:
        names = self.variables
        shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        title = f"Model {self._ir.name}".rstrip()
        return f"<{title}: {plural(len(names), 'variable')} ({shown})>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Model never changes.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Model never changes.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._ir,)

    def query(
        self,
        query: str,
        given: Condition = None,
        *,
        do: Condition = None,
        backend: str = "auto",
        data: Any = None,
        evidence: FilePath | None = None,
        prior: str = "laplace",
        **options: Unpack[DataKeywords],
    ) -> Result[Any]:
        """Answer a query such as `"P(Start | FuelMeter = Half)"`.

        With `data`, the answer is a posterior given those rows, and `prior` is as in `fit`.
        `evidence` is a UAI evidence file.
        """
        with deadline(options), open_context(self._ir, data, evidence, options, prior) as context:
            asked = with_condition(context.model, read_query(context.model, query), given, do)
            result = context.ask(asked, backend)
        warn_about(result)
        return result

    def marginals(
        self,
        given: Condition = None,
        *,
        do: Condition = None,
        backend: str = "auto",
        data: Any = None,
        evidence: FilePath | None = None,
        prior: str = "laplace",
        **options: Unpack[DataKeywords],
    ) -> MarginalsResult:
        """The distribution of every variable, as `P(*)` gives it: `result["Fuel"]["Yes"]`."""
        with deadline(options), open_context(self._ir, data, evidence, options, prior) as context:
            result = context.ask(with_condition(context.model, EVERYTHING, given, do), backend)
        warn_about(result)
        return cast(MarginalsResult, result)

    def run(
        self,
        query: str | Sequence[str] = (),
        *,
        backend: str = "auto",
        data: Any = None,
        evidence: FilePath | None = None,
        prior: str = "laplace",
        **options: Unpack[DataKeywords],
    ) -> list[Result[Any]]:
        """Answer several queries. With none, the model's own; if it has none, `P(*)`."""
        results = []
        with deadline(options), open_context(self._ir, data, evidence, options, prior) as context:
            queries = context.queries([query] if isinstance(query, str) else query or [None])
            for number, asked in enumerate(queries):
                with context.share_time(len(queries) - number):
                    results.append(context.ask(asked, backend))
                warn_about(results[-1])
        return results

    def compare(
        self,
        query: str = "P(*)",
        given: Condition = None,
        *,
        do: Condition = None,
        data: Any = None,
        evidence: FilePath | None = None,
        prior: str = "laplace",
        **options: Unpack[DataKeywords],
    ) -> "Comparison":
        """Answer a query with every backend that can, and compare their errors and times."""
        from ppl.api.comparing import compare

        with deadline(options), open_context(self._ir, data, evidence, options, prior) as context:
            asked = with_condition(context.model, read_query(context.model, query), given, do)
            comparison = compare(context, asked)
        for result in comparison.values():
            warn_about(result)
        return comparison

    def sample(
        self,
        n: int,
        given: Condition = None,
        *,
        do: Condition = None,
        like: Any = None,
        steps: int | None = None,
        **options: Unpack[DataKeywords],
    ) -> "pd.DataFrame":
        """Draw `n` rows, with levels as categorical text. Without a `seed`, each call differs.

        With `like`, draw `n` data sets that have its inputs, each under one draw of the `param`s.
        From a sequence model, draw `n` sequences of so many `steps`.
        """
        from ppl.api.sampling import replicate_frame, sample_frame, with_seed

        if like is None:
            with deadline(options):
                return sample_frame(
                    self._ir, n, given, do, options_from(**with_seed(options)), steps
                )
        if given or do or steps is not None:
            other = "condition" if steps is None else "steps"
            raise QueryError(
                f"Rows that are like some data take their inputs from it, and no {other}."
            )
        with open_source(like, with_seed(options)) as (source, settings):
            return replicate_frame(self._ir, n, source, settings)

    def predictive_check(
        self, data: Any, target: str | None = None, *, n: int = 50, **options: Unpack[DataKeywords]
    ) -> "Picture":
        """Plot the data against `n` data sets drawn like it, from the posterior or the prior."""
        from ppl.api.plots import predictive_check
        from ppl.api.sampling import replicate

        name = None if target is None else find_variable(self._ir, target).name
        count = whole_number("The number of data sets", n, 1, 500)
        with open_source(data, options) as (source, settings):
            model, chunks = replicate(self._ir, count, source, settings)
            seen = source.rows(model).repeated("A predictive check")
            return predictive_check(model, seen, concatenate(chunks), name)

    def forest(self, *names: str) -> "Picture":
        """Plot the median and intervals of a fitted model's `param`s, or of those named."""
        from ppl.api.plots import forest
        from ppl.passes.groups import member_draws

        return forest("The posterior", member_draws(self._ir), names)

    def to_arviz(self, data: Any = None, **keywords: Unpack[DataKeywords]) -> Any:
        """The posterior as ArviZ's `DataTree`, with each row's likelihood and replicates.

        A `.fit` file holds no rows, so a loaded model needs the `data` of its fit for those.
        """
        from ppl.api.arviz import data_tree
        from ppl.learning.scoring import require_fitted_rows
        from ppl.passes.groups import member_draws

        ir, rows = self._ir, self._rows
        if ir.posterior is None:
            raise QueryError("The model holds no draws.", hint="Fit a model with params first.")
        if data is None:
            refuse_reading(keywords)
        else:
            with open_source(data, keywords) as (source, _):
                require_fitted_rows(ir.posterior, rows := source.rows(ir))
        return data_tree(ir, member_draws(ir), Fitted(ir, rows))

    def check(self) -> "Overview":
        """The model's factorisation, its size, and the cost of exact inference."""
        from ppl.api.checking import make_overview

        return make_overview(point_model(self._ir))

    def fit(
        self,
        data: Any,
        prior: str = "laplace",
        refit: bool = False,
        *,
        restarts: int | None = None,
        point: bool | None = None,
        **keywords: Unpack[DataKeywords],
    ) -> Self:
        """A new model with each `?` and `param` estimated; with `refit`, every table.

        `prior` is `mle`, `laplace`, `bdeu:N`, or `expert:N`, which refits each written row as if
        it had come from N rows of data. `restarts` is the number of starting points for EM.

        The new model keeps any draws of the posterior, and averages over them, unless `point`. With
        `point=False`, a regression that is written as `?` is drawn too.
        """
        from ppl.display.notebook import FitResult
        from ppl.learning.fitting import fit_model

        starts = None if restarts is None else whole_number("restarts", restarts, 1, 10_000)
        with open_source(data, keywords) as (source, options):
            ir, report = fit_model(self._ir, source, prior, refit, options, starts, point)
            fitted = type(self)(ir)
            object.__setattr__(fitted, "_rows", source.rows(ir) if ir.posterior else None)
        object.__setattr__(fitted, "fit_report", FitResult(**vars(report)))
        return fitted

    def score(
        self,
        data: Any,
        target: str | None = None,
        *,
        folds: int | None = None,
        prior: str = "laplace",
        loo: bool = False,
        output: FilePath | None = None,
        **keywords: Unpack[DataKeywords],
    ) -> "ScoreResult":
        """How well the model predicts the rows, and the target in each given the other cells.

        With `folds`, every table is refitted under `prior` without the rows that it is scored on.
        With `loo`, each row is also scored as if the posterior had not seen it.
        `output` is an `.svg`, `.png` or `.html` file for the result's `plot`.
        """
        from ppl.display.notebook import ScoreResult
        from ppl.display.pictures.picture import check_extension
        from ppl.learning.folds import cross_validate
        from ppl.learning.priors import parse_prior
        from ppl.learning.scoring import leave_one_out, score_model

        parse_prior(prior)
        name = None if target is None else find_variable(self._ir, target).name
        if output is not None:
            check_extension(output)
            if name is None or not self._ir.variable[name].is_discrete:
                raise QueryError("The plot is of the predictions for a target that has levels.")
        with open_source(data, keywords, folds is not None) as (source, options):
            if loo and folds is not None:
                raise QueryError(
                    "Leave-one-out and folds are two ways to hold rows out. Choose one."
                )
            if loo:
                found = leave_one_out(self._ir, source, name, prior, options)
            elif folds is None:
                found = score_model(self._ir, source, name, options)
            else:
                count = whole_number("The number of folds", folds, 2)
                found = cross_validate(self._ir, source, name, count, prior, options)
        result = ScoreResult(**vars(found))
        if output is not None:
            result.plot().save(output)
        return result

    def predict(
        self,
        data: Any,
        target: str,
        *,
        interval: float | None = None,
        using: str | None = None,
        path: bool = False,
        **keywords: Unpack[DataKeywords],
    ) -> Any:
        """A Series of the target's most probable level, or mean, given each row's other cells.

        With an `interval` such as 0.9, a frame that for a number `y` adds `y_sd`, `y_low` and
        `y_high`. An impossible row gets a null and a warning.

        A step of a sequence is given `using="all"` its sequence's rows, or only the `"past"`. With
        `path`, the levels are those of the likeliest path.
        """
        from ppl.learning import answering

        name = find_variable(self._ir, target).name
        with open_source(data, keywords) as (source, options):
            model = source.with_new_groups(self._ir)
            job = answering.Predict(model, name, options, share_of(interval), using, path)
            frame = answering.result_frame(job, source)
            return frame if interval else frame[name]

    def impute(
        self, data: Any, *, using: str | None = None, **keywords: Unpack[DataKeywords]
    ) -> Any:
        """The data with each gap at its most probable level, or mean, given the rest of its row."""
        from ppl.learning import answering

        with open_source(data, keywords) as (source, options):
            return answering.result_frame(
                answering.Impute(source.with_new_groups(self._ir), options, using), source
            )

    def posteriors(
        self,
        data: Any,
        target: str | None = None,
        *,
        using: str | None = None,
        **keywords: Unpack[DataKeywords],
    ) -> Any:
        """Every discrete variable's marginal given each row, as columns such as `Fuel=Yes`.

        With a `target`, only its columns, given each row's other cells: its own is ignored.
        An impossible row gets nulls and a warning. `using` is as in `predict`.
        """
        from ppl.learning import answering

        name = None if target is None else find_variable(self._ir, target).name
        with open_source(data, keywords) as (source, options):
            model = source.with_new_groups(self._ir)
            if name is None:
                return answering.result_frame(answering.Posteriors(model, options, using), source)
            return answering.result_frame(
                answering.LevelChances(model, name, options, using), source
            )

    def forecast(
        self,
        data: Any,
        steps: int,
        given: Condition = None,
        *,
        do: Condition = None,
        interval: float = 0.9,
        **keywords: Unpack[DataKeywords],
    ) -> Any:
        """A frame with the next so many steps of each sequence in the data, numbered in `step`.

        A discrete `X` has its likeliest level and columns such as `X=high`, and a number `y` has
        its mean, `y_sd`, `y_low` and `y_high`. `given` holds the inputs of those steps: one value
        for them all, or a list with a value for each.
        """
        from ppl.api.sequences import forecast_chunks
        from ppl.learning.answering import frame_like

        with open_source(data, keywords) as (source, options):
            chunks = forecast_chunks(self._ir, source, steps, interval, (given, do), options)
            return frame_like(source, chunks)

    def track(self, **options: Unpack[Keywords]) -> "FilterState":
        """A filter for one sequence, as in `state = state.update({"Fever": True})`."""
        from ppl.api.sequences import FilterState, require_sequence
        from ppl.backends import Tracker

        require_sequence(self._ir, "Tracking")
        require_fitted(self._ir)
        return FilterState(Tracker(self._ir, options_from(**options)))

    def explain(
        self,
        query: str,
        given: Condition = None,
        *,
        do: Condition = None,
        cost: Mapping[str, float] | None = None,
        **options: Unpack[Keywords],
    ) -> "ExplanationResult":
        """Why an answer moved, what to observe next, and which table entries it hinges on.

        The query is an event or one discrete variable. `cost` is the price of observing each
        variable, 1 if it is left out. Past 12 findings, `samples` orders of them are drawn.
        """
        from ppl.api.explaining import explain

        return explain(self._ir, query, given, do, cost, options)

    def effect(
        self,
        data: Any = None,
        *,
        treatment: str,
        outcome: str,
        baseline: object = None,
        hidden: Names = (),
        **options: Unpack[DataKeywords],
    ) -> "EffectResult":
        """The difference that a `treatment` like `"Drug = yes"` makes to a probability or a mean.

        It says how the graph identifies that, or else gives bounds. `hidden` names variables to
        take as unmeasured. The numbers come from `data`, or without any from the model.
        """
        from ppl.api.effects import effect

        return effect(self._ir, data, treatment, baseline, outcome, hidden, options)

    def decide(
        self,
        given: Condition = None,
        *,
        do: Condition = None,
        data: Any = None,
        **options: Unpack[DataKeywords],
    ) -> "DecisionResult":
        """The best policy for each decision, and what more knowledge would be worth.

        What is `given` is known before every decision. A decision that is given a value is settled.
        """
        from ppl.api.decisions import decide

        with deadline(options), open_context(self._ir, data, None, options) as context:
            return decide(context, given, do, options)

    def independent(
        self,
        first: str | None = None,
        second: str | None = None,
        given: Names = (),
        *,
        data: Any = None,
        alpha: float | None = None,
        **options: Unpack[DataKeywords],
    ) -> "IndependenceResult | IndependenceCheck":
        """Whether the graph makes two variables independent given others, and the reason.

        With `data`, the claim is also tested at the level `alpha`, 0.05 by default. With data and
        no pair, the result lists the graph's independences, or those of `first`, that it rejects.
        """
        from ppl.api.independence import independent

        return independent(self._ir, (first, second), given, data, alpha, options)

    @property
    def undirected(self) -> tuple[tuple[str, str], ...]:
        """The arcs of a learned model whose direction the data could not tell."""
        return tuple(self._ir.open_arcs)

    def diff(
        self, other: "Model | FilePath", *, output: FilePath | None = None
    ) -> "DifferenceResult":
        """What another model's graph lacks, adds and reverses, as equivalence classes.

        `output` is an `.svg`, `.png` or `.html` file for a picture of it.
        """
        from ppl.analysis.difference import difference
        from ppl.display.differences import DifferenceResult

        if not isinstance(other, Model | str | PathLike):
            raise QueryError(f"A graph is compared with a Model or a file, not {other!r:.60}.")
        theirs = other._ir if isinstance(other, Model) else load_checked(other)
        found = DifferenceResult(**vars(difference(point_model(self._ir), point_model(theirs))))
        if output is not None:
            found.draw(output)
        return found

    def markov_blanket(self, variable: str) -> tuple[str, ...]:
        """The variables and `param`s given which this one is independent of all others."""
        from ppl.analysis.graph import Graph
        from ppl.api.sequences import graph_around

        model = point_model(self._ir)
        name = find_node(model, variable)
        return Graph(graph_around(model, [name])).blanket(name)

    def draw(
        self,
        query: str | None = None,
        given: Condition = None,
        *,
        do: Condition = None,
        output: FilePath | None = None,
        around: Names = (),
        max_nodes: int | None = None,
        backend: str = "auto",
        data: Any = None,
        **options: Unpack[DataKeywords],
    ) -> "Picture":
        """The graph; with a query, a condition or data, each node's posterior against its prior.

        For a sequence it is the slice, or else the answer over time.

        `output` is an `.svg` or `.png` file to write it to, or an `.html` page that answers clicks.
        """
        from ppl.api.plots import answer_over_time
        from ppl.api.view import View
        from ppl.display.pictures.picture import check_extension

        if output is not None:
            check_extension(output)
        with deadline(options), open_context(self._ir, data, None, options) as context:
            asked = None
            if any(part is not None for part in (query, given, do, data)):
                asked = EVERYTHING if query is None else read_query(context.model, query)
                asked = with_condition(context.model, asked, given, do)
            if asked is not None and self._ir.sequence:
                picture, results = answer_over_time(context, asked, backend)
            else:
                view = View(context, asked, around, max_nodes)
                picture, results = view.draw(asked, backend), view.results
        if output is not None:
            picture.save(output)
        for result in results:
            warn_about(result)
        return picture

    def explore(
        self,
        query: str = "P(*)",
        given: Mapping[str, Any] | None = None,
        *,
        do: Mapping[str, Any] | None = None,
        around: Names = (),
        max_nodes: int | None = None,
        backend: str = "auto",
        **options: Unpack[Keywords],
    ) -> "Explorer":
        """A Jupyter widget in which clicking a level sets evidence, and every bar follows.

        Clicks can take back the query's own findings, as well as `given` and `do`.
        """
        refuse_sequence(self._ir, "Exploring by clicks")
        require("anywidget", "notebook")
        from ppl.api.view import View
        from ppl.api.widget import Explorer, as_levels

        context, asked = open_context(self._ir, None, None, options), read_query(self._ir, query)
        seen, done = as_levels(self._ir, given), as_levels(self._ir, do)
        asked = with_condition(self._ir, asked, seen, done)
        return Explorer(View(context, asked, around, max_nodes), asked, backend)

    def table(self, variable: str) -> "NodeTable":
        """A variable's distribution and factors, or a `param`'s prior, to look at."""
        from ppl.display.tables import NodeTable

        name = find_node(self._ir, variable)
        model = self._ir if name in self._ir.parameter else point_model(self._ir)
        own = [model.distribution[name]] if name in model.distribution else []
        return NodeTable(model, name, [*own, *(f for f in model.factors if name in f.scope)])

    def convergence(
        self,
        query: str,
        given: Condition = None,
        *,
        do: Condition = None,
        backend: str,
        data: Any = None,
        **options: Unpack[DataKeywords],
    ) -> "Picture":
        """Plot a sampler's answer from ever more samples, up to `samples`, and the exact one."""
        from ppl.api.plots import convergence

        with deadline(options), open_context(self._ir, data, None, options) as context:
            asked = with_condition(context.model, read_query(context.model, query), given, do)
            picture, last = convergence(context, asked, backend)
        warn_about(last)
        return picture

    def _repr_html_(self) -> str | None:
        try:
            return self.draw()._repr_html_()
        except MissingExtra:
            return None  # so the notebook shows the text

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        try:
            return self.draw()._repr_mimebundle_()
        except MissingExtra:
            return {}
