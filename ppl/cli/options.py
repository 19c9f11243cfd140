"""Arguments and options that several commands share. Each is named as its Python keyword."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from ppl.api.arguments import JIT_MODES, options_from
from ppl.errors import PplError
from ppl.limits import time_limit

F = TypeVar("F", bound=Callable[..., Any])

# A missing file is left to its reader, since that is a fault of the input and not of usage.
FILE = click.Path(path_type=Path, readable=False)
data_argument = click.argument("data", type=FILE)
folds_option = click.option(
    "--folds", type=click.IntRange(min=2), metavar="K", help="Cross-validate with K folds."
)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Work on Parquet files, folds or resamples on this Dask cluster.",
)
alpha_option = click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="P",
    help="The level of the tests of independence [default: 0.05].",
)

_missing = click.option(
    "--missing",
    metavar="TEXT",
    multiple=True,
    callback=lambda context, option, texts: texts or None,
    help="A text that marks a gap, in place of NA, ? and NaN. May be repeated.",
)
_encoding = click.option(
    "--encoding", metavar="NAME", help="The data file's encoding, if it is not UTF-8."
)
_header = click.option(
    "--header/--no-header", default=True, help="Whether the data file names its columns."
)
_sheet = click.option(
    "--sheet", metavar="NAME", help="The sheet of a workbook [default: the first]."
)
_weights = click.option(
    "--weights", metavar="COLUMN", help="The column that says how many times each row counts."
)
_unknown_levels = click.option(
    "--unknown-levels",
    type=click.Choice(["error", "missing"]),
    help="What a value that is no level of its variable is [default: error].",
)


def _check_value(context: click.Context, option: click.Parameter, value: Any) -> Any:
    """Make a bad value a fault of usage."""
    try:
        if option.name == "prior":
            from ppl.learning.priors import parse_prior

            parse_prior(value)
        else:
            options_from(**{str(option.name): value})
    except PplError as error:
        raise click.BadParameter(str(error)) from None
    return value


def _option(flag: str, **settings: Any) -> Callable[[F], F]:
    return click.option(flag, callback=_check_value, **settings)


model_argument = click.argument("model", type=FILE)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
backend_option = click.option(
    "--backend", metavar="NAME", default="auto", help="The method; see `ppl backends`."
)
samples_option = _option("--samples", type=int, metavar="N", help="How many samples to draw.")
seed_option = _option("--seed", type=int, metavar="N", help="The seed of the random numbers.")
max_memory_option = _option(
    "--max-memory", metavar="SIZE", help="The limit on working arrays, such as 32MB [default: 4GB]."
)
time_limit_option = _option(
    "--time-limit", type=float, metavar="SECONDS", help="End soon after this long."
)
jit_option = _option(
    "--jit", type=click.Choice(JIT_MODES), help="When to compile with JAX [default: auto]."
)


def top_option(default: int) -> Callable[[F], F]:
    text = f"The length of each ranking; JSON has them in full [default: {default}]."
    return click.option(
        "--top", type=click.IntRange(min=1), default=default, metavar="N", help=text
    )


def output_option(help: str, required: bool = False) -> Callable[[F], F]:
    """`-o FILE`, as the keyword `output`."""
    return click.option("-o", "--output", type=FILE, metavar="FILE", required=required, help=help)


table_output_option = output_option(
    "A .csv, .tsv or .parquet file [default: CSV on standard output]."
)
given_option = click.option(
    "--given",
    metavar="COND",
    multiple=True,
    # A line each, so that a comment ends with its own.
    callback=lambda context, option, texts: "\n, ".join(filter(str.strip, texts)),
    help='What follows | in a query, such as "Start = No, do(Fuel = Yes)". May be repeated.',
)


def steps_option(help: str, required: bool = False) -> Callable[[F], F]:
    return click.option(
        "--steps", type=click.IntRange(min=1), metavar="N", required=required, help=help
    )


def interval_option(help: str, default: float | None = None) -> Callable[[F], F]:
    shares = click.FloatRange(0, 1, min_open=True, max_open=True)
    return click.option("--interval", type=shares, metavar="P", default=default, help=help)


def compute_options(command: F) -> F:
    """`--seed`, `--max-memory`, `--time-limit` and `--jit`, as keywords for `options_from`.

    The time limit runs from the start of the command, so reading its files counts.
    """

    @wraps(command)
    def run_with_deadline(**arguments: Any) -> Any:
        with time_limit(arguments["time_limit"]):
            return command(**arguments)

    return cast(F, seed_option(max_memory_option(time_limit_option(jit_option(run_with_deadline)))))


def data_options(command: F) -> F:
    """The options that say how to read a table, as the keywords of `ReadOptions`."""
    return _weights(_missing(_unknown_levels(_sheet(_encoding(_header(command))))))


prior_option = _option(
    "--prior",
    metavar="PRIOR",
    default="laplace",
    show_default=True,
    help="mle, laplace, bdeu:N, or expert:N to count each written row as N rows of data.",
)
