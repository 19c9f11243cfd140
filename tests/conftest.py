import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from ppl.cli.group import group

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def corpus():
    """The folder of public networks and data sets that PPL_CORPUS names."""
    folder = os.environ.get("PPL_CORPUS")
    if not folder:
        pytest.skip("PPL_CORPUS is not set")
    assert Path(folder).is_dir(), f"PPL_CORPUS names no folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def models():
    """The folder of example models."""
    return ROOT / "models"


@pytest.fixture(scope="session")
def cli():
    """Runs `ppl` in this process. The result has `exit_code`, `stdout` and `stderr`."""

    def run(*arguments):
        return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)

    return run
