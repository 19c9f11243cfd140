"""Runs the examples of each page, in order, in a folder that holds a copy of models/.

`pycon` blocks are doctests. In `console` blocks each `$ ppl` line is run and its output compared,
with `...` for anything. `ppl` blocks must parse. A block with `title=NAME` is saved by that name.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path
from textwrap import dedent

import pytest

import ppl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)(?: title=(\S+))?\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_console(cli, block, place):
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        line, _, expected = entry.replace("\\\n", " ").partition("\n")
        program, *arguments = shlex.split(line, comments=True)
        if program != "ppl":
            continue
        run = cli(*arguments)
        report = f"{place}: $ {line}\n--- expected\n{expected}--- got\n{run.output}"
        assert doctest.OutputChecker().check_output(expected, run.output, LENIENT), report
        # An ellipsis must not hide a failure.
        assert run.exit_code in (0, 3) or "error" in expected.lower(), report


def run_pycon(block, namespace, page, line):
    test = doctest.DocTestParser().get_doctest(block, {}, page.name, str(page), line)
    test.globs, report = namespace, []
    runner = doctest.DocTestRunner(optionflags=LENIENT, verbose=False)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


def run_page(cli, page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for found in BLOCK.finditer(text):
        kind, title, block = found[2], found[3], dedent(found[4])
        line = text.count("\n", 0, found.start()) + 1
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(block, "utf-8")
        if kind == "ppl":
            ppl.parse(block)
        elif kind == "console":
            run_console(cli, block, f"{page.name}:{line}")
        elif kind == "pycon":
            run_pycon(block, namespace, page, line)


@pytest.fixture
def folder(models, tmp_path, monkeypatch):
    shutil.copytree(models, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(cli, folder, page):
    run_page(cli, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    targets = re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "pycon\n>>> 1 + 1\n3",
        "console\n$ ppl run models/car_start.ppl\nsomething else",
        "console\n$ ppl run absent.ppl\n...",
        "ppl\nvar",
    ],
)
def test_a_wrong_example_fails(cli, folder, block):
    (folder / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises((AssertionError, ppl.ModelError)):
        run_page(cli, folder / "page.md")
