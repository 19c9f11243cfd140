"""Ctrl-C at awkward moments, each in a process of its own."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, signal, sys, tempfile, time
from ppl.cli.interrupts import clean_interrupts

class Interrupting:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class CrashingAtExit:
    def __del__(self, crash=ctypes.string_at):
        crash(0)

signal.signal(signal.SIGINT, signal.default_int_handler)
with clean_interrupts():
    scratch = tempfile.TemporaryDirectory(dir=".")
    print("begun")
    {moment}
    for _ in range(600):
        time.sleep(0.05)
"""
MODULE = "import signal\nsignal.raise_signal(signal.SIGINT)\nprint('imported')"


@pytest.mark.parametrize(
    ("moment", "output"),
    [
        ("import interrupting", "begun\nimported\n"),
        ("Interrupting()", "begun\n"),
        ("held = CrashingAtExit(); sys.exit(130)", "begun\n"),
    ],
)
def test_the_process_ends_quietly_and_tidies_up(tmp_path, moment, output):
    (tmp_path / "interrupting.py").write_text(MODULE)
    command = [sys.executable, "-B", "-c", PROGRAM.format(moment=moment)]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr) == (130, output, "")
    assert [path.name for path in tmp_path.iterdir()] == ["interrupting.py"]
