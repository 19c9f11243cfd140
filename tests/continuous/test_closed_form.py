"""Exact answers, against arithmetic and direct conditioning of the joint normal."""

import json

import numpy as np
import pytest
from scipy import stats

import ppl

HEIGHTS = """
var Group : {tall, short}; var Height : real
Group ~ [0.4, 0.6]
Height | Group ~ { tall: normal(178, 7); short: normal(165, 6) }
"""
TALL, SHORT = stats.norm(178, 7), stats.norm(165, 6)

SWITCHED = """
var S : {a, b}; var X, Y, D : real
S ~ [0.3, 0.7]
X | S ~ { a: normal(0, 1); b: normal(2, 0.5) }
Y | S ~ { a: normal(1 + 2 * X, 1); b: normal(-X / 2, 2) }
D := X - Y
"""


def exact(model, query):
    model = ppl.parse(model) if isinstance(model, str) else model
    answer = model.query(query).to_dict()
    assert answer["backend"] == "exact" and answer["exact"]
    return answer


def test_a_measured_leaf_weighs_by_its_density():
    tall, short = 0.4 * TALL.pdf(170), 0.6 * SHORT.pdf(170)
    found = exact(HEIGHTS, "P(Group = tall | Height = 170)")["probability"]
    assert found == pytest.approx(tall / (tall + short), rel=1e-12)
    assert exact(HEIGHTS, "logZ(Height = 170)")["value"] == pytest.approx(np.log(tall + short))
    assert exact(HEIGHTS, "MAP(* | Height = 190)")["assignment"] == {"Group": "tall"}


def test_a_mixture_has_exact_moments_and_quantiles():
    summary = exact(HEIGHTS, "P(*)")["summary"]["Height"]
    assert summary["mean"] == pytest.approx(170.2)
    assert summary["sd"] ** 2 == pytest.approx(0.4 * 49 + 0.6 * 36 + 0.24 * 13**2)
    for key, p in [("q05", 0.05), ("q50", 0.5), ("q95", 0.95)]:
        assert 0.4 * TALL.cdf(summary[key]) + 0.6 * SHORT.cdf(summary[key]) == pytest.approx(p)


def test_thresholds():
    tall, short = (p * (d.cdf(180) - d.cdf(170)) for p, d in [(0.4, TALL), (0.6, SHORT)])
    assert exact(HEIGHTS, "P(170 < Height, Height <= 180)")["probability"] == pytest.approx(
        tall + short
    )
    found = exact(HEIGHTS, "P(Group | Height > 170, Height < 180)")["marginals"]["Group"]
    assert found["tall"] == pytest.approx(tall / (tall + short))
    far = exact(HEIGHTS, "P(Height > 600)")["log_probability"]
    assert far == pytest.approx(np.log(0.4) + TALL.logsf(600))


def test_thresholds_on_a_count():
    model = "var N : count; N ~ poisson(3)"
    for event, expected in [
        ("N >= 2", 1 - 4 * np.exp(-3)),
        ("N = 2", 4.5 * np.exp(-3)),
        ("N < 1.5", 4 * np.exp(-3)),
    ]:
        assert exact(model, f"P({event})")["probability"] == pytest.approx(expected)
    assert exact(model, "P(N)")["summary"]["N"] == pytest.approx(
        {"mean": 3, "sd": 3**0.5, "q05": 1, "q50": 3, "q95": 6}
    )


def test_the_car_with_real_fuel_matches_the_discrete_one(models):
    car = ppl.load(models / "car_fuel.ppl")
    starts = 0.98 * (0.96 * 0.99 + 0.04 * 0.01)
    assert exact(car, "P(Start = Yes)")["probability"] == pytest.approx(starts)
    assert exact(car, "P(Fuel < 2 | Start = No)")["probability"] == pytest.approx(
        0.02 / (1 - starts)
    )
    assert exact(car, "P(Start = Yes | do(Fuel = 1))")["probability"] == 0


def test_conditional_linear_gaussian():
    weights = np.array(
        [0.3 * stats.norm(1, 5**0.5).pdf(3), 0.7 * stats.norm(-1, 4.0625**0.5).pdf(3)]
    )
    weights /= weights.sum()
    means = np.array([2 / 5 * 2, 2 - 0.125 / 4.0625 * 4])
    answer = exact(SWITCHED, "P(* | Y = 3)")
    assert answer["marginals"]["S"]["a"] == pytest.approx(weights[0])
    assert answer["summary"]["X"]["mean"] == pytest.approx(weights @ means)
    assert answer["summary"]["D"]["mean"] == pytest.approx(weights @ means - 3)
    assert exact(SWITCHED, "E(2 * X + Y + (S = a) | Y = 3)")["value"] == pytest.approx(
        2 * weights @ means + 3 + weights[0]
    )
    assert exact(SWITCHED, "E(X | do(Y = 3))")["value"] == pytest.approx(1.4)
    assert exact(SWITCHED, "P(X > Y | S = a)")["probability"] == pytest.approx(
        stats.norm(-1, 2**0.5).sf(0)
    )
    assert exact(SWITCHED, "E(X | S = a, D = 1)")["value"] == pytest.approx(-1)


def test_a_vague_prior_meets_a_sharp_measurement():
    model = "var X, A, B : real; X ~ normal(0, 1e7); A ~ normal(X, 1e-3); B ~ normal(X, 1e-3)"
    summary = exact(model, "P(X | A = 5, B = 5.002)")["summary"]["X"]
    assert summary["mean"] == pytest.approx(5.001, abs=1e-8)
    assert summary["sd"] == pytest.approx(1e-3 / 2**0.5, rel=1e-5)


def test_outliers_that_cancel_are_not_lost():
    model = """
    var A, B : {l, r}; var X, Y : real
    A ~ [0.25, 0.75]; B := A
    X | A ~ { l: normal(0, 1); r: normal(60, 1) }
    Y | B ~ { l: normal(0, 1); r: normal(60, 1) }
    """
    assert exact(model, "P(A = l | X = 0, Y = 60)")["probability"] == pytest.approx(0.25)


def test_a_point_mass_outweighs_a_density():
    model = """var Dry : bool; var Rain : real
    Dry ~ bernoulli(0.1); Rain ~ if Dry then 0 else exponential(1)"""
    assert exact(model, "P(Dry = true | Rain = 0)")["probability"] == 1
    assert exact(model, "P(Dry = true | Rain = 0.5)")["probability"] == 0
    assert exact(model, "P(Rain)")["summary"]["Rain"]["q05"] == 0


def test_inputs_and_soft_evidence():
    model = "input x : real; var y : bool; y ~ bernoulli(logistic(x))"
    found = exact(model, "P(y = true | x = 1, likelihood(y, [1, 2]))")["probability"]
    assert found == pytest.approx(2 * np.e / (1 + 2 * np.e))
    with pytest.raises(ppl.QueryError, match="input x"):
        exact(model, "P(y)")


@pytest.mark.parametrize(
    ("model", "query", "error", "words"),
    [
        ("var X : real\nX ~ exponential(1)", "P(* | X = -1)", ppl.ImpossibleEvidence, "X = -1"),
        (
            "input s : real; var X : real\nX ~ normal(0, s)",
            "P(X | s = -1)",
            ppl.ModelError,
            r"(?s):2.*sd.*-1",
        ),
        ("var X : real\nX ~ cauchy(0, 1)", "E(X)", ppl.InferenceError, "undefined"),
        (HEIGHTS, "MAP(*)", ppl.QueryError, "Height is a number"),
        ("var X, Y : real; X ~ normal(0, 1); Y := X^2", "P(X | Y = 1)", ppl.QueryError, "noise"),
        (
            "var X, Y : real; X ~ normal(0, 1); Y := 2 * X",
            "P(* | X = 1, Y = 3)",
            ppl.ImpossibleEvidence,
            "Y = 3",
        ),
    ],
)
def test_refusals(model, query, error, words):
    with pytest.raises(error, match=words):
        ppl.parse(model).query(query)


@pytest.mark.parametrize("network", ["ecoli70", "magic-niab"])
def test_gaussian_networks_equal_direct_conditioning(corpus, network):
    cpds = json.loads((corpus / "data" / "gaussian" / f"{network}.json").read_text())["cpds"]
    names, lines = list(cpds), []
    slopes, intercepts = np.zeros((len(names), len(names))), np.zeros(len(names))
    for at, (name, cpd) in enumerate(cpds.items()):
        intercepts[at] = cpd["coefficients"]["(Intercept)"][0]
        terms = [str(intercepts[at])]
        for parent in cpd["parents"]:
            slopes[at, names.index(parent)] = slope = cpd["coefficients"][parent][0]
            terms.append(f'{slope} * "{parent}"')
        body = f"normal({' + '.join(terms)}, sqrt({cpd['variance'][0]}))"
        lines.append(f'var "{name}" : real; "{name}" ~ {body}')
    paths = np.linalg.inv(np.eye(len(names)) - slopes)
    mean = paths @ intercepts
    covariance = paths @ np.diag([cpd["variance"][0] for cpd in cpds.values()]) @ paths.T
    model, random = ppl.parse("\n".join(lines)), np.random.default_rng(3)
    for count in (1, 8, 30):
        seen = random.choice(len(names), count, replace=False)
        values = random.multivariate_normal(mean, covariance)[seen]
        gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        given = ", ".join(f'"{names[at]}" = {x}' for at, x in zip(seen, values, strict=True))
        summary = exact(model, f"P(* | {given})")["summary"]
        means, sds = (np.array([summary[name][key] for name in names]) for key in ("mean", "sd"))
        assert means == pytest.approx(mean + gain @ (values - mean[seen]), abs=1e-9)
        assert sds**2 == pytest.approx(np.diag(covariance - gain @ covariance[seen]), abs=1e-9)
        joint = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
        assert exact(model, f"logZ({given})")["value"] == pytest.approx(joint.logpdf(values))
