"""`ppl convert`."""

from pathlib import Path

import click

from ppl.cli.options import FILE


@click.command("convert")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("destination", metavar="OUT", type=FILE)
def command(source: Path, destination: Path) -> None:
    """Rewrite a model in another format.

    The extensions choose the formats: .ppl, .bif, .xml (or .xmlbif, .bifxml, .xbif), .net, .xdsl
    and .uai, each plain or followed by .gz.
    """
    from ppl.formats import read_model, write_model

    write_model(read_model(source), destination)
