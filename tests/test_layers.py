"""What each part may import, and what importing ppl may change."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ABOVE_THE_BACKENDS = (
    *("ppl.language", "ppl.grammars", "ppl.formats", "ppl.data", "ppl.learning"),
    *("ppl.api", "ppl.model", "ppl.display", "ppl.cli"),
    *("lark", "duckdb", "pandas", "click", "rich"),
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def output_of(program):
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("folder", ["backends", "ppl/ir", "ppl/network"])
def test_inference_never_imports_the_parser_files_or_terminal(folder):
    found = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)]
    assert found
    banned = tuple(f"{name}." for name in ABOVE_THE_BACKENDS)
    assert [(path, name) for path, name in found if f"{name}.".startswith(banned)] == []


def test_importing_and_compiling_change_no_global_setting():
    output_of("""
import logging, os, random, signal, sys, warnings
import jax, numpy as np

def settings():
    return dict(
        jax.config.values, **os.environ, errors=np.geterr(), printing=np.get_printoptions(),
        filters=list(warnings.filters), show=warnings.showwarning, hook=sys.excepthook,
        depth=sys.getrecursionlimit(), path=list(sys.path), logs=list(logging.root.handlers),
        interrupt=signal.getsignal(signal.SIGINT), random=random.getstate(),
        numpy_random=np.random.get_state()[1].tolist(), encoding=sys.stdout.encoding,
    )

jax.jit(abs)(1)
before = settings()
import ppl
car = ppl.load("models/car_start.ppl")
assert settings() == before
car.marginals(jit="always")
changed = [key for key, value in settings().items() if before.get(key) != value]
assert not changed, changed
assert jax.numpy.ones(1).dtype == "float32"
""")


def test_a_small_query_imports_nothing_heavy():
    printed = output_of("""
import sys
from ppl.cli.group import group
group(["run", "models/car_start.ppl"], standalone_mode=False)
import ppl
ppl.load("models/car_start.ppl").marginals(given={"Start": "No"})["Fuel"]
print("heavy:", sorted({"jax", "pandas", "pyarrow", "scipy", "duckdb", "rich"} & set(sys.modules)))
""")
    assert "0.9505" in printed
    assert printed.endswith("heavy: []\n")
