"""With loops, answers are approximate and say so, and bounds are bounds."""

import itertools
import math

import numpy as np
import pytest

from ppl.backends import Unsupported
from ppl.errors import InferenceError, TooLarge

ALL = ["bp", "meanfield", "structured"]
LOOPS = [(0, 1), (1, 2), (2, 0), (2, 3, 4), (4, 5), (5, 0), (5, 6, 1), (6, 3)]


@pytest.mark.parametrize("backend", ALL)
def test_weak_links_are_approximated_well(ask, markov, backend):
    model, weights = markov(LOOPS, 0, strength=0.15)
    joint, v = weights / weights.sum(), np.indices(weights.shape)
    error = 0.01 if backend == "meanfield" else 0.003  # independence ignores links altogether
    found = ask(model, "P(*)", backend)
    assert (found.exact, found.reliable, found.warnings) == (False, None, ())
    for at in range(7):
        expected = np.einsum(joint, range(7), [at])
        assert found.estimate.probabilities[f"V{at}"] == pytest.approx(expected, abs=error)
    table = ask(model, "P(V2, V1)", backend).estimate.probabilities
    assert table == pytest.approx(np.einsum(joint, range(7), [2, 1]), abs=error)
    event = ask(model, "P(V0 = V5 or V3 = 1)", backend).estimate.log_probability
    assert math.exp(event) == pytest.approx(joint[(v[0] == v[5]) | (v[3] == 1)].sum(), abs=error)


@pytest.mark.parametrize("seed", range(16))
def test_bounds_are_in_order(ask, markov, seed):
    model, weights = markov(LOOPS, seed, strength=1 + seed % 3, zeros=0.25 * (seed % 2))
    plain, trees = (ask(model, "logZ()", each).estimate.value for each in ALL[1:])
    assert math.log(weights.max()) - 1 < plain <= trees + 1e-9 <= math.log(weights.sum()) + 2e-9


def test_mean_field_is_a_fixed_point_and_reports_its_own_bound(ask, markov):
    model, weights = markov(LOOPS, 1)
    found = ask(model, "P(*)", "meanfield")
    fitted = list(found.estimate.probabilities.values())
    product = math.prod(np.ix_(*fitted))
    elbo = (product * np.log(weights / product)).sum()
    assert found.diagnostics["elbo"] == pytest.approx(elbo)
    for at, own in enumerate(fitted):
        best = np.exp(np.einsum(product * np.log(weights), range(7), [at]) / own)
        assert own == pytest.approx(best / best.sum(), abs=1e-4)


def test_trees_keep_the_strong_links(ask):
    text = """
        var X[1..6] : bool
        for t in 2..6 { feature 1.2: X[t] = X[t - 1] }
        feature 0.01: X[1] = X[6]
    """
    exact, plain, trees = (ask(text, "logZ()", each).estimate.value for each in ["exact", *ALL[1:]])
    one_link = math.log(math.cosh(0.6))  # what independence loses on a link
    assert exact - trees < 1.05 * one_link < (exact - plain) / 3


def test_the_bethe_total_of_a_ring_is_its_leading_eigenvalue(ask):
    text = (
        "var X[1..4] : bool\nfor t in 2..4 { feature 1: X[t] = X[t - 1] }\nfeature 1: X[1] = X[4]"
    )
    assert ask(text, "logZ()", "bp").estimate.value == pytest.approx(4 * math.log(1 + math.e))


def test_two_modes_are_both_found_and_weighed(ask, grid):
    found = ask(grid(4, 3, field=1), "P(S[4, 4])", "bp")
    assert found.estimate.probabilities["S[4,4]"][1] == pytest.approx(
        1 / (1 + 1 / math.e), abs=0.01
    )
    assert "different starts" in found.warnings[0]


@pytest.mark.parametrize("backend", ALL)
def test_a_total_that_overflows(ask, grid, backend):
    assert ask(grid(3, 900, 800), "logZ()", backend).estimate.value == pytest.approx(11600)


def test_messages_that_never_settle_are_unreliable(ask, markov):
    model, _ = markov(list(itertools.combinations(range(8), 2)), 3, strength=5)
    found = ask(model, "P(*)", "bp")
    assert found.reliable is False
    assert "did not converge" in found.warnings[0]
    assert [each.sum() for each in found.estimate.probabilities.values()] == pytest.approx([1] * 8)


@pytest.mark.parametrize("backend", ALL)
def test_a_contradiction_that_no_one_table_shows(ask, backend):
    text = "var A, B, C : bool\nA ~ uniform\nB ~ uniform\nC ~ uniform"
    with pytest.raises(InferenceError, match="no state that fits A != B"):
        ask(text, "P(A | A != B, B != C, C != A)", backend)


def test_ruling_out_a_possible_level_is_pointed_out(ask):
    found = ask("var A, B : bool\nA ~ bernoulli(0.3)\nB := A", "P(B)", "meanfield")
    assert found.diagnostics["elbo"] == pytest.approx(math.log(0.7))
    assert "ruling out" in found.warnings[0]


@pytest.mark.parametrize("backend", ALL)
def test_limits_and_progress(ask, markov, backend):
    model, _ = markov(LOOPS, 2)
    with pytest.raises(TooLarge, match="working arrays"):
        ask(model, "P(*)", backend, max_memory=1000)
    late = ask(model, "P(*)", backend, time_limit=1e-9)
    assert late.reliable is False
    assert "--time-limit" in late.warnings[0]
    seen = []
    ask(model, "P(V0, V1)", backend, progress=lambda _, done: seen.append(done))
    assert seen == sorted(seen)
    assert 0 <= seen[0] < seen[-1] <= 1


@pytest.mark.parametrize("backend", ALL[1:])
@pytest.mark.parametrize("query", ["MAP(*)", "P(sum(S[1..4, 1..4]) > 7)"])
def test_what_a_bound_cannot_answer_names_another_backend(ask, grid, backend, query):
    with pytest.raises(Unsupported, match="`bp`"):
        ask(grid(4, 0.2), query, backend)
