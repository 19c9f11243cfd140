"""Effective samples a second against NumPyro, whole process, and accuracy against posteriordb.

Each side is a fresh process that reads a CSV file. ppl has its default settings, and NumPyro keeps
as many draws as ppl did. The effective size is the smallest bulk ESS of any parameter.
Name some of the models on the command line to run only those.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.harness import corpus, process

EXAMPLES = Path(__file__).parent.parent / "models"
PEER = str(Path(__file__).with_name("posteriors_numpyro.py"))

# The plain text of each posteriordb model, with no help for the sampler.
POSTERIORDB = {
    "eight_schools": (EXAMPLES / "eight_schools.ppl").read_text(encoding="utf-8"),
    "kidiq": """
        input mom_hs, mom_iq : real; var kid_score : real
        param beta[1..3] ~ flat; param sigma ~ half_cauchy(2.5)
        kid_score ~ normal(beta[1] + beta[2] * mom_hs + beta[3] * mom_iq, sigma)""",
    "earnings": """
        input height, male : real; var earn : real
        param beta[1..3] ~ flat; param sigma ~ half_flat
        earn ~ lognormal(beta[1] + beta[2] * height + beta[3] * male, sigma)""",
    "sblrc": """
        input x1, x2, x3, x4, x5 : real; var y : real
        param beta[1..5] ~ normal(0, 10); param sigma ~ half_normal(10)
        y ~ normal(beta[1]*x1 + beta[2]*x2 + beta[3]*x3 + beta[4]*x4 + beta[5]*x5, sigma)""",
}
SIMULATED = ("logistic_regression", "mixture", "varying_intercepts")

OURS = """
import sys, numpy, ppl
text, data, output = sys.argv[1:]
model = ppl.parse(text)
result = model.query("P(*)", data=data)
assert result.reliable, result.warnings
numpy.savez(output, **{name: x for name, x in result.draws.items() if name not in model.variables})
"""


def timed(arguments: list[str], output: Path) -> tuple[float, float, dict[str, np.ndarray]]:
    """The seconds that a process took, its smallest effective size, and its draws."""
    seconds = process([sys.executable, *arguments, str(output)])[0]
    draws = dict(np.load(output))
    sizes = [array_stats.ess(values, chain_axis=0, draw_axis=1) for values in draws.values()]
    return seconds, min(float(np.min(size)) for size in sizes), draws


def accuracy(draws: dict[str, np.ndarray], reference: Path) -> str:
    """The worst error of a mean, in reference sds, and of an sd."""
    known = json.loads(reference.read_text(encoding="utf-8"))["parameters"]
    means = max(abs(draws[name].mean() - k["mean"]) / k["sd"] for name, k in known.items())
    sds = max(abs(draws[name].std() / k["sd"] - 1) for name, k in known.items())
    verdict = "" if means <= 0.1 and sds <= 0.1 else " FAILS"
    return f"{means:.3f} sd, {sds:.1%}{verdict}"


def main() -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    folder = corpus() / "data" / "posteriordb"
    cases = {name: (text, folder / f"{name}.csv") for name, text in POSTERIORDB.items()}
    for name in SIMULATED:
        text = (EXAMPLES / f"{name}.ppl").read_text(encoding="utf-8")
        cases[name] = text, EXAMPLES / f"{name}.csv"
    print("| Model | ppl: s | ESS | NumPyro: s | ESS | Ratio of ESS/s | Worst mean and sd |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "draws.npz"
        text, data = cases["eight_schools"]
        timed(["-c", OURS, text, str(data)], output)  # so that both sides find their bytecode
        timed([PEER, "eight_schools", str(data), "400"], output)
        for name in [name for name in sys.argv[1:] if name in cases] or cases:
            text, data = cases[name]
            seconds, size, draws = timed(["-c", OURS, text, str(data)], output)
            kept = next(iter(draws.values())).size
            peer_seconds, peer_size, _ = timed([PEER, name, str(data), str(kept)], output)
            ratios.append(size / seconds / (peer_size / peer_seconds))
            reference = data.with_suffix(".reference.json")
            print(
                f"| {name} | {seconds:.1f} | {size:,.0f} | {peer_seconds:.1f} | {peer_size:,.0f} | "
                f"{ratios[-1]:.2f} | {accuracy(draws, reference) if name in POSTERIORDB else ''} |"
            )
    print(f"| Geometric mean | | | | | {geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
