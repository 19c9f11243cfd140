"""Loading large networks, against pyAgrum, and how the time grows with a model's size."""

import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyagrum

from benchmarks.harness import heading, row, seconds, unzipped
from ppl import PplWarning
from ppl.formats import read_model, write_model
from ppl.ir.model import ModelIR
from ppl.ir.parts import Table
from ppl.ir.variables import Variable

NETWORKS = ("munin", "pathfinder", "barley", "mildew", "diabetes")  # those over 1 MB
EXTENSIONS = ("ppl", "bif", "xml", "net", "xdsl", "uai")
CHAIN_LENGTHS = (2_500, 10_000)


def best_seconds(load: Callable[[str], object], path: Path, repeats: int = 3) -> float:
    """The best of a few loads, so that importing the reader does not count."""
    return min(seconds(load, str(path)) for _ in range(repeats))


def chain(length: int) -> ModelIR:
    """Every table differs, so that no reader gains from repeats."""
    chances = np.random.default_rng(0).uniform(size=(length, 2)).round(6)
    rows = np.stack([chances, (1 - chances).round(6)], axis=-1)
    variables = tuple(Variable(f"X{at}", ("on", "off")) for at in range(length))
    steps = (Table(f"X{at}", (f"X{at - 1}",), rows[at]) for at in range(1, length))
    return ModelIR(variables, (Table("X0", (), rows[0, 0]), *steps))


def compare_networks() -> None:
    heading("Network", "BIF size", "pyAgrum", "ppl", "Times faster", "ppl, from `.ppl` text")
    ratios = []
    for name in NETWORKS:
        with unzipped(name) as plain:
            bif, text = Path(plain), Path(plain).with_suffix(".ppl")
            write_model(read_model(bif), text)
            theirs, ours = best_seconds(pyagrum.loadBN, bif), best_seconds(read_model, bif)
            size, from_text = bif.stat().st_size / 1e6, best_seconds(read_model, text, 2)
        ratios.append(theirs / ours)
        cells = f"{theirs:.3f} s", f"{ours:.3f} s", f"{ratios[-1]:.1f}", f"{from_text:.3f} s"
        row(name, f"{size:.1f} MB", *cells)
    row("geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.1f}", "")


def compare_lengths(folder: Path) -> None:
    short, long = CHAIN_LENGTHS
    print(f"| Format | Chain of {short:,} | Chain of {long:,} | Growth (linear: {long // short}) |")
    print("|---|--:|--:|--:|")
    models = [chain(length) for length in CHAIN_LENGTHS]
    for extension in EXTENSIONS:
        path, times = folder / f"chain.{extension}", []
        for model in models:
            write_model(model, path)
            times.append(best_seconds(read_model, path, 2))
        print(f"| {extension} | {times[0]:.2f} s | {times[1]:.2f} s | {times[1] / times[0]:.1f} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", PplWarning)
        compare_networks()
        print()
        compare_lengths(Path(folder))


if __name__ == "__main__":
    main()
