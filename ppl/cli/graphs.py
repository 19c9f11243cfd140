"""The commands about a graph: what it rules out, and how it differs from another."""

from pathlib import Path
from typing import Any

import click

import ppl
from ppl.api.context import refuse_reading
from ppl.cli import options
from ppl.cli.group import Command
from ppl.cli.output import show_result
from ppl.text import series


@click.command(cls=Command)
@click.argument("a", type=options.FILE)
@click.argument("b", type=options.FILE)
@options.output_option("Also draw the difference, as .svg, .png or .html.")
@options.json_option
def diff(a: Path, b: Path, output: Path | None, as_json: bool) -> None:
    """Compare the graphs of two models, as equivalence classes.

    An arc is missing if only A has it, and extra if only B has it.
    """
    found = ppl.load(a).diff(ppl.load(b), output=output)
    show_result(found.to_dict(), repr(found), as_json)


@click.command(cls=Command)
@options.model_argument
@click.argument("a", required=False)
@click.argument("b", required=False)
@click.option("--given", metavar="VAR", multiple=True, help="A known variable. May be repeated.")
@click.option("--data", type=options.FILE, metavar="DATA", help="Rows to test independence on.")
@options.alpha_option
@options.time_limit_option
@options.data_options
@options.json_option
def independent(
    model: Path,
    a: str | None,
    b: str | None,
    given: tuple[str, ...],
    as_json: bool,
    **keywords: Any,
) -> None:
    """Say whether the graph makes A and B independent, and why.

    Without B, gives the Markov blanket of A: what makes it independent of everything else.

    With --data, the claim is also tested. Without a pair, every independence in the graph is
    tested, or each one of A, and those that the data reject are listed.
    """
    if b is None and given:
        raise click.UsageError("--given needs two variables to compare.")
    if keywords["data"] is None and (a is None or keywords["alpha"]):
        wanted = "--alpha needs --data." if a else "Name one variable or two, or give --data."
        raise click.UsageError(wanted)
    loaded = ppl.load(model)
    if a is not None and b is None and keywords["data"] is None:
        refuse_reading(keywords)
        blanket = loaded.markov_blanket(a)
        record: dict[str, Any] = {"variable": a, "markov_blanket": list(blanket)}
        text = f"{a} is independent of everything else"
        text += f" given its Markov blanket: {series(blanket)}." if blanket else "."
    else:
        found = loaded.independent(a, b, given, **keywords)
        record, text = found.to_dict(), repr(found)
    show_result(record, text, as_json)
