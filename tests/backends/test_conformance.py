"""Every backend for discrete models answers rightly, or says that it cannot or is not sure."""

import json
import math
import warnings

import numpy as np
import pytest

import ppl
from ppl.backends import Unsupported, installed_backends

SAMPLERS = ["forward", "rejection", "weighting", "gibbs", "smc"]
BACKENDS = sorted(installed_backends().keys() - {"nuts", "advi"})

MODELS = {
    "directed": """
        var A, B, D : bool
        var C : 1..3
        A ~ bernoulli(0.3)
        B | A ~ { false: bernoulli(0.2); true: bernoulli(0.9) }
        C | A ~ { false: [0.5, 0.5, 0]; true: [0.1, 0.2, 0.7] }
        D := B or C = 3
    """,
    "undirected": """
        var A, B, D : bool
        var C : 1..3
        feature 0.8: A = B
        feature -0.5: B and C > 1
        factor C, D { 1, true: 0; 3, false: 2.5; _: 1 }
        feature 0.6: A or D
        observe A or C != 2
    """,
}
QUERIES = [
    "P(*)",
    "P(* | D)",
    "P(C, A | C in {2, 3})",
    "P(A = true, C != 1 | likelihood(B, [0.2, 0.7]))",
    "P(B or C = 1 | A != D)",
    "E(C * A - 2 * B)",
    "logZ(D)",
    "MAP(* | D)",
]
pytestmark = pytest.mark.filterwarnings("ignore::ppl.PplWarning")


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return ppl.parse(MODELS[request.param])


def numbers(answer):
    if "marginals" in answer:
        return np.array([p for levels in answer["marginals"].values() for p in levels.values()])
    if "joint" in answer:
        return np.array([row["probability"] for row in answer["joint"]])
    return np.array([answer["value"] if "value" in answer else answer["probability"]])


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_answers_are_as_good_as_their_labels(model, backend, query):
    truth = model.query(query, backend="enumerate").to_dict()
    try:
        answer = model.query(query, backend=backend, seed=1).to_dict()
    except Unsupported as refusal:
        assert backend == "forward" or "MAP" in query or (backend, query) == ("gibbs", "logZ(D)")
        assert "exact" in str(refusal)
        return
    json.dumps(answer, allow_nan=False)
    if "assignment" in truth:
        assert answer["assignment"] == truth["assignment"] or answer["reliable"] is not True
        return
    error = abs(numbers(answer) - numbers(truth)).max()
    if answer["exact"]:
        assert error < 1e-8
        assert answer["reliable"] is True
    elif backend in SAMPLERS:
        assert answer["reliable"] is True
        assert error < 0.02
        assert answer["diagnostics"]["samples"] > 0
        assert "stderr" in answer
    else:
        assert answer["reliable"] is not True


@pytest.mark.parametrize("backend", sorted(set(BACKENDS) - {"forward"}))
def test_impossible_evidence_gets_no_answer(backend):
    model = ppl.parse(MODELS["directed"])
    sampled = backend in SAMPLERS
    expected = ppl.InferenceError if sampled else (ppl.InferenceError, ppl.ImpossibleEvidence)
    with pytest.raises(expected):
        model.query("P(B | not A, C = 3)", backend=backend, samples=1000)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_undefined_expression_gets_no_answer(backend):
    with pytest.raises(ppl.QueryError):
        ppl.parse(MODELS["directed"]).query("E(A / B)", backend=backend, samples=1000)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_intervention_leaves_causes_alone(backend):
    answer = ppl.parse(MODELS["directed"]).query("P(A | do(B = true))", backend=backend)
    assert answer["true"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("backend", sorted(set(BACKENDS) - {"forward"}))
def test_evidence_that_leaves_nothing_to_infer(backend):
    model = ppl.parse("var A : bool\nA ~ bernoulli(0.3)")
    assert dict(model.query("P(A | A)", backend=backend)) == {"false": 0, "true": 1}
    assert float(model.query("P(A = false | A)", backend=backend)) == 0
    assert float(model.query("E(2 + 1 | A)", backend=backend)) == pytest.approx(3)
    if backend != "gibbs":
        total = float(model.query("logZ(A)", backend=backend))
        assert total == pytest.approx(math.log(0.3), abs=0.01)
        assert float(model.query("logZ()", backend=backend)) == pytest.approx(0)


@pytest.mark.parametrize("backend", SAMPLERS)
def test_samplers_honour_samples_seed_and_time_limit(backend):
    model = ppl.parse(MODELS["directed"])
    first, again, other = (
        model.marginals(backend=backend, samples=10_007, seed=seed).to_dict()
        for seed in (2**63 - 1, 2**63 - 1, 2**32 - 1)
    )
    assert first == again != other
    assert first["diagnostics"]["samples"] == 10_007
    with warnings.catch_warnings(record=True, action="always") as caught:
        cut = model.marginals(backend=backend, samples=10**12, time_limit=0.05)
    assert cut.diagnostics["stopped_by"] == "time limit"
    assert any("time limit" in str(each.message) for each in caught)
    assert model.marginals(backend=backend, samples=1).reliable is False


@pytest.mark.parametrize("backend", SAMPLERS)
def test_an_event_that_was_never_drawn_is_no_reliable_zero(backend):
    model = ppl.parse("var A, B : bool\nA ~ bernoulli(1e-9)\nB := A")
    for query, truth in [("P(B = true)", 1e-9), ("E(1e12 * B)", 1000)]:
        answer = model.query(query, backend=backend, samples=10_000)
        assert answer.reliable is False or math.isclose(float(answer), truth, rel_tol=0.01)
    assert model.query("P(B)", backend=backend, samples=10_000).stderr["B"]["true"] > 1e-9


@pytest.mark.parametrize("backend", SAMPLERS)
@pytest.mark.parametrize("query", ["P(C = 3, A = false)", "E(5 * (C = 3 and not D))"])
def test_what_the_zeros_rule_out_is_a_reliable_zero(backend, query):
    answer = ppl.parse(MODELS["directed"]).query(query, backend=backend)
    assert (float(answer), answer.stderr, answer.reliable) == (0, 0, True)
    assert answer.diagnostics["stopped_by"] == "precision"


@pytest.mark.parametrize("backend", SAMPLERS)
def test_an_infinite_value_that_was_never_drawn_leaves_no_reliable_mean(backend):
    model = ppl.parse("var Rare, Never : 0..2\nRare ~ [1e-9, 0.5, 0.5]\nNever ~ [0, 0.5, 0.5]")
    for query in ["E(1 / Rare)", "E(log(Rare) + Never)"]:
        answer = model.query(query, backend=backend, samples=10_000)
        assert answer.reliable is False or math.isinf(float(answer))
    answer = model.query("E(1 / Never)", backend=backend, samples=10_000)
    assert answer.reliable is True
    assert float(answer) == pytest.approx(0.75, abs=0.02)
