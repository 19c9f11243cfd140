"""Error, honesty and speed of the approximate backends, beside pyAgrum's.

python -m benchmarks.approximate [speed | coverage | auto | errors] [NAME ...] [--memory 32MB]

Error is each variable's largest absolute error, averaged. With no part named, all four run.
"""

import argparse
import json
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyagrum

import ppl
from benchmarks.harness import corpus, heading, row, unzipped

PEERS = {
    "weighting": pyagrum.WeightedSampling,
    "gibbs": pyagrum.GibbsSampling,
    "bp": pyagrum.LoopyBeliefPropagation,
    "rejection": pyagrum.MonteCarloSampling,
}
BACKENDS = ["rejection", "weighting", "gibbs", "smc", "meanfield", "structured", "bp"]
SECONDS = 1.0


class Case(NamedTuple):
    path: Path
    model: ppl.Model
    given: dict[str, str]
    truth: dict[str, dict[str, float]]

    def error(self, marginals) -> float:
        return statistics.mean(
            max(abs(marginals[name][level] - p) for level, p in levels.items())
            for name, levels in self.truth.items()
        )

    def timed(self, **options):
        started = time.perf_counter()
        result = self.model.marginals(given=self.given, **options)
        return result, time.perf_counter() - started


def every_name() -> list[str]:
    paths = [*(corpus() / "networks").glob("*.bif.gz"), *(corpus() / "uai").glob("*.uai.gz")]
    return sorted(path.name.split(".")[0] for path in paths)


def load(name: str) -> Case:
    path = corpus() / "networks" / f"{name}.bif.gz"
    if path.exists():
        expected = json.loads((path.parent / "expected.json").read_text())[name]
        return Case(path, ppl.load(path), expected["evidence"], expected["marginals"])
    path = corpus() / "uai" / f"{name}.uai.gz"
    model = ppl.load(path)
    names = list(model.variables)
    seen = list(map(int, path.with_suffix(".evid").read_text().split()))[1:]
    pairs = zip(seen[::2], seen[1::2], strict=True)
    given = {names[at]: model.levels(names[at])[level] for at, level in pairs}
    numbers = iter(path.with_suffix(".MAR").read_text().split()[2:])
    truth = {}
    for variable in names:
        chances = [float(next(numbers)) for _ in range(int(next(numbers)))]
        truth[variable] = dict(zip(model.levels(variable), chances, strict=True))
    return Case(path, model, given, truth)


def run_peer(case: Case, backend: str, seconds: float, seed: int = 1) -> tuple[float, float]:
    """pyAgrum's error after this long, and its samples a second."""
    with unzipped(case.path.name.split(".")[0]) as plain:
        network = pyagrum.loadBN(plain)
    pyagrum.initRandom(seed)
    engine = PEERS[backend](network)
    engine.setEvidence(case.given)
    engine.setMaxTime(seconds)
    if backend != "bp":
        engine.setEpsilon(1e-300)
        engine.setMinEpsilonRate(1e-300)
        engine.setMaxIter(10**9)
    started = time.perf_counter()
    engine.makeInference()
    rate = engine.nbrIterations() / (time.perf_counter() - started)
    marginals = {
        name: dict(zip(network[name].labels(), engine.posterior(name).tolist(), strict=True))
        for name in case.truth
    }
    return case.error(marginals), rate


def speed(names: list[str], memory: str) -> None:
    """Warm, and for equal time. The error of Gibbs is a mean over three seeds."""
    heading(
        *("network", "weighting, samples/s", "pyAgrum", "ratio"),
        *("gibbs, error", "pyAgrum", "ratio"),
    )
    speeds, errors = [], []
    for name in names or ["alarm", "hepar2", "andes"]:
        case, endless = load(name), {"samples": 10**12, "time_limit": SECONDS}
        case.timed(backend="weighting", samples=1000)
        case.timed(backend="gibbs", samples=1000)
        result, seconds = case.timed(backend="weighting", **endless)
        rate = result.diagnostics["samples"] / seconds
        peer_rate = run_peer(case, "weighting", SECONDS)[1]
        runs = {seed: case.timed(backend="gibbs", seed=seed, **endless) for seed in (1, 2, 3)}
        error = statistics.mean(case.error(result) for result, _ in runs.values())
        peer = statistics.mean(run_peer(case, "gibbs", t, seed)[0] for seed, (_, t) in runs.items())
        speeds.append(rate / peer_rate)
        errors.append(peer / error)
        row(name, rate, peer_rate, speeds[-1], error, peer, errors[-1])
    mean = statistics.geometric_mean
    row("geometric mean", "", "", mean(speeds), "", "", mean(errors))


def coverage(names: list[str], memory: str) -> None:
    """How often 1.96 standard errors reach the truth, in answers that were called reliable."""
    heading("backend", "answers", "reliable", "intervals", "covered")
    cases = [load(name) for name in names or ["asia", "child", "insurance", "hepar2", "CSP_12"]]
    for backend in ["rejection", "weighting", "gibbs", "smc"]:
        hits, verdicts = [], []
        for case, seed in ((case, seed) for case in cases for seed in range(10)):
            try:
                result, _ = case.timed(backend=backend, samples=20_000, seed=seed, max_memory="1MB")
            except ppl.InferenceError:
                continue
            verdicts.append(result.reliable)
            errors = result.stderr
            hits += [
                abs(result[name][level] - p) <= 1.96 * errors[name][level]
                for name, levels in case.truth.items()
                for level, p in levels.items()
                if result.reliable and 0.01 < p < 0.99 and errors[name][level]
            ]
        row(backend, len(verdicts), sum(verdicts), len(hits), f"{np.mean(hits):.1%}")


def auto(names: list[str], memory: str) -> None:
    heading("model", f"auto in {memory}", "reliable", "error", "seconds")
    for name in names or every_name():
        case = load(name)
        try:
            result, seconds = case.timed(max_memory=memory)
        except (ppl.TooLarge, ppl.InferenceError) as failure:
            row(name, type(failure).__name__, "", "", "")
        else:
            row(name, result.backend, result.reliable, case.error(result), seconds)


class Outcome(NamedTuple):
    reliable: bool | None
    error: float
    seconds: float
    peer_error: float | None


def outcome_of(case: Case, backend: str, memory: str) -> Outcome | None:
    options = {"backend": backend, "max_memory": memory}
    try:
        try:
            case.timed(time_limit=0.01, **options)
        except ppl.TooLarge:  # as when that was too short to compile
            case.timed(time_limit=5 * SECONDS, **options)
        result, seconds = case.timed(time_limit=SECONDS, **options)
    except (ppl.TooLarge, ppl.InferenceError):
        return None
    # pyAgrum cannot read child, and on larger files it may overrun its time limit by minutes.
    is_small = case.path.stat().st_size < 20_000 and len(case.model.variables) < 250
    is_read = ".bif" in case.path.suffixes and not case.path.name.startswith("child")
    peer = (
        run_peer(case, backend, seconds)[0] if backend in PEERS and is_small and is_read else None
    )
    return Outcome(result.reliable, case.error(result), seconds, peer)


def errors(names: list[str], memory: str) -> None:
    """Each backend, warm and within a time limit. pyAgrum approximates only directed models."""
    heading("model", "backend", "reliable", "error", "seconds", "pyAgrum's error")
    outcomes: dict[str, list[Outcome]] = {backend: [] for backend in BACKENDS}
    for name in names or every_name():
        case = load(name)
        for backend in BACKENDS:
            if outcome := outcome_of(case, backend, memory):
                outcomes[backend].append(outcome)
                row(name, backend, *outcome[:-1], outcome.peer_error or "")
            else:
                row(name, backend, "no answer", "", "", "")
    print()
    summarise(outcomes)


def summarise(outcomes: dict[str, list[Outcome]]) -> None:
    heading(
        *("backend", "answers", "median error", "median seconds"),
        *("reliable", "worst of those", "pyAgrum's error, times ours"),
    )
    for backend, found in outcomes.items():
        if not found:
            continue
        trusted = [each.error for each in found if each.reliable]
        # Below the single precision in which pyAgrum reads BIF, both are exact.
        ratios = [max(e.peer_error, 1e-7) / max(e.error, 1e-7) for e in found if e.peer_error]
        medians = np.median([(each.error, each.seconds) for each in found], axis=0)
        ratio = f"{statistics.geometric_mean(ratios):.1f} on {len(ratios)}" if ratios else ""
        row(backend, len(found), *medians, len(trusted), max(trusted, default=""), ratio)


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (speed, coverage, auto, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--memory", default="32MB")
    chosen = parser.parse_args(arguments or [])
    with warnings.catch_warnings(action="ignore", category=ppl.PplWarning):
        for name in [chosen.part] if chosen.part else parts:
            parts[name](chosen.names, chosen.memory)
            print()


if __name__ == "__main__":
    main(sys.argv[1:])
