"""Hill climbing on sampled rows, against pyAgrum and R's bnlearn.

    python -m benchmarks.structure [NETWORK]...

PPL_CORPUS names the corpus. bnlearn runs through `Rscript`, found on PATH or named by RSCRIPT.
The peers are timed on the search alone; ppl's time includes typing the columns and fitting.
"""

import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

import ppl
from benchmarks.harness import corpus

ROWS = 20_000
NETWORKS = ("hepar2", "andes")
BNLEARN = """
suppressMessages(library(bnlearn))
rows <- read.csv(commandArgs(TRUE)[1], colClasses = "factor", check.names = FALSE, na.strings = "")
seconds <- system.time(graph <- hc(rows, score = "bic"))[["elapsed"]]
cat(seconds, t(arcs(graph)), sep = "\\n")
"""

Run = tuple[float, list[tuple[str, str]]]  # seconds, and arcs


def bic(rows: pd.DataFrame, arcs: Iterable[tuple[str, str]]) -> float:
    """Computed here by the definition, so that every tool's graph is scored alike."""

    def count_log_count(names: list[str]) -> float:
        counts = rows.groupby(names, observed=True).size() if names else np.array([len(rows)])
        return float((counts * np.log(counts)).sum())

    sizes, total = rows.nunique(), 0.0
    for child in rows.columns:
        parents = [parent for parent, other in arcs if other == child]
        free = (sizes[child] - 1) * math.prod(sizes[parent] for parent in parents)
        total += count_log_count([*parents, child]) - count_log_count(parents)
        total -= free * math.log(len(rows)) / 2
    return total


def run_ppl(rows: pd.DataFrame, method: str) -> Run:
    started = time.perf_counter()
    model = ppl.learn(rows, method=method)
    seconds = time.perf_counter() - started
    return seconds, [(above, name) for name in model.variables for above in model.parents(name)]


def run_pyagrum(path: Path) -> Run:
    import pyagrum

    learner = pyagrum.BNLearner(str(path))
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useNoPrior()
    learner.setNumberOfThreads(os.cpu_count())
    started = time.perf_counter()
    graph = learner.learnDAG()
    seconds = time.perf_counter() - started
    return seconds, [(learner.nameFromId(a), learner.nameFromId(b)) for a, b in graph.arcs()]


def run_bnlearn(path: Path, rscript: str) -> Run:
    script = path.with_suffix(".R")
    script.write_text(BNLEARN)
    seconds, *ends = subprocess.check_output([rscript, script, path], text=True).split()
    return float(seconds), list(zip(ends[::2], ends[1::2], strict=True))


def main(networks: Iterable[str] = NETWORKS) -> None:
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    warnings.simplefilter("ignore", ppl.PplWarning)
    ratios = []
    print("| Network | Search | Seconds | Arcs | BIC |\n|---|---|--:|--:|--:|")
    for name in networks:
        rows = ppl.load(corpus() / "networks" / f"{name}.bif.gz").sample(ROWS, seed=1)
        rows = rows.loc[:, rows.nunique() > 1]  # the peers refuse a constant column
        run_ppl(rows.iloc[:100, :3], "hc")  # no tool's imports are timed
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            rows.to_csv(path, index=False)
            ours = {"ppl hc": run_ppl(rows, "hc"), "ppl default": run_ppl(rows, "auto")}
            peers = {"pyAgrum hc": run_pyagrum(path)}
            if rscript:
                peers["bnlearn hc"] = run_bnlearn(path, rscript)
        for tool, (seconds, arcs) in (ours | peers).items():
            figures = f"{seconds:.2f} | {len(arcs)} | {bic(rows, arcs):,.1f}"
            print(f"| {name} | {tool} | {figures} |", flush=True)
        ratios.append(min(seconds for seconds, _ in peers.values()) / ours["ppl hc"][0])
    ratio = statistics.geometric_mean(ratios)
    print(f"\n`hc` against the faster peer: {ratio:.1f}x (geometric mean).")
    if not rscript:
        print("bnlearn was not run: Rscript was not found.")


if __name__ == "__main__":
    main(sys.argv[1:] or NETWORKS)
