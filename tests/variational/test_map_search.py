"""The search for a good assignment, and for any possible one."""

import itertools
import json
import math
import re

import numpy as np
import pytest
from ppl.backends.variational import map_search

import ppl
from ppl.backends import Options
from ppl.errors import InferenceError
from ppl.formats import read_evidence, read_model
from ppl.ir.queries import MostProbable, Query
from ppl.language import parse_model, parse_query
from ppl.passes.binding import bind

CLIQUE = list(itertools.combinations(range(8), 2))


def search(model, query, **options):
    return map_search.prepare(bind(model, parse_query(model, query)), Options(**options)).run()


@pytest.mark.parametrize("asked", [range(8), (6, 1, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_the_best_state_of_a_small_model_is_found(markov, seed, asked):
    model, weights = markov(CLIQUE, seed, strength=2, zeros=0.1 * (seed % 2))
    found = search(model, f"MAP({', '.join(f'V{at}' for at in asked)})")
    table = np.einsum(weights, range(8), asked)
    assert table[tuple(map(int, found.estimate.levels.values()))] == pytest.approx(table.max())
    assert found.diagnostics["log_weight"] == pytest.approx(math.log(table.max()))
    assert not found.exact


def test_a_search_that_proves_nothing_is_unchecked(markov, monkeypatch):
    monkeypatch.setattr(map_search, "MOST_WORK", 1e8)
    model, weights = markov(CLIQUE, 5)
    found = search(model, "MAP(*)", max_memory=40_000)
    assert (found.reliable, found.diagnostics["proved_best"]) == (None, False)
    state = tuple(map(int, found.estimate.levels.values()))
    assert found.diagnostics["log_weight"] == pytest.approx(math.log(weights[state]))
    facts = found.diagnostics
    assert facts["upper_bound"] == pytest.approx(facts["log_weight"] + facts["gap"])
    assert facts["upper_bound"] > math.log(weights.max())
    assert facts["stopped_by"] == "budget"


def test_the_text_shows_the_gap_or_the_proof(monkeypatch):
    monkeypatch.setattr(map_search, "MOST_WORK", 1)
    links = itertools.combinations(range(1, 65), 2)
    model = "var S[1..64] : bool\n" + "\n".join(f"feature W: S[{i}] = S[{j}]" for i, j in links)
    proved = repr(ppl.parse(model.replace("W", "1")).query("MAP(*)"))
    assert "search (proved the best)" in proved
    assert "log_weight 2016, upper_bound 2016, gap 0" in proved
    unproved = repr(ppl.parse(model.replace("W", "-1")).query("MAP(*)"))
    assert "a better state may exist" in unproved
    assert re.search(r"log_weight -(\d+), upper_bound 0, gap \1", unproved)


@pytest.mark.parametrize("query", ["MAP(S[7, 7])", "MAP(S[7, 1..7])"])
def test_too_much_to_sum_out_falls_to_messages(grid, query):
    text = grid(7, 0.3) + "for i in 1..7 { for j in 1..7 { feature 0.2: S[i, j] } }"
    found = search(parse_model(text), query, max_memory=70_000)
    assert "log_weight" not in found.diagnostics
    assert set(found.estimate.levels.values()) == {"true"}
    assert (found.exact, found.reliable) == (False, None)


def out_of_reach(weight):
    """No possible state has B, and the best has A."""
    return parse_model(f"""
        var A, B, C : bool
        feature {weight}: A and B; feature 2: A and not B; feature 1: B; feature 0: C
        observe C or not B; observe not (B and C)""")


def test_a_large_weight_that_no_state_has_does_no_harm():
    found = search(out_of_reach(1e6), "MAP(A, B)")
    assert found.estimate.levels == {"A": "true", "B": "false"}
    assert found.reliable
    assert found.diagnostics["log_weight"] == pytest.approx(2 + math.log(2))  # C is free


@pytest.mark.parametrize(
    "model", [out_of_reach(1e17), parse_model("var A : bool; feature 1e17: A")]
)
def test_nothing_is_proved_where_rounding_may_decide(model):
    found = search(model, "MAP(*)")
    assert (found.reliable, found.diagnostics["proved_best"]) == (False, False)
    assert "upper_bound" not in found.diagnostics
    assert "1e+17, so rounding may have changed" in found.warnings[0]


@pytest.mark.parametrize(
    ("backend", "query"),
    [("bp", "MAP(*)"), ("bp", "logZ()"), ("bp", "P(A)"), ("meanfield", "P(A)")],
)
def test_the_other_methods_on_the_graph_warn_of_that_too(ask, backend, query):
    found = ask(out_of_reach(1e17), query, backend)
    assert found.reliable is False
    assert any("add up to 1e+17" in warning for warning in found.warnings)


def test_weights_that_overflow_prove_nothing(ask):
    model = parse_model("var A, B : bool; feature 1e308: A and B; feature 1e308: A = B")
    for run in (lambda: search(model, "MAP(*)"), lambda: ask(model, "MAP(*)", "bp")):
        with pytest.raises(InferenceError, match="more than a float can hold"):
            run()
    with np.errstate(all="ignore"):
        assert ask(model, "MAP(*)", "exact").reliable is False


def queens(count):
    lines = [f"var Q[1..{count}] : 1..{count}", f"for i in 1..{count} {{ Q[i] ~ uniform }}"]
    for i, j in itertools.combinations(range(1, count + 1), 2):
        lines.append(f"observe Q[{i}] != Q[{j}] and abs(Q[{i}] - Q[{j}]) != {j - i}")
    return parse_model("\n".join(lines))


def test_hard_constraints_are_met_or_reported():
    rows = list(map(int, search(queens(6), "MAP(*)").estimate.levels.values()))
    for i, j in itertools.combinations(range(6), 2):
        assert abs(rows[i] - rows[j]) not in (0, j - i)
    with pytest.raises(InferenceError, match="no state that fits"):
        search(queens(3), "MAP(*)")


@pytest.mark.parametrize("name", ["Grids_13", "Pedigree_11"])
@pytest.mark.slow
def test_competition_instances_reach_their_known_maximum(corpus, name, monkeypatch):
    monkeypatch.setattr(map_search, "MOST_WORK", 5e9)
    model = read_model(corpus / "uai" / f"{name}.uai.gz")
    query = Query(MostProbable(), read_evidence(corpus / "uai" / f"{name}.uai.evid", model))
    best = json.loads((corpus / "uai" / "index.json").read_text())[name]["log10_max_recomputed"]
    found = map_search.prepare(bind(model, query), Options(max_memory=32 * 2**20)).run()
    assert found.diagnostics["log_weight"] == pytest.approx(best * math.log(10))
    assert found.diagnostics["upper_bound"] >= best * math.log(10) - 1e-6


@pytest.mark.slow
def test_tight_penalties_are_met_and_proved(corpus):
    """The maximum is the one that toulbar2 proves."""
    model = read_model(corpus / "uai" / "hard_map" / "wcsp_13.uai.gz")
    facts = search(model, "MAP(*)").diagnostics
    assert (facts["log_weight"], facts["gap"]) == (pytest.approx(-0.489001, abs=1e-6), 0)
