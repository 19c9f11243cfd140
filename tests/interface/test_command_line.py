import json
import os
import subprocess
import sys

import pytest

import ppl
from ppl.backends import Answer, Scalar
from ppl.cli import output

PPL = [sys.executable, "-m", "ppl"]
HOSTILE = 'var "[red]名\x1b[2J" : {"größer", "a\u202eb"}\n"[red]名\x1b[2J" ~ [0.25, 0.75]'
needs_terminal = pytest.mark.skipif(not hasattr(os, "openpty"), reason="no pseudo-terminals")


def on_terminal(arguments, encoding):
    reader, terminal = os.openpty()
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    subprocess.run([*PPL, *arguments], stdout=terminal, env=environment, check=True)
    try:
        return os.read(reader, 4096).decode(encoding)
    finally:
        os.close(terminal)
        os.close(reader)


def test_the_main_job(cli, car_file):
    run = cli("run", car_file, "--query", "P(Start | FuelMeter = Half)")
    assert (run.exit_code, run.stderr) == (0, "")
    lines = ["P(Start | FuelMeter = Half)", "  Yes  0.9505", "  No   0.0495", "  backend: exact"]
    assert run.stdout.splitlines() == lines


def test_json_is_what_python_gives(cli, car, car_file):
    own = [result.to_dict() for result in car.run()]
    assert json.loads(cli("run", car_file, "--json").stdout) == own
    assert json.loads(cli("run", car_file, "--query", "--json").stdout) == own
    asked = json.loads(cli("run", car_file, "-q", "P(Fuel)", "--query", "logZ()", "--json").stdout)
    assert [answer["query"] for answer in asked] == ["P(Fuel)", "logZ()"]


def test_every_bad_query_is_reported_before_any_answer(cli, car_file):
    run = cli("run", car_file, "-q", "P(Fuel)", "-q", "P(Stat)", "-q", "P(Fuel = Ja)", "-q", "")
    assert (run.exit_code, run.stdout, run.stderr.count("error:")) == (1, "", 3)


def test_an_evidence_file_joins_every_query(cli, car_file, tmp_path):
    (tmp_path / "half.evid").write_text("1 2 1\n")
    run = cli("run", car_file, "-q", "P(Start = Yes)", "--evidence", tmp_path / "half.evid")
    assert "= 0.9505" in run.stdout


def test_options_reach_the_backend(cli, car_file, fake_backends):
    flags = "--samples 7 --seed 3 --max-memory 32MB --time-limit 1.5 --jit never"
    assert cli("run", car_file, *flags.split()).exit_code == 0
    assert fake_backends.options[:5] == (7, 3, 2**25, 1.5, "never")


@pytest.mark.parametrize(
    "flags",
    [
        "--samples -1",
        "--seed -1",
        "--max-memory much",
        "--time-limit 0",
        "--jit maybe",
        "--compare --backend exact",
        "--backend exakt",
    ],
)
def test_bad_options(cli, car_file, flags):
    run = cli("run", car_file, *flags.split())
    assert (run.exit_code, run.stdout) == (1 if "exakt" in flags else 2, "")
    assert ("Did you mean exact" if "exakt" in flags else flags.split()[0]) in run.stderr


def test_a_missing_file(cli, tmp_path):
    run = cli("check", tmp_path / "absent.ppl")
    assert run.exit_code == 1
    assert "absent.ppl" in run.stderr


@pytest.mark.parametrize(("reliable", "status"), [(False, 3), (True, 0), (None, 0)])
def test_warnings_and_status(cli, car_file, fake_backends, reliable, status):
    fake_backends.outcomes["odd"] = Answer(Scalar(2.0), "odd", False, reliable, ("Take care.",))
    run = cli("run", car_file, "-q", "logZ()", "--backend", "odd", "--json")
    assert (run.exit_code, json.loads(run.stdout)[0]["reliable"]) == (status, reliable)
    assert run.stderr.startswith("warning: ")
    assert run.stderr.endswith("Take care.\n")


def test_an_interrupt_stops_cleanly(cli, car_file, fake_backends):
    fake_backends.outcomes["slow"] = KeyboardInterrupt()
    run = cli("run", car_file, "--backend", "slow")
    assert (run.exit_code, run.stderr) == (130, "Interrupted.\n")


def test_compare(cli, car_file, fake_backends):
    fake_backends.outcomes["odd"] = Answer(Scalar(2.0), "odd", False, None)
    (found,) = json.loads(cli("run", car_file, "-q", "logZ()", "--compare", "--json").stdout)
    errors = {row["backend"]: row["error"] for row in found["comparison"]}
    assert errors == pytest.approx({"exact": 0, "odd": 2})


def test_backends_and_version(cli):
    assert {"auto", "exact", "enumerate"} <= set(json.loads(cli("backends", "--json").stdout))
    assert cli("--version").stdout == f"ppl {ppl.__version__}\n"


def test_examples_overwrite_nothing(cli, car_file, tmp_path):
    assert "car_start.ppl" in cli("examples").stdout
    copy = tmp_path / "new" / "car_start.ppl"
    assert cli("examples", copy.parent).exit_code == cli("examples", copy.parent).exit_code == 0
    assert copy.read_bytes() == car_file.read_bytes()
    copy.write_text("mine")
    assert (cli("examples", copy.parent).exit_code, copy.read_text()) == (1, "mine")


@needs_terminal
@pytest.mark.parametrize(
    ("encoding", "shown"),
    [
        ("utf-8", ["[red]名\\x1b[2J", "a\\u202eb", "0.2500  ██████\r"]),
        ("latin-1", ["größer", "###"]),
    ],
)
def test_a_terminal_gets_bars_and_inert_names(tmp_path, encoding, shown):
    (tmp_path / "odd.ppl").write_text(HOSTILE, "utf-8")
    printed = on_terminal(["run", tmp_path / "odd.ppl"], encoding)
    assert "\x1b" not in printed
    assert [text for text in shown if text not in printed] == []


def test_redirected_output_is_utf8(tmp_path):
    (tmp_path / "odd.ppl").write_text(HOSTILE, "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([*PPL, "run", tmp_path / "odd.ppl"], env=environment)
    assert "名" in printed.decode()


@pytest.mark.parametrize("command", [["run"], ["sample", "-n", "3"]])
def test_a_closed_pipe_is_quiet(car_file, command):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*PPL, *command, car_file], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert run.stderr == b""


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    with output.progress_bar() as progress:
        assert progress is None
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(output, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with output.progress_bar() as progress:
        progress("[bold]Sampling", 0.5)
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "[bold]Sampling" in captured.err
    assert "50%" in captured.err
