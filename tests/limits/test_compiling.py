"""A time limit can give up every compile, and adds no thread to a call that is already compiled."""

import threading
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from ppl.backends.common.runtime import jax_settings, jitted, warm_calls

import ppl
from ppl import limits

LIMIT = 10
LATE = "compiling did not finish within the time limit"
LOOP = """
    var A, B, C, D : bool
    A ~ bernoulli(0.3)
    B ~ bernoulli(if A then 0.9 else 0.2)
    C ~ bernoulli(if A then 0.4 else 0.7)
    D ~ bernoulli(if B and C then 0.8 else 0.001)
"""
MEAN = "param m ~ normal(0, 10); var X : real; X ~ normal(m, 1)"
DISCRETE = ["exact", "rejection", "weighting", "smc", "gibbs", "bp", "meanfield", "structured"]


@pytest.fixture
def tracing():
    """Forgets what JAX has compiled. `then` is called on each thread that traces or compiles."""
    hook = SimpleNamespace(then=lambda: None)

    def listen(event, *_, **__):
        if "/compile/" in event:
            hook.then()

    jax.clear_caches()
    warm_calls.clear()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield hook
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def stall(clock, tracing):
    """A function after which the next compile lets time run out, and never ends."""
    released = threading.Event()

    def stuck():
        clock.tick = 1
        released.wait(60)
        raise TimeoutError

    yield lambda: setattr(tracing, "then", stuck)
    released.set()
    for thread in limits.abandoned_threads:
        thread.join()


@pytest.mark.parametrize("backend", DISCRETE)
def test_a_compile_that_never_ends_is_given_up(stall, backend):
    stall()
    with pytest.raises(ppl.TooLarge, match=LATE):
        ppl.parse(LOOP).query("P(A | D = true)", backend=backend, jit="always", time_limit=LIMIT)


def test_laying_out_a_circuit_is_given_up(clock, monkeypatch):
    released = threading.Event()

    def stuck(*_):
        clock.tick = 1
        released.wait(5)
        raise TimeoutError

    monkeypatch.setattr("ppl.backends.common.contraction.circuit_jax.turns_of", stuck)
    with pytest.raises(ppl.TooLarge, match=LATE):
        ppl.parse(LOOP).posteriors(gaps(), jit="always", time_limit=LIMIT)
    released.set()


def test_weighting_keeps_its_answer_if_its_check_is_given_up(stall):
    stall()
    rare = ppl.parse(LOOP.replace("0.8", "0.0008"))
    keywords = {"backend": "weighting", "jit": "never", "samples": 1000, "time_limit": LIMIT}
    with pytest.warns(ppl.UnreliableWarning, match="no time to look for likely states"):
        found = rare.query("P(A = true | D = true)", **keywords)
    with_a, without = 0.3 * (1 - 0.2 * 0.9 * 0.4), 0.7 * (1 - 0.2 * 0.2 * 0.7)
    assert float(found) == pytest.approx(with_a / (with_a + without), abs=0.05)
    assert found.reliable is False


def test_only_a_new_shape_takes_a_thread(clock, monkeypatch):
    stages, run = [], limits.run_in_threads
    monkeypatch.setattr(limits, "run_in_threads", lambda *a: stages.append(a[0]) or run(*a))
    double = jitted(lambda x: 2 * x, donate_argnums=0)
    with limits.time_limit(LIMIT), jax_settings():
        sums = [double(jax.device_put(np.full(size, 0.1))).tolist() for size in (1, 1, 2, 1, 2)]
    assert sums == [[0.2] * size for size in (1, 1, 2, 1, 2)]
    assert stages == ["compiling"] * 2


def ask(text, query, backend):
    return lambda **keywords: ppl.parse(text).query(query, backend=backend, **keywords)


def gaps():
    return pd.DataFrame({"A": [True, None, False] * 20, "D": [False, True, None] * 20})


CALLS = {
    **{name: ask(LOOP, "P(A | D = true)", name) for name in [*DISCRETE, "enumerate"]},
    **{f"real {n}": ask(MEAN, "E(m | X = 1)", n) for n in ["weighting", "smc", "nuts", "advi"]},
    "max-product": ask(LOOP, "MAP(* | D = true)", "bp"),
    "rows": lambda **keywords: ppl.parse(LOOP).posteriors(gaps(), **keywords),
    "draws": lambda **keywords: ppl.parse(LOOP).sample(10, **keywords),
    "em": lambda **keywords: ppl.parse(LOOP).fit(gaps(), refit=True, **keywords),
    "fit": lambda **keywords: ppl.parse(MEAN).fit(pd.DataFrame({"X": [1.0, 2.0]}), **keywords),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_nothing_is_compiled_on_the_thread_that_watches_the_clock(clock, tracing, call):
    threads = set()
    tracing.then = lambda: threads.add(threading.current_thread())
    CALLS[call](jit="always", time_limit=LIMIT)
    assert threads
    assert threading.current_thread() not in threads
