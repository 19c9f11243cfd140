"""Explanations where a float, a sample or a word could mislead."""

import math

import numpy as np
import pytest

import ppl

RARE = ppl.parse("""
    var Ill, Sign[1..4], Test : bool; Ill ~ bernoulli(0.5); Test := Ill
    for i in 1..4 { Sign[i] ~ bernoulli(if Ill then 1e-100 else 0.5) }
""")


@pytest.mark.parametrize(("level", "text"), [("true", "1.600e-399"), ("false", "1 - 1.600e-399")])
def test_a_probability_beyond_floats_is_not_called_certain(level, text):
    with pytest.warns(ppl.PplWarning, match="count as 0"):
        found = RARE.explain(f"P(Ill = {level} | Sign[1], Sign[2], Sign[3], Sign[4])")
    assert f"is {text}." in repr(found)
    assert "would change the answer" not in repr(found)
    log = math.log(16) - 400 * math.log(10)
    assert found.log_probability == pytest.approx(log if level == "true" else 0)


def test_a_rare_outcome_keeps_its_information_and_its_shares():
    bits = 2e-100 * (math.log2(5e99) + math.log2(math.e))
    assert RARE.explain("P(Ill | Sign[1])").next["Test"] == pytest.approx(bits, rel=1e-9, abs=0)
    model = ppl.parse("var A, B : bool; A ~ bernoulli(1e-20); B ~ bernoulli(if A then 1 else 0.25)")
    assert model.explain("P(A | B)").contributions["B"] == pytest.approx(-3e-20, rel=1e-9, abs=0)


def test_asking_about_one_level_has_its_variable_as_the_target(models):
    car = ppl.load(models / "car_start.ppl")
    level, whole = (car.explain(f"P(FuelMeter{x} | Start = No)") for x in (" = Half", ""))
    assert level.next == pytest.approx(whole.next)
    assert level.sensitivity[0].flips_to == "Empty"


def test_sampled_errors_cover_findings_that_were_never_first():
    model = ppl.parse("""
        var Cause, Sign[1..60] : bool; Cause ~ bernoulli(0.1)
        for i in 1..60 { Sign[i] ~ bernoulli(if Cause then 0.9 else 1e-4) }
    """)
    found = model.explain("P(Cause = true)", {f"Sign[{i}]": True for i in range(1, 61)}, samples=32)
    shares, errors = (np.array([*each.values()]) for each in (found.contributions, found.stderr))
    assert shares.min() < 1e-6
    assert (np.abs(shares - 0.9 / 60) < 3 * errors).all()


@pytest.mark.parametrize("query", ["P(A / B > 1 | B != 0)", "P(A | B != 0 and A / B > 1)"])
def test_no_prior_is_made_up_for_what_is_undefined_without_a_finding(query):
    with pytest.raises(ppl.QueryError, match="A / B > 1 can be undefined"):
        ppl.parse("var A, B : 0..2; A ~ uniform; B ~ uniform").explain(query)


def test_two_factors_on_one_pair_are_told_apart_and_give_one_path():
    model = ppl.parse("""
        var A, B, C : {on, off}; feature 1: A = B; feature 2: A = on and B = on; feature 1: B = C
    """)
    found = model.explain("P(A | C = on)")
    entries = [entry.entry for entry in found.sensitivity]
    assert len(set(entries)) == len(entries)
    assert "weight(A = on, B = on) in factor 2" in entries
    assert len(found.paths["C"]) == 1
    assert "the only path" in model.independent("A", "C", "B").reason


def test_a_finding_that_the_model_observes_is_already_known():
    model = ppl.parse("var A, B : bool; A ~ uniform; B ~ bernoulli(0.2 + A / 2); observe B")
    assert "B  0  already known" in repr(model.explain("P(A | B)"))


def test_slopes_past_the_memory_limit_are_left_out_with_no_claim():
    model = ppl.parse("var A, B : 1..40; A ~ uniform; B | A ~ { 1: 1; _: uniform }")
    with pytest.warns(ppl.PplWarning, match="hinges on is left out"):
        found = model.explain("P(A | B = 1)", max_memory="1MB")
    assert "hinges" not in repr(found)


def test_hints_name_only_what_explain_can_do(models):
    with pytest.raises(ppl.TooLarge, match="always exact"):
        ppl.load(models / "car_start.ppl").explain("P(Start | Fuel = Yes)", max_memory=8)
    with pytest.raises(ppl.ModelError, match="explain the result"):
        ppl.parse("var A : bool; A ~ ?").explain("P(A)")


def test_given_is_variables_alone(models):
    car = ppl.load(models / "car_start.ppl")
    assert car.independent("Fuel", "SparkPlugs", None)
    for given in ("Fuel=Yes", "Fuel, SparkPlugs"):
        with pytest.raises(ppl.QueryError, match="by itself, as Fuel,"):
            car.independent("Start", "FuelMeter", given)
