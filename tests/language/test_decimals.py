"""Sums of decimals come out as on paper, even where their terms cancel."""

import random
from fractions import Fraction
from itertools import product

import pytest

import ppl

WAYS = [("exact", "never"), ("enumerate", "never"), ("enumerate", "always")]


@pytest.mark.parametrize("row", ["0.9, 0.1, 1 - 0.9 - 0.1", "0.7, 0.3, 1 - 0.7 - 0.3"])
def test_nothing_is_left_for_the_last_level(row):
    model = ppl.parse(f"var A : {{a, b, c}}; A ~ [{row}]")
    with pytest.raises(ppl.ImpossibleEvidence):
        model.query("P(A | A = c)")


@pytest.mark.parametrize(("backend", "jit"), WAYS)
def test_rows_and_functions_that_cancel(backend, jit):
    model = ppl.parse("""
        var X : {0.9, 0.8}; var A : {a, b, c}; var D : {0, -0.1}
        X ~ uniform; A ~ [X, 0.1, 1 - X - 0.1]; D := X - 0.7 - 0.2
    """)
    result = model.marginals(backend=backend, jit=jit)
    assert (result["A"]["c"], result["D"]["0"]) == pytest.approx((0.05, 0.5))


@pytest.mark.parametrize(("backend", "jit"), WAYS)
def test_comparisons_against_fractions(backend, jit):
    rng = random.Random(1)
    for base in (0, 1999, 100_000_000):
        cents = [rng.sample(range(1, 30), 6) for _ in range(3)]
        texts = [[f"{(base * (at < 2) + c) / 100:.2f}" for c in cents[at]] for at in range(3)]
        model = ppl.parse(
            "\n".join(
                f"var {name} : {{{', '.join(levels)}}}; {name} ~ uniform"
                for name, levels in zip("ABC", texts, strict=True)
            )
        )
        gaps = [Fraction(a) - Fraction(b) - Fraction(c) for a, b, c in product(*texts)]
        for event, count in (
            ("A - B - C = 0", gaps.count(0)),
            ("A - B > C", sum(gap > 0 for gap in gaps)),
        ):
            found = float(model.query(f"P({event})", backend=backend, jit=jit))
            assert found == pytest.approx(count / len(gaps))


def test_small_differences_that_are_real_stay():
    model = ppl.parse("var X : {1, 1.00000000000001, 4000000000000001}; X ~ uniform")
    assert float(model.query("P(X - 1 > 0)")) == pytest.approx(2 / 3)
    assert float(model.query("P(X - 4000000000000000 = 1)")) == pytest.approx(1 / 3)


def test_beside_a_real_variable():
    model = ppl.parse("""
        var X : {0.9, 0.8}; var A : {a, b, c}; var R : real
        X ~ uniform; A ~ [X, 0.1, 1 - X - 0.1]; R ~ normal(0, 1)
    """)
    assert model.query("P(A | R = 1)")["c"] == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("digits", [14, 20])
def test_long_whole_numbers_stay_apart(digits):
    low = 10**digits + 1
    model = ppl.parse(f"var A, B : {{{low}, {low + 1}}}; A ~ uniform; B ~ [0.1, 0.9]")
    for copy in (model, ppl.parse(str(model))):
        assert float(copy.query("P(A = B)")) == pytest.approx(0.5)
        assert float(copy.query("P(A != B)")) == pytest.approx(0.5)
    if digits < 16:
        assert float(model.query("P(A < B)")) == pytest.approx(0.45)
