"""Loading large networks, against pyAgrum, and how the time grows with a model's size."""

import gzip
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyagrum

from benchmarks.harness import corpus
from ppl import PplWarning
from ppl.formats import read_model, write_model
from ppl.ir.model import ModelIR
from ppl.ir.parts import Table
from ppl.ir.variables import Variable

NETWORKS = ("munin", "pathfinder", "barley", "mildew", "diabetes")  # those over 1 MB
EXTENSIONS = ("ppl", "bif", "xml", "net", "xdsl", "uai")
CHAIN_LENGTHS = (2_500, 10_000)


def seconds(load: Callable[[str], object], path: Path, repeats: int = 3) -> float:
    """The best of a few loads, so that importing the reader does not count."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        load(str(path))
        times.append(time.perf_counter() - start)
    return min(times)


def chain(length: int) -> ModelIR:
    """Every table differs, so that no reader gains from repeats."""
    chances = np.random.default_rng(0).uniform(size=(length, 2)).round(6)
    rows = np.stack([chances, (1 - chances).round(6)], axis=-1)
    variables = tuple(Variable(f"X{at}", ("on", "off")) for at in range(length))
    steps = (Table(f"X{at}", (f"X{at - 1}",), rows[at]) for at in range(1, length))
    return ModelIR(variables, (Table("X0", (), rows[0, 0]), *steps))


def compare_networks(networks: Path, folder: Path) -> None:
    print("| Network | BIF size | pyAgrum | ppl | Times faster | ppl, from `.ppl` text |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name in NETWORKS:
        bif, text = folder / f"{name}.bif", folder / f"{name}.ppl"
        bif.write_bytes(gzip.decompress((networks / f"{name}.bif.gz").read_bytes()))
        write_model(read_model(bif), text)
        theirs, ours = seconds(pyagrum.loadBN, bif), seconds(read_model, bif)
        ratios.append(theirs / ours)
        print(
            f"| {name} | {bif.stat().st_size / 1e6:.1f} MB | {theirs:.3f} s | {ours:.3f} s "
            f"| {ratios[-1]:.1f} | {seconds(read_model, text, 2):.3f} s |"
        )
    print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.1f} | |")


def compare_lengths(folder: Path) -> None:
    short, long = CHAIN_LENGTHS
    print(f"| Format | Chain of {short:,} | Chain of {long:,} | Growth (linear: {long // short}) |")
    print("|---|--:|--:|--:|")
    models = [chain(length) for length in CHAIN_LENGTHS]
    for extension in EXTENSIONS:
        path, times = folder / f"chain.{extension}", []
        for model in models:
            write_model(model, path)
            times.append(seconds(read_model, path, 2))
        print(f"| {extension} | {times[0]:.2f} s | {times[1]:.2f} s | {times[1] / times[0]:.1f} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", PplWarning)
        compare_networks(corpus() / "networks", Path(folder))
        print()
        compare_lengths(Path(folder))


if __name__ == "__main__":
    main()
