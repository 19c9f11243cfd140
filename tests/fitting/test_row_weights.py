"""A row with a weight is that many rows, whatever reads it."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl

TABLES = "var A : ?\nvar B, Y : bool\nA ~ ?\nB | A ~ ?\nY | A, B ~ ?\n"
LINE = "var B : bool\nvar x, y : real\nB ~ ?\nx | B ~ ?\ny | x ~ ?\n"
MEAN = "var y : real\nparam m ~ normal(0, 1)\ny ~ normal(m, 2)\n"

pytestmark = pytest.mark.filterwarnings("ignore::ppl.PplWarning")


def survey(size=120, gaps=()):
    random = np.random.default_rng(1)
    a = random.integers(3, size=size)
    b = random.random(size) < 0.2 + 0.3 * a
    x = random.normal(2 * b, 1).round(3)
    frame = pd.DataFrame(
        {
            "A": np.array(["p", "q", "r"])[a],
            "B": b,
            "Y": random.random(size) < 0.1 + 0.5 * b + 0.15 * a,
            "x": x,
            "y": random.normal(1 + x, 0.5).round(3),
            "W": random.integers(5, size=size) * (1 + b),
        }
    )
    for name in gaps:
        frame[name] = frame[name].astype(object).mask(random.random(size) < 0.2)
    return frame


def repeated(frame, column="W"):
    return frame.loc[frame.index.repeat(frame[column])].drop(columns=column)


def in_pieces(frame):
    """The same weight on each distinct row, in fractions."""
    return pd.concat([frame.assign(W=frame.W * share) for share in (0.3, 0.7)])


def assert_alike(one, other, tolerance=1e-7):
    if isinstance(one, dict | list):
        assert len(one) == len(other)
        for key in one if isinstance(one, dict) else range(len(one)):
            assert_alike(one[key], other[key], tolerance)
    elif isinstance(one, float):
        assert one == pytest.approx(other, rel=tolerance, abs=tolerance)
    else:
        assert one == other


@pytest.mark.parametrize("change", [pd.DataFrame.copy, in_pieces])
@pytest.mark.parametrize(
    ("text", "gaps"),
    [
        (TABLES, ""),
        (TABLES, "AB"),
        (LINE, ""),
        (LINE, "Bx"),
        (
            "var B, Y : bool\nfactor B, Y ~ ?\n".replace("factor B, Y ~ ?", "feature ?: B and Y"),
            "",
        ),
        ("input x : real\nvar Y : bool\nY | x ~ ?\n", ""),
        ("input x : real\nvar y : real\ny ~ normal((x - mean(x)) / sd(x), 1)\n", ""),
    ],
)
def test_a_fit_is_that_of_the_repeated_rows(text, gaps, change):
    model, frame = ppl.parse(text), survey(gaps=gaps)
    weighted, plain = model.fit(change(frame), weights="W"), model.fit(repeated(frame))
    assert weighted.fit_report.rows == plain.fit_report.rows
    assert weighted.fit_report.missing == plain.fit_report.missing
    scores = weighted.score(change(frame), weights="W"), plain.score(repeated(frame))
    assert_alike(*(score.to_dict() for score in scores), tolerance=1e-5)


@pytest.mark.parametrize("settings", [{}, {"folds": 3}, {"folds": 7, "seed": 5}])
def test_a_score_is_that_of_the_repeated_rows(settings):
    frame = survey()
    model = ppl.parse(TABLES).fit(frame)
    weighted = model.score(frame, "Y", weights="W", **settings)
    assert_alike(weighted.to_dict(), model.score(repeated(frame), "Y", **settings).to_dict())


@pytest.mark.parametrize(
    ("gaps", "settings"),
    [
        ("", {}),
        ("", {"real": True}),
        ("", {"target": "Y", "folds": 3}),
        ("", {"method": "tan", "target": "Y"}),
        ("", {"method": "hc", "score": "bdeu"}),
        ("A", {"target": "Y", "ignore": ["x", "y"]}),
    ],
)
def test_a_learned_model_is_that_of_the_repeated_rows(gaps, settings):
    frame = survey(gaps=gaps)
    weighted = ppl.learn(frame, weights="W", **settings)
    plain = ppl.learn(repeated(frame), **settings)
    for name in plain.variables:
        assert (weighted.parents(name), weighted.levels(name)) == (
            plain.parents(name),
            plain.levels(name),
        )
    assert_alike(*(model.score(frame).to_dict() for model in (weighted, plain)), tolerance=1e-6)
    if plain.validation:
        assert_alike(weighted.validation.to_dict(), plain.validation.to_dict())


def test_fractions_of_rows_give_the_same_graph():
    frame = survey()[["A", "B", "Y", "W"]]
    one, other = (ppl.learn(rows, weights="W") for rows in (frame, in_pieces(frame)))
    assert any(map(one.parents, one.variables))
    assert_alike(one.score(frame).to_dict(), other.score(frame).to_dict())


@pytest.mark.parametrize("gaps", ["", "Y"])
def test_an_effect_is_that_of_the_repeated_rows(gaps):
    model, frame, asked = ppl.parse(TABLES), survey(gaps=gaps), {"treatment": "B", "outcome": "Y"}
    plain = model.effect(repeated(frame), **asked)
    assert_alike(model.effect(frame, weights="W", **asked).to_dict(), plain.to_dict())
    pieces = model.effect(in_pieces(frame), weights="W", **asked)
    assert [pieces.effect, *pieces.interval] == pytest.approx(
        [plain.effect, *plain.interval], abs=0.01
    )


def test_a_query_and_a_decision_are_those_of_the_repeated_rows():
    choice = "decision D : bool\nutility U := if D then (if Y then 1 else -1) else 0\n"
    model, frame = ppl.parse(TABLES + choice), survey().assign(D=True)
    for ask in (model.decide, lambda **data: model.query("P(Y | B)", **data)):
        weighted, plain = ask(data=frame, weights="W"), ask(data=repeated(frame))
        assert_alike(weighted.to_dict(), plain.to_dict())


def test_billions_of_rows_are_not_written_out():
    frame = pd.DataFrame({"B": [True, False], "Y": [True, False], "W": [3 * 10**9, 10**9]})
    assert ppl.learn(frame, weights="W", folds=2).query("P(B = true)").probability == pytest.approx(
        0.75
    )


def test_a_row_of_no_weight_is_not_read_but_is_predicted():
    frame = pd.DataFrame({"A": ["p", "never", "q"], "B": ["true", "?!", "false"], "W": [3, 0, 1]})
    fitted = ppl.parse("var A : ?\nvar B : bool\nA ~ ?\nB ~ ?").fit(frame, "mle", weights="W")
    assert fitted.levels("A") == ("p", "q")
    assert (
        list(fitted.predict(frame[["A", "W"]].replace("never", "p"), "B", weights="W"))
        == ["true"] * 3
    )
    with pytest.raises(ppl.DataError, match=r"Row 3 .*'r' is not a level"):
        fitted.score(frame.replace("q", "r"), weights="W")


@pytest.mark.parametrize(
    ("cell", "column", "fault"),
    [
        ("-1", "W", "Row 2, column W: A weight is from 0"),
        ("", "W", "Row 2, column W: A weight cannot be missing"),
        ("many", "W", "Row 2, column W: 'many' is not a number"),
        ("1", "Freq", "no column Freq, for the weights"),
        ("1", "B", "B is a variable of the model"),
        ("1", [1, 2], "a column's name"),
    ],
)
def test_bad_weights_are_named(tmp_path, cell, column, fault):
    (path := tmp_path / "rows.csv").write_text(f"B,W\ntrue,2\nfalse,{cell}\n")
    with pytest.raises(ppl.DataError, match=fault):
        ppl.parse("var B : bool\nB ~ ?").fit(path, weights=column)


def test_weights_are_refused_where_they_have_no_meaning():
    frame = survey()
    with pytest.raises(ppl.DataError, match="steps of a sequence"):
        ppl.parse("sequence\nvar B : bool\nB ~ ?").fit(frame, weights="W")
    with pytest.raises(ppl.DataError, match="steps of a sequence"):
        ppl.learn(frame, sequence=True, weights="W")
    with pytest.raises(ppl.QueryError, match="no data"):
        ppl.parse("var B : bool\nB ~ [0.5, 0.5]").query("P(B)", weights="W")
    tree = ppl.parse("input x : real\nvar Y : bool\nY | x ~ learn(tree)")
    assert str(tree.fit(frame, weights="W")) == str(tree.fit(repeated(frame)))
    with pytest.raises(ppl.DataError, match="needs whole weights"):
        tree.fit(in_pieces(frame), weights="W")


def test_weights_that_stand_for_a_population_bring_a_warning():
    frame, model = survey(), ppl.parse(TABLES)
    with pytest.warns(ppl.PplWarning, match="survey weights"):
        model.fit(frame.assign(W=frame.W * 310.7), weights="W")
    with warnings.catch_warnings(action="error"):
        model.fit(frame.assign(W=frame.W / frame.W.mean()), weights="W")
        model.fit(frame.assign(W=frame.W * 310), weights="W")


def test_dayton_is_the_same_as_its_expanded_rows():
    path = Path(os.environ.get("PPL_CORPUS", "absent"), "data", "dayton.csv")
    if not path.exists():
        pytest.skip("needs the corpus")
    expanded = repeated(pd.read_csv(path), "Freq")
    assert str(ppl.learn(path, weights="Freq")) == str(ppl.learn(expanded))


@pytest.mark.slow
def test_nuts_gives_the_conjugate_posterior_and_its_leave_one_out():
    frame = pd.DataFrame({"y": [1.0, 4.0, -2.0], "W": [10.5, 20.25, 0.5]})
    precision = 1 + frame.W.sum() / 4
    fitted = ppl.parse(MEAN).fit(frame, weights="W")
    found = fitted.fit_report.parameters["m"]
    assert found["mean"] == pytest.approx(frame.W @ frame.y / 4 / precision, abs=0.03)
    assert found["sd"] == pytest.approx(precision**-0.5, rel=0.07)
    gone = np.minimum(frame.W, 1)
    left = precision - gone / 4
    errors, variance = frame.y - (frame.W @ frame.y - gone * frame.y) / 4 / left, 4 + 1 / left
    exact = frame.W @ (-(errors**2) / variance / 2 - np.log(2 * np.pi * variance) / 2)
    assert fitted.score(frame, loo=True, weights="W").elpd_loo == pytest.approx(exact, abs=0.2)


@pytest.mark.slow
def test_each_copy_of_a_row_has_its_own_unknown_number():
    text = "var u, y : real\nparam m ~ normal(0, 3)\nu ~ student_t(30, m, 2)\ny ~ normal(u, 0.5)\n"
    frame = pd.DataFrame({"y": [1.0, 2.0], "W": [8, 8]})
    found = ppl.parse(text).query("P(m)", data=frame, weights="W").summary["m"]
    assert found["sd"] == pytest.approx((1 / 9 + 16 / 4.4) ** -0.5, rel=0.15)
    with pytest.raises(ppl.DataError, match="needs whole weights"):
        ppl.parse(text).fit(frame.assign(W=0.5), weights="W")


@pytest.mark.parametrize("option", ["weights", "sheet"])
@pytest.mark.parametrize(
    "command",
    [
        ("independent", "models/sprinkler.ppl", "Rain"),
        ("independent", "models/sprinkler.ppl", "Rain", "Sprinkler"),
        ("draw", "tests/compatibility/format_1.fit", "--forest"),
    ],
)
def test_a_command_without_data_refuses_weights_and_a_sheet(cli, tmp_path, command, option):
    name, model, *rest = command
    output = ["-o", tmp_path / "forest.svg"] * (name == "draw")
    result = cli(name, Path(__file__).parents[2] / model, *rest, *output, f"--{option}", "W")
    assert result.exit_code
    assert f"no data to take the {option} from" in result.stderr
