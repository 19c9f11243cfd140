"""What the benchmarks share."""

import gzip
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def corpus() -> Path:
    folder = os.environ.get("PPL_CORPUS")
    if not folder:
        raise SystemExit("Set PPL_CORPUS to the folder that holds networks/, uai/ and data/.")
    return Path(folder)


@contextmanager
def unzipped(name: str) -> Iterator[str]:
    """The path of a network as plain BIF, which is all that pyAgrum reads."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.bif")
        path.write_bytes(gzip.decompress((corpus() / "networks" / f"{name}.bif.gz").read_bytes()))
        yield str(path)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def process(command: Sequence[str]) -> tuple[float, float, str]:
    """The seconds, peak megabytes and output of a command, which may cache its bytecode."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def duration(taken: float) -> str:
    if taken < 1e-3:
        return f"{taken * 1e6:.3g} µs"
    return f"{taken * 1e3:.3g} ms" if taken < 1 else f"{taken:.3g} s"


def heading(*titles: str) -> None:
    row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def row(*cells: object) -> None:
    shown = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(shown)} |", flush=True)


def run_parts(parts: Sequence[Callable[[list[str]], None]], words: Sequence[str]) -> None:
    """Run the parts that the words name, or all. The other words name what they run on."""
    named = {part.__name__: part for part in parts}
    for name in [word for word in words if word in named] or named:
        named[name]([word for word in words if word not in named])
        print()
