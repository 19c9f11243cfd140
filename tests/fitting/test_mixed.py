import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import ppl

LEAF = "var K : {a, b}\nvar x : real\nK ~ %s\nx | K ~ %s"
KNOWN = LEAF % ("[0.3, 0.7]", "{a: normal(0, 1); b: normal(3, 2)}")


def test_real_cells_are_scored_and_predicted():
    model = ppl.parse(KNOWN)
    rows = pd.DataFrame({"K": ["a", None, "b"], "x": [0.5, 1.0, None]})
    a, b = 0.3 * stats.norm(0, 1).pdf(1), 0.7 * stats.norm(3, 2).pdf(1)
    score = model.score(rows, "x")
    assert score.log_likelihood == approx(np.log(0.3 * stats.norm.pdf(0.5) * (a + b) * 0.7))
    assert score.rmse == approx(np.sqrt((0.5**2 + 1.1**2) / 2))
    assert model.posteriors(rows)["K=a"].tolist() == approx([1, a / (a + b), 0])
    assert model.predict(rows, "x").tolist() == approx([0, 2.1, 3])
    assert model.impute(rows).values.tolist() == [["a", 0.5], ["b", 1.0], ["b", approx(3)]]


def test_tables_and_formulas_are_fitted_together():
    rows = pd.DataFrame({"K": list("aaaabb") * 10, "x": [1.0, 3, 1, 3, 10, 20] * 10})
    fitted = ppl.parse(str(ppl.parse(LEAF % ("?", "?")).fit(rows, "mle")))
    assert fitted.posteriors(pd.DataFrame({"K": [None]}))["K=a"][0] == approx(2 / 3, abs=1e-5)
    assert fitted.predict(rows[3:5], "x").tolist() == approx([2, 15], abs=1e-3)
    assert ppl.parse(LEAF % ("?", "?")).score(rows, "K", folds=3).error_rate == 0
    with pytest.warns(ppl.PplWarning, match="formula of x .* kept as written"):
        fitted.fit(rows, refit=True)


def test_a_param_gets_its_posterior_mean():
    model = ppl.parse("param p ~ beta(2, 2)\nvar A : bool\nA ~ bernoulli(p)")
    rows = pd.DataFrame({"A": [True] * 8 + [False] * 2})
    assert float(model.fit(rows).query("P(A = true)")) == approx(10 / 14, abs=0.02)
    with pytest.raises(ppl.ModelError, match="param p has no value"):
        model.score(rows)
