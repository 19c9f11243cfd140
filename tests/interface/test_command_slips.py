"""Slips at the command line that must lose nothing and say what went wrong."""

import subprocess
import sys

MODEL = "# keep me\nvar A, B : bool\nA ~ uniform\nB ~ bernoulli(0.999)\n"


def run(folder, command, *arguments):
    (folder / "m.ppl").write_text(MODEL)
    line = [sys.executable, "-m", "ppl", command, "m.ppl", *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


def test_converting_a_file_onto_itself_keeps_it(tmp_path):
    done = run(tmp_path, "convert", "./m.ppl")
    assert done.returncode == 1
    assert "over itself" in done.stderr
    assert (tmp_path / "m.ppl").read_text() == MODEL


def test_a_comment_in_one_condition_hides_no_other(tmp_path):
    given = ["--given", "A # why", "--given", "", "--given", "not B"]
    assert run(tmp_path, "sample", "-n", "1", *given).stdout.split() == ["A,B", "true,false"]


def test_an_error_names_its_query_among_several(tmp_path):
    done = run(tmp_path, "run", "--json", "-q", "P(A)", "-q", "P(B | A, not A)")
    assert done.returncode == 1
    assert "The query was P(B | A, not A)." in done.stderr
