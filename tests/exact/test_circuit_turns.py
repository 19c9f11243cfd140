"""A circuit in reused slots gives what it gives with a slot for every gate."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from ppl.backends.common.contraction import circuit_jax
from ppl.backends.common.contraction.circuit_turns import turns_of

import ppl
from ppl.backends import Options, row_log_evidence
from ppl.ir.rows import Rows
from ppl.language import parse_model

HEAD = 6


def random_circuit(random):
    layers = np.cumsum([0, *random.integers(1, 30, random.integers(0, 12))])
    firsts = np.repeat(layers[:-1], np.diff(layers))
    gates = (random.random((4, len(firsts))) ** 0.3 * (HEAD + firsts)).astype(int)
    entries, divisors, totals = random.integers(HEAD + layers[-1], size=(3, 4))
    return SimpleNamespace(
        head=HEAD, layers=layers, gates=gates, entries=entries, divisors=divisors, totals=totals
    )


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("seed", range(40))
def test_no_slot_is_written_while_its_value_is_needed(seed, width):
    random, prime = np.random.default_rng(seed), 1_000_003  # whole numbers never round or fade
    circuit, start = random_circuit(random), random.integers(prime, size=HEAD)
    nodes = start.tolist()
    for a, c, b, d in circuit.gates.T:
        nodes.append((nodes[a] * nodes[b] + nodes[c] * nodes[d]) % prime)
    turns, slots = turns_of(circuit, width)
    values = np.concatenate([start, np.zeros(slots - HEAD, int)])
    for operands, result in zip(turns.operands, turns.results, strict=True):
        a, c, b, d = values[operands]
        values[result : result + width] = (a * b + c * d) % prime
    for name in ("entries", "divisors", "totals"):
        assert values[getattr(turns, name)].tolist() == [nodes[at] for at in getattr(circuit, name)]


def test_a_chain_of_gates_needs_one_slot():
    gates, last = np.tile(HEAD - 1 + np.arange(500), (4, 1)), np.array([HEAD + 499])
    chain = SimpleNamespace(
        head=HEAD, layers=np.arange(501), gates=gates, entries=last, divisors=last, totals=last
    )
    assert turns_of(chain, 1)[1] == HEAD + 1


def test_xla_runs_single_gates_in_place():
    assert circuit_jax.can_run_single_gates()


@pytest.mark.parametrize("is_in_place", [True, False])
def test_both_loops_over_rows_agree_with_the_dense_plan(monkeypatch, is_in_place):
    monkeypatch.setattr(circuit_jax, "can_run_single_gates", lambda: is_in_place)
    model = ppl.load("models/car_start.ppl")
    frame = model.sample(3001, seed=0)
    frame = frame.where(np.random.default_rng(0).random(frame.shape) < 0.3)
    expected = model.posteriors(frame, jit="never")
    np.testing.assert_allclose(model.posteriors(frame, jit="always"), expected, atol=1e-12)


def test_a_call_holds_no_more_rows_than_fit_the_memory():
    model = ppl.parse("""
        var A : bool
        var B : 1..1000
        A ~ [0.25, 0.75]
        B ~ uniform
    """)
    frame, options = pd.DataFrame({"A": [True, None]}), {"jit": "always", "max_memory": 2**21}
    model.posteriors(frame, **options)
    tracemalloc.start()
    found = model.posteriors(frame, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found.iloc[:, -1000:], 0.001)
    assert peak < options["max_memory"]


def test_a_circuit_with_nothing_to_report():
    model = parse_model("var A : bool\nA ~ [0.3, 0.7]")
    assert row_log_evidence(model, Rows({}, 3), Options(jit="always")).tolist() == [0, 0, 0]
