"""`ppl examples`."""

from pathlib import Path

import click

from ppl.api.examples import examples
from ppl.cli import options
from ppl.cli.output import show
from ppl.display.text import columns


@click.command("examples")
@click.argument("folder", type=options.FILE, required=False)
def command(folder: Path | None) -> None:
    """List the example models, or copy them into a folder."""
    paths = examples(folder)
    if folder is None:
        show("\n".join(columns([[path.name, _topic(path)] for path in paths])))
    else:
        show(f"Copied {len(paths)} files to {folder}")


def _topic(path: Path) -> str:
    first_line = path.read_text("utf-8").partition("\n")[0]
    return first_line.lstrip("# ") if first_line.startswith("#") else ""
