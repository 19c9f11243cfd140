"""What the commands write can be read by people, and by ppl."""

import re

import pytest
from pytest import approx

import ppl

NOISY = """var A, B : bool; var Y : {%s}; A ~ uniform; B ~ uniform
Y | A, B ~ noisy_or(off: no) {A: %s; B: %s; leak: %s}"""


@pytest.mark.parametrize("levels", ["no, yes", "yes, no"])
def test_a_fitted_noisy_or_is_still_one(levels, cli, tmp_path):
    rows = ppl.parse(NOISY % (levels, 0.8, 0.3, 0.03)).sample(50_000, seed=1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "open.ppl").write_text(NOISY % (levels, "?", "?", "?"))
    printed = cli("fit", tmp_path / "open.ppl", tmp_path / "rows.csv").stdout
    for text in (printed, str(ppl.load(tmp_path / "open.ppl").fit(rows))):
        chances = re.findall(r": +(0\.\d+)\n", text.partition("noisy_or")[2])
        assert list(map(float, chances)) == approx([0.8, 0.3, 0.03], abs=0.03)


def test_learned_tables_have_seven_digits(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("A\np\nq\nq\n")
    arguments = "learn", tmp_path / "rows.csv", "--prior", "mle"
    cli(*arguments, "-o", tmp_path / "learned.ppl")
    for text in (cli(*arguments).stdout, (tmp_path / "learned.ppl").read_text()):
        assert "[p: 0.3333333, q: 0.6666667]" in text


def test_each_fitted_row_of_a_partly_open_table_has_its_count(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("A,B\np,x\nq,x\nq,y\nr,y\n")
    (tmp_path / "open.ppl").write_text(
        "var A : {p, q, r, s}; var B : {x, y}; A ~ uniform\nB | A ~ {p: [0.9, 0.1]; s: ?; _: ?}"
    )
    printed = cli("fit", tmp_path / "open.ppl", tmp_path / "rows.csv").stdout
    assert (
        "p: [x: 0.9, y: 0.1] s: [x: 0.5, y: 0.5] # no rows _: [x: 0.4, y: 0.6] # 3 rows"
        in " ".join(printed.split())
    )


def test_a_few_errors_are_not_called_perfect(table):
    model = ppl.parse("var A : {p, q}; A ~ [0.9, 0.1]")
    assert "accuracy over 99.9%" in str(model.score(table("A", "p " * 3000 + "q"), "A"))


def test_a_report_spells_out_control_characters(table):
    model = ppl.parse('var A, "B\x1b" : {p, q}; A ~ ?; "B\x1b" ~ uniform')
    assert "no column: B\\x1b" in repr(model.fit(table("A", "p q")).fit_report)
