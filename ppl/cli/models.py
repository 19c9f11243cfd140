"""The commands that inspect, convert and query models, and list what comes with ppl."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

import ppl
from ppl.api.arguments import MAX_COUNT, options_from
from ppl.api.context import load_checked, open_context, open_source, refuse_reading, warn_about
from ppl.backends import installed_backends
from ppl.cli import options
from ppl.cli.group import Command
from ppl.cli.output import bar_fillings, progress_bar, show, show_json, show_result
from ppl.display.answers import TOP, answer_text
from ppl.errors import PplError
from ppl.formats import write_model
from ppl.text import columns

OWN_QUERIES = "\0"  # what a bare --query stands for; no argument can hold it
ROWS_WITH_DATA = 100  # past which the hidden variables of each row are left to --json


@click.command(cls=Command)
@options.model_argument
@options.json_option
def check(model: Path, as_json: bool) -> None:
    """List a model's errors, or else its size and cost."""
    overview = ppl.load(model).check()
    show_result(overview.to_dict(), repr(overview), as_json)


@click.command(cls=Command)
@click.argument("source", metavar="IN", type=options.FILE)
@click.argument("destination", metavar="OUT", type=options.FILE)
def convert(source: Path, destination: Path) -> None:
    """Rewrite a model in another format.

    The extensions choose the formats: .ppl, .bif, .xml (or .xmlbif, .bifxml, .xbif), .net, .xdsl
    and .uai, each plain or followed by .gz; and .fit.
    """
    model = load_checked(source)
    if destination.exists() and source.exists() and destination.samefile(source):
        hint = "Its comments and layout would be lost. Give OUT another name."
        raise PplError(f"{destination} would be written over itself", hint=hint)
    write_model(model, destination)


@click.command(cls=Command)
@click.argument("folder", type=options.FILE, required=False)
def examples(folder: Path | None) -> None:
    """List the example models, or copy them into a folder."""
    paths = ppl.examples(folder)
    if folder is None:
        rows = [[path.name, _topic(path)] for path in paths if path.suffix == ".ppl"]
        show("\n".join(columns(rows)))
    else:
        show(f"Copied {len(paths)} files to {folder}")


def _topic(path: Path) -> str:
    """The first sentence of a model's opening comment."""
    lines = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
    return re.split(r"(?<=[.?]) ", " ".join(line.lstrip("# ") for line in lines))[0]


@click.command(cls=Command)
@options.json_option
def backends(as_json: bool) -> None:
    """List the backends and what each can answer."""
    summaries = installed_backends()
    show_result(summaries, "\n".join(columns(list(summaries.items()))), as_json)


@click.command(cls=Command)
@options.model_argument
@click.option(
    "-q",
    "--query",
    "texts",
    metavar="[QUERY]",
    multiple=True,
    is_flag=False,
    flag_value=OWN_QUERIES,
    help='A query such as "P(Start | FuelMeter = Half)". May be repeated.',
)
@options.backend_option
@click.option("--compare", is_flag=True, help="Answer with every backend that can, side by side.")
@click.option("--data", type=options.FILE, metavar="DATA", help="Rows that inform the unknowns.")
@click.option("--evidence", type=options.FILE, metavar="FILE", help="A UAI evidence file.")
@options.prior_option
@options.samples_option
@options.compute_options
@options.data_options
@options.json_option
def run(
    model: Path,
    texts: tuple[str, ...],
    backend: str,
    compare: bool,
    data: Path | None,
    evidence: Path | None,
    prior: str,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Answer queries about a model.

    With no query, or a bare --query, answers those in the file; if it has none, P(*).
    """
    if compare and backend != "auto":
        raise click.UsageError("--compare runs every backend, so it takes no --backend.")
    with open_context(load_checked(model), data, evidence, keywords, prior) as context:
        wanted = [None if text == OWN_QUERIES else text for text in texts]
        queries = context.queries(wanted or [None])
        objects = []
        for number, query in enumerate(queries):
            name = query.text if len(queries) > 1 else ""
            with _naming(name), context.share_time(len(queries) - number), progress_bar() as bar:
                watched = context._replace(options=context.options._replace(progress=bar))
                if compare:
                    from ppl.api import comparing

                    comparison = comparing.compare(watched, query)
                    results = list(comparison.values())
                else:
                    results = [watched.ask(query, backend)]
            if as_json:
                objects.append((comparison if compare else results[0]).to_dict())
            elif compare:
                show("\n" * (number > 0) + repr(comparison))
            else:
                max_rows = None if data is None else ROWS_WITH_DATA
                text = answer_text(results[0]._record(), bar_fillings(), max_rows)
                show("\n" * (number > 0) + text)
            for result in results:
                warn_about(result)
    if as_json:
        show_json(objects)


@contextmanager
def _naming(query: str) -> Iterator[None]:
    """Say which of several queries an error came from."""
    try:
        yield
    except PplError as error:
        if query:
            *others, last = error.diagnostics
            hint = f"{last.hint} The query was {query}.".strip()
            error.diagnostics = (*others, last._replace(hint=hint))
        raise


def _costs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [text.rpartition("=") for text in texts]
    if not all(name for name, _, _ in pairs):
        raise click.BadParameter("Write a variable and its cost, as in --cost XRay=40.")
    costs = {name.strip(): cost for name, _, cost in pairs}
    if len(costs) < len(pairs):
        raise click.BadParameter("Give each variable one cost.")
    return costs or None


@click.command(cls=Command)
@options.model_argument
@click.option("-q", "--query", metavar="QUERY", required=True, help="An event or one variable.")
@click.option(
    "--cost",
    metavar="VAR=COST",
    multiple=True,
    callback=_costs,
    help="The price of observing a variable [default: 1]. May be repeated.",
)
@options.top_option(TOP)
@options.samples_option
@options.compute_options
@options.json_option
def explain(model: Path, query: str, top: int, as_json: bool, **keywords: Any) -> None:
    """Say why an answer moved, what to observe next, and what it hinges on."""
    with progress_bar() as progress:
        explanation = ppl.load(model).explain(query, progress=progress, **keywords)
    show_result(explanation.to_dict(), explanation._text(top), as_json)


@click.command(cls=Command)
@options.model_argument
@click.option("-q", "--query", metavar="QUERY", help="Show posteriors against priors.")
@options.output_option("The picture to write: .svg, .png or .html.", required=True)
@click.option(
    "--around", metavar="VAR", multiple=True, help="The centre of a large model's picture."
)
@click.option("--max-nodes", type=int, metavar="N", help="The most nodes to show.")
@click.option("--forest", is_flag=True, help="Plot the intervals of the params instead.")
@click.option("--data", type=options.FILE, metavar="DATA", help="Rows that inform the unknowns.")
@options.backend_option
@options.samples_option
@options.compute_options
@options.data_options
def draw(model: Path, forest: bool, **keywords: Any) -> None:
    """Draw a model's graph, with bars in each node if there is a query.

    An .html page needs no other file, and clicking a level on it sets evidence.
    """
    with progress_bar() as progress:
        if not forest:
            ppl.load(model).draw(progress=progress, **keywords)
            return
        from ppl.display.pictures.picture import check_extension

        check_extension(output := keywords.pop("output"))
        if keywords.pop("around") or keywords.pop("max_nodes"):
            raise click.UsageError("--forest takes what to show from --query, as in 'P(a, b)'.")
        loaded, query = ppl.load(model), keywords.pop("query")
        if is_whole := query is None and keywords["data"] is None and loaded._ir.posterior:
            refuse_reading(keywords)
        (
            loaded if is_whole else loaded.query(query or "P(*)", progress=progress, **keywords)
        ).forest().save(output)


@click.command(cls=Command)
@options.model_argument
@click.option(
    "-n", type=click.IntRange(1, MAX_COUNT), metavar="N", required=True, help="How many rows."
)
@options.steps_option("For a sequence model: draw N sequences of this many steps.")
@options.given_option
@click.option(
    "--like", type=options.FILE, metavar="DATA", help="Draw N data sets with the inputs of DATA."
)
@options.table_output_option
@options.compute_options
@options.data_options
def sample(
    model: Path,
    n: int,
    steps: int | None,
    given: str,
    like: Path | None,
    output: Path | None,
    **keywords: Any,
) -> None:
    """Draw rows from a model.

    Without --seed, each run draws different rows. With --like, an .svg, .png or .html file as the
    output gets a plot of the data sets against DATA.
    """
    from ppl.api.sampling import replicate_chunks, sample_chunks, with_seed
    from ppl.data import ReadOptions, write_table

    if like and (given or steps):
        other = "--given" if given else "--steps"
        raise click.UsageError(f"--like takes the inputs from its data, and no {other}.")
    with progress_bar() as progress:
        keywords = with_seed(keywords) | {"progress": progress if output else None}
        if like is None:
            refuse_reading(keywords)
            settings = options_from(
                **{k: v for k, v in keywords.items() if k not in ReadOptions._fields}
            )
            write_table(sample_chunks(load_checked(model), n, given, None, settings, steps), output)
        elif output and output.suffix.lower() in (".svg", ".png", ".html"):
            ppl.load(model).predictive_check(like, n=n, **keywords).save(output)
        else:
            with open_source(like, keywords) as (source, settings):
                write_table(replicate_chunks(load_checked(model), n, source, settings), output)
