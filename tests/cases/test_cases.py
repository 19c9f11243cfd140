"""Runs each model in this folder through the command line. Its comments say what must come out.

`# expect 0.3`, `# expect level=0.3` or `# expect X=1 Y=0` follows a query. `# also:` lists further
backends, which must come within 0.02. `# error:` lists words of the message. `# needs:` marks a
model with real variables.
"""

import json
import re
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).parent.glob("*.ppl"))


def noted(path, key):
    found = re.search(rf"^# {key}:(.*)", path.read_text("utf-8"), re.MULTILINE)
    return found[1].split() if found else []


def runs():
    for path in CASES:
        if not noted(path, "error"):
            for backend in ["auto", "exact", *noted(path, "also")]:
                yield pytest.param(path, backend, id=f"{path.stem}-{backend}")


@pytest.mark.parametrize(("path", "backend"), list(runs()))
def test_stated_results(cli, path, backend):
    expected = re.findall(r"^query .*# expect (.*)", path.read_text("utf-8"), re.MULTILINE)
    tolerance = 1e-8 if backend in ("auto", "exact", "enumerate") else 0.02
    run = cli("run", path, "--backend", backend, "--json")
    assert run.exit_code == 0, run.stderr
    answers = json.loads(run.stdout)
    assert answers
    for answer, stated in zip(answers, expected, strict=True):
        assert backend in ("auto", answer["backend"])
        assert answer["exact"] or tolerance == 0.02
        pairs = dict(pair.split("=") for pair in stated.split() if "=" in pair)
        if "assignment" in answer:
            assert answer["assignment"] == pairs
        elif pairs:
            (marginal,) = answer["marginals"].values()
            for level, probability in pairs.items():
                assert marginal[level] == pytest.approx(float(probability), abs=tolerance)
        else:
            found = answer["value"] if "value" in answer else answer["probability"]
            assert found == pytest.approx(float(stated), abs=tolerance)


@pytest.mark.parametrize("backend", ["auto", "exact"])
@pytest.mark.parametrize("path", [p for p in CASES if noted(p, "error")], ids=lambda p: p.stem)
def test_stated_errors(cli, path, backend):
    run = cli("run", path, "--backend", backend)
    assert (run.exit_code, run.stdout) == (1, "")
    for word in noted(path, "error"):
        assert word in run.stderr
