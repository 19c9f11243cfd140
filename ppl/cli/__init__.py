"""The `ppl` command."""

import io
import sys


def main() -> None:
    """Run the command line and exit with its status."""
    from ppl.cli.group import group

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # names may lie outside its encoding
    group(prog_name="ppl")
