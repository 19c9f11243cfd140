import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ppl

CYCLE = """
var A, B, C, D : bool
feature {}: A = B
feature {}: B and C
feature {}: C != D
feature {}: D or A
"""
WEIGHTS = [1.0, -0.7, 0.5, 0.8]
OPEN_CYCLE = CYCLE.format(*"????")


def weights(model):
    return [factor.weight.value for factor in model._ir.factors]


@pytest.mark.parametrize(("prior", "odds"), [("mle", 3), ("laplace", 2)])
def test_a_lone_feature_is_the_log_odds(table, prior, odds):
    fitted = ppl.parse("var A : {a, b}\nfeature ?: A = a").fit(table("A", "a a a b"), prior)
    assert weights(fitted) == approx([math.log(odds)], abs=1e-6)


def test_an_open_factor_reproduces_the_frequencies(table, joint):
    model = ppl.parse("var A, B : {a, b}\nfactor A, B { a, a: ?; a, b: 2; b, a: ?; b, b: 0 }")
    fitted = model.fit(table("A B", "aa aa aa ab ba ba"), "mle")
    assert joint(fitted)[1] == approx([3 / 6, 1 / 6, 2 / 6, 0], abs=1e-6)
    again = fitted.fit(table("A B", "aa ab ab ba"), "mle", refit=True)
    assert joint(ppl.parse(str(again)))[1] == approx([1 / 4, 2 / 4, 1 / 4, 0], abs=1e-6)


def test_a_table_under_a_factor_allows_for_the_normaliser(table):
    model = ppl.parse("var A : {a, b}\nA ~ ?\nfactor A { a: 3; b: 1 }")
    assert float(model.fit(table("A", "a b"), "mle").query("P(A = a)")) == approx(0.5, abs=1e-6)


def test_each_value_of_an_input_has_its_own_normaliser(table):
    model = ppl.parse("input I : {a, b}\nvar A : {a, b}\nfeature ?: A = a and I = a")
    fitted = model.fit(table("I A", "aa aa aa ab ba bb bb bb"), "mle")
    assert weights(fitted) == approx([math.log(3)], abs=1e-6)


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_weights_are_recovered(drawn, gaps):
    rows = drawn(ppl.parse(CYCLE.format(*WEIGHTS)), 40_000, gaps)
    exact = ppl.parse(OPEN_CYCLE).fit(rows)
    assert exact.fit_report.method == "gradient"
    assert weights(exact) == approx(WEIGHTS, abs=0.07)
    with pytest.warns(ppl.PplWarning, match="pseudo-likelihood"):
        pseudo = ppl.parse(OPEN_CYCLE).fit(rows, max_memory=1)
    assert weights(pseudo) == approx(WEIGHTS, abs=0.07)


def test_a_model_too_dense_for_log_z():
    cells = np.random.default_rng(0).random((2000, 36)) < 0.8
    rows = pd.DataFrame(cells, columns=[f"X[{i + 1}]" for i in range(36)])
    model = ppl.parse("""
        var X[1..36] : bool
        feature ?: X[1]
        for i in 1..35 { for j in i + 1..36 { feature 0.0: X[i] = X[j] } }
    """)
    with pytest.warns(ppl.PplWarning, match="pseudo-likelihood"):
        fitted = model.fit(rows, "mle")
    share = cells[:, 0].mean()
    assert weights(fitted)[0] == approx(math.log(share / (1 - share)), abs=1e-5)


def test_a_weight_without_a_finite_best_gets_a_warning(table):
    with pytest.warns(ppl.PplWarning, match="extreme"):
        ppl.parse("var A : {a, b}\nfeature ?: A = a").fit(table("A", "a a"), "mle")
