"""`ppl fit`: estimate what a model leaves open."""

from pathlib import Path
from typing import Any

import click

import ppl
from ppl.cli.data_options import data_argument, data_options, prior_option, scheduler_option
from ppl.cli.options import compute_options, model_argument, output_option
from ppl.cli.output import progress_bar, say, show


@click.command("fit")
@model_argument
@data_argument
@prior_option
@click.option("--refit", is_flag=True, help="Re-estimate the written tables too.")
@click.option(
    "--restarts",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Starting points for EM [default: 10 with a hidden variable, else 1].",
)
@output_option("Where to save the fitted model [default: standard output].")
@data_options
@scheduler_option
@compute_options
def command(model: Path, data: Path, output: Path | None, **keywords: Any) -> None:
    """Fill each `?` and `param` of MODEL from DATA."""
    from ppl.learning.rounding import rounded

    original = ppl.load(model)
    with progress_bar() as progress:
        fitted = original.fit(data, progress=progress, **keywords)
    readable = ppl.Model(rounded(fitted._ir, original._ir))
    if output is None:
        show(str(readable).removesuffix("\n"))
    else:  # only .ppl promises to rescale rows that rounding has moved off a sum of 1
        (readable if output.suffix.lower() == ".ppl" else fitted).save(output)
    say(str(fitted.fit_report))
