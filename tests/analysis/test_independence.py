import itertools
import json

import numpy as np
import pytest

import ppl


def dependence(joint, a, b, given):
    """How far P(a, b, given) P(given) lies from P(a, given) P(b, given)."""
    table = np.einsum(joint / joint.sum(), range(joint.ndim), [a, b, *given])
    return np.abs(table * table.sum((0, 1)) - table.sum(1)[:, None] * table.sum(0)).max()


@pytest.mark.parametrize("seed", range(24))
def test_the_graph_says_what_the_numbers_do(random_network, seed):
    network = random_network(seed, factors=seed % 3 == 1)
    joint, more = network.joint(), ""
    if seed % 3 == 2:
        states = np.indices(network.sizes)
        joint, more = joint * ((states[4] == 0) | (states[5] == 0)), "observe V4 = l0 or V5 = l0"
    model = network.model(more)
    for a, b in itertools.combinations(range(6), 2):
        others = [at for at in range(6) if at not in (a, b)]
        for given in (c for n in range(5) for c in itertools.combinations(others, n)):
            found = model.independent(f"V{a}", f"V{b}", [f"V{at}" for at in given])
            assert bool(found) == (dependence(joint, a, b, given) < 1e-14), found


@pytest.mark.parametrize("seed", range(12))
def test_the_blanket_is_all_that_matters_given_everything_else(random_network, seed):
    network = random_network(seed, factors=seed % 3)
    model, joint = network.model(), network.joint()
    for a in range(6):
        others = [at for at in range(6) if at != a]
        needed = [b for b in others if dependence(joint, a, b, set(others) - {b}) > 1e-14]
        assert model.markov_blanket(f"V{a}") == tuple(f"V{b}" for b in needed)


def test_the_reasons_name_the_path_and_what_blocks_or_opens_it(models):
    clinic = ppl.load(models / "chest_clinic.ppl")
    assert clinic.independent("Asia", "XRay", "Tuberculosis").reason.endswith(
        "Asia -> Tuberculosis -> Either -> XRay, is blocked at Tuberculosis, which is given."
    )
    assert "blocked at Either, a common effect" in clinic.independent("Asia", "Smoker").reason
    assert clinic.independent("Asia", "Smoker", "XRay").reason.endswith(
        "Asia -> Tuberculosis -> Either <- LungCancer <- Smoker is open: "
        "Either is a common effect and, below it, XRay is given."
    )


def test_observes_inputs_and_params_count():
    causes = "var A, B, C : bool; A ~ uniform; B ~ uniform; C := A or B\n"
    assert ppl.parse(causes).independent("A", "B")
    assert not ppl.parse(causes + "observe C").independent("A", "B")
    assert "the model observes C" in ppl.parse(causes + "observe C").independent("A", "C").reason
    effects = "var x, y : real; x ~ normal(m, 1); y ~ normal(m, 1)\n"
    assert ppl.parse(effects + "input m : real").independent("x", "y")
    shared = ppl.parse(effects + "param m ~ normal(0, 1)")
    assert not shared.independent("x", "y")
    assert shared.independent("x", "y", "m")
    assert shared.markov_blanket("x") == ("m",)


def test_exponentially_many_paths_are_not_all_tried():
    ladder = ppl.parse("""
        var A[1..60], B[1..60], End, Far : bool
        A[1] ~ uniform; B[1] ~ uniform; Far ~ uniform
        for i in 2..60 { A[i] | A[i - 1], B[i - 1] ~ ?; B[i] | A[i - 1], B[i - 1] ~ ? }
        End | A[60], Far ~ ?
    """)
    assert "The shortest:" in ladder.independent("A[1]", "Far").reason
    assert not ladder.independent("A[1]", "Far", "End")


def test_the_command(cli, models):
    car = models / "car_start.ppl"
    run = cli("independent", car, "Start", "FuelMeter", "--given", "Fuel")
    assert run.stdout.startswith("Start is independent of FuelMeter given Fuel, because")
    record = json.loads(cli("independent", car, "Start", "FuelMeter", "--json").stdout)
    assert record["independent"] is False
    assert "SparkPlugs, FuelMeter and Start" in cli("independent", car, "Fuel").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Start Feul", "Did you mean Fuel?"),
        ("Start Start", "both of these"),
        ("Start Fuel --given Fuel", "both asked about and given"),
    ],
)
def test_a_senseless_question_is_refused(cli, models, words, message):
    run = cli("independent", models / "car_start.ppl", *words.split())
    assert run.exit_code == 1
    assert message in run.stderr
