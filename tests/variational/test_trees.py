"""Without loops, `bp` and `structured` are exact."""

import math

import numpy as np
import pytest
from scipy.stats import binom

import ppl
from ppl.backends import Unsupported
from ppl.errors import ImpossibleEvidence, QueryError
from ppl.language import parse_model

TREE = [(0, 1), (3, 1, 2), (4, 3), (1, 5), (1, 0), (6, 7)]
PAIR = "var A, B : 0..2\nA ~ uniform\nB | A ~ { 0: [0.5, 0.5, 0]; _: [0, 0.25, 0.75] }"


@pytest.mark.parametrize("backend", ["bp", "structured"])
@pytest.mark.parametrize("seed", range(6))
def test_every_query_matches_the_full_table(ask, markov, backend, seed):
    model, weights = markov(TREE, seed, strength=2, zeros=0.2 * (seed % 2))
    v = np.indices(weights.shape)
    weights = weights * (v[5] == 0)
    joint = weights / weights.sum()

    def exactly(query):
        found = ask(model, query, backend)
        assert (found.exact, found.reliable, found.backend) == (True, True, backend)
        return found.estimate

    marginals = exactly("P(* | V5 = 0)").probabilities
    for at in range(8):
        assert marginals[f"V{at}"] == pytest.approx(np.einsum(joint, range(8), [at]))
    assert exactly("logZ(V5 = 0)").value == pytest.approx(math.log(weights.sum()))
    table = exactly("P(V4, V0, V2 | V5 = 0)").probabilities
    assert table == pytest.approx(np.einsum(joint, range(8), [4, 0, 2]))
    event = exactly("P(V0 = 0, V2 + V4 > 1 or V7 = 1 | V5 = 0)").log_probability
    holds = (v[0] == 0) & ((v[2] + v[4] > 1) | (v[7] == 1))
    assert math.exp(event) == pytest.approx(joint[holds].sum())
    mean = exactly("E(V0 * V4 - 2 * V6 + 1 | V5 = 0)").value
    assert mean == pytest.approx((joint * (v[0] * v[4] - 2 * v[6] + 1)).sum())
    best = exactly("MAP(* | V5 = 0)")
    state = tuple(int(best.levels.get(f"V{at}", 0)) for at in range(8))
    assert joint[state] == pytest.approx(joint.max())
    assert math.exp(best.log_probability) == pytest.approx(joint.max())
    pair, best = np.einsum(joint, range(8), [4, 0]), exactly("MAP(V4, V0 | V5 = 0)")
    assert pair[int(best.levels["V4"]), int(best.levels["V0"])] == pytest.approx(pair.max())


def test_evidence_crosses_a_chain_of_thousands(ask):
    model = parse_model("""
        var X[1..2000] : bool
        X[1] ~ bernoulli(0.5)
        for t in 2..2000 { X[t] | X[t - 1] ~ { false: [0.9999, 0.0001]; true: [0.0001, 0.9999] } }
    """)
    found = ask(model, "P(X[1] = true | X[2000])", "bp")
    assert found.exact
    assert math.exp(found.estimate.log_probability) == pytest.approx((1 + 0.9998**1999) / 2, 1e-10)
    event = ", ".join(f"X[{t}] = true" for t in range(1, 41))
    chance = ask(model, f"P({event})", "bp").estimate.log_probability
    assert chance == pytest.approx(math.log(0.5 * 0.9999**39))
    with pytest.raises(Unsupported, match="would have to run"):
        ask(model, "P(X[1..16])", "bp")


def test_weights_beyond_a_double_cancel(ask):
    text = """
        var A, B, C : bool
        feature 5000: A
        feature 9000: A = B
        feature 9000: B = C
        feature 5001: not C
    """
    assert ask(text, "P(B)", "bp").estimate.probabilities["B"][1] == pytest.approx(1 / (1 + math.e))
    assert ask(text, "logZ()", "bp").estimate.value == pytest.approx(23000 + math.log(1 + math.e))


def test_tied_best_states_are_not_mixed(ask):
    text = "var X[1..5] : bool\nfor t in 2..5 { feature 1: X[t] != X[t - 1] }"
    levels = list(ask(text, "MAP(*)", "bp").estimate.levels.values())
    assert all(levels[t] != levels[t - 1] for t in range(1, 5))


def test_a_loop_is_exact_only_once_it_is_cut(ask, markov):
    model, _ = markov([(0, 1), (1, 2), (2, 3), (3, 0)], 0)
    assert not ask(model, "P(V1)", "bp").exact
    assert ask(model, "P(V1 | V3 = 0)", "bp").exact


def test_impossible_evidence_is_named_and_an_impossible_event_is_zero(ask):
    with pytest.raises(ImpossibleEvidence, match="A = 0; B = 2"):
        ask(PAIR, "P(A | A = 0, B = 2)", "bp")
    assert ask(PAIR, "P(A = 0, B = 2)", "bp").estimate.log_probability == -math.inf


@pytest.mark.parametrize("backend", ["bp", "meanfield"])
@pytest.mark.parametrize("query", ["E(A / B)", "P(A / B > 1)", "P(A | A / B > 1)"])
def test_a_possible_zero_over_zero_is_refused(ask, backend, query):
    with pytest.raises(QueryError, match="undefined"):
        ask(PAIR, query, backend)


def test_an_impossible_zero_over_zero_is_ignored(ask):
    assert ask(PAIR, "E(A / B | A = 2)", "bp").estimate.value == pytest.approx(0.25 * 2 + 0.75)


@pytest.mark.parametrize("backend", ["bp", "structured"])
def test_a_long_sum_adds_no_loop(backend):
    text = "var X[1..260] : bool\nfor i in 1..260 { X[i] ~ bernoulli(0.3) }\n"
    declared = ppl.parse(text + "var T : 0..260\nT := sum(X[1..260])")
    declared.query("P(T = 80)")  # whose network must not be reused
    total = declared.query("P(T = 80)", backend=backend)
    assert total.reliable is True
    assert float(total) == pytest.approx(binom.pmf(80, 260, 0.3))
    query = "P(X[1] = true | sum(X[1..260]) = 100, do(X[2] = true))"
    assert float(ppl.parse(text).query(query, backend=backend)) == pytest.approx(99 / 259)
