import itertools
import json
import math
from statistics import NormalDist

import numpy as np
import pytest

import ppl

ALARM = "P(HYPOVOLEMIA = TRUE | BP = LOW, CVP = HIGH, HRBP = HIGH, HISTORY = FALSE)"


def by_every_order(chance, findings):
    """Shapley values from their definition."""
    orders = list(itertools.permutations(findings))
    shares = dict.fromkeys(findings, 0.0)
    for order in orders:
        for at, key in enumerate(order):
            shares[key] += (chance(order[: at + 1]) - chance(order[:at])) / len(orders)
    return shares


def possible_findings(network, positions):
    state = np.unravel_index(network.joint().argmax(), network.sizes)
    return {at: int(state[at]) for at in positions}


def named(findings):
    return {f"V{at}": f"l{level}" for at, level in findings.items()}


def test_alarm(cli, corpus):
    run = cli("explain", corpus / "networks/alarm.bif.gz", "--query", ALARM, "--json")
    found = json.loads(run.stdout)
    assert found["probability"] == pytest.approx(0.842241, abs=1e-6)
    assert found["contributions"]["CVP"] == pytest.approx(0.5734, abs=5e-5)
    assert found["contributions"]["BP"] == pytest.approx(0.0656, abs=5e-5)
    assert found["next"]["PCWP"] == pytest.approx(0.03888, abs=5e-6)
    assert found["sensitivity"][0]["entry"] == "P(CVP = HIGH | LVEDVOLUME = NORMAL)"
    assert found["sensitivity"][0]["slope"] == pytest.approx(-2.66, abs=5e-3)
    assert found["paths"]["CVP"][0] == ["CVP", "LVEDVOLUME", "HYPOVOLEMIA"]


@pytest.mark.parametrize("seed", range(12))
def test_contributions_and_information_match_enumeration(random_network, seed):
    network = random_network(seed, factors=seed % 2, zeros=seed % 3 == 0)
    findings = possible_findings(network, (0, 3, 5))
    found = network.model().explain("P(V2)", named(findings))
    best = network.marginal([2], findings).argmax()
    assert found.event == f"V2 = l{best}"
    shares = by_every_order(
        lambda known: network.marginal([2], {at: findings[at] for at in known})[best], findings
    )
    assert found.contributions == pytest.approx({f"V{at}": v for at, v in shares.items()})
    assert set(found.next) == {"V1", "V4"}
    for at in (1, 4):
        joint = network.marginal([2, at], findings)
        apart = np.outer(joint.sum(1), joint.sum(0))
        bits = joint[joint > 0] @ np.log2(joint[joint > 0] / apart[joint > 0])
        assert found.next[f"V{at}"] == pytest.approx(bits, abs=1e-12)


def entries_of(network):
    """Each entry's text, and a function that sets it with the rest of its row in proportion."""
    for child, table in enumerate(network.tables):
        for cell in np.ndindex(table.shape):

            def put(value, child=child, table=table, cell=cell):
                changed = network.tables[child] = table.copy()
                row, own = changed[cell[:-1]], np.arange(table.shape[-1]) == cell[-1]
                rest = np.where(own, 0, row) if row[~own].any() else ~own
                row[:] = own * value + (1 - value) * rest / rest.sum()

            given = ", ".join(map("V{} = l{}".format, network.parents[child], cell))
            yield f"P(V{child} = l{cell[-1]}{' | ' * bool(given)}{given})", table[cell], put
            network.tables[child] = table
    for scope, weights in network.factors:
        for cell in np.ndindex(weights.shape):
            value, state = weights[cell], ", ".join(map("V{} = l{}".format, scope, cell))
            yield f"weight({state})", value, lambda v, w=weights, c=cell: w.__setitem__(c, v)
            weights[cell] = value


@pytest.mark.parametrize("seed", range(30))
def test_slopes_match_finite_differences_and_flips_flip(random_network, seed):
    network = random_network(seed, size=5, factors=seed % 3 == 0, zeros=seed % 2)
    findings = possible_findings(network, (1, 4))
    found = {e.entry: e for e in network.model().explain("P(V2)", named(findings)).sensitivity}
    best, count = network.marginal([2], findings).argmax(), 0
    for text, value, put in entries_of(network):

        def posterior(at, put=put):
            put(at)
            return network.marginal([2], findings)

        slope = (posterior(value + 1e-7)[best] - posterior(value - 1e-7)[best]) / 2e-7
        entry = found.get(text)
        assert (entry.slope if entry else 0) == pytest.approx(slope, rel=1e-5, abs=1e-7), text
        if entry is None:
            continue
        count += 1
        if entry.flips_at is None:
            reach = 1 if text.startswith("P") else 100
            assert {posterior(reach * at).argmax() for at in (1e-6, 1 - 1e-6)} == {best}, text
        else:
            nudge = 1e-6 * (entry.flips_at - value)
            assert posterior(entry.flips_at - nudge).argmax() == best, text
            assert f"l{posterior(entry.flips_at + nudge).argmax()}" == entry.flips_to, text
    assert count == len(found)
    slopes = [abs(entry.slope) for entry in found.values()]
    assert all(first >= second * (1 - 1e-8) for first, second in itertools.pairwise(slopes))


def test_an_impossible_event_has_slopes_too(models):
    found = ppl.load(models / "car_start.ppl").explain("P(Start = Yes | Fuel = No)")
    slopes = {entry.entry: entry.slope for entry in found.sensitivity}
    assert found.probability == 0
    assert slopes["P(Start = Yes | Fuel = No, SparkPlugs = Work)"] == pytest.approx(0.96)


@pytest.mark.parametrize(
    ("event", "findings", "background"),
    [
        ("V2 = l0 or V3 = l1", {"V0": "V0 != l1", "V5": "V5 = l0"}, []),
        ("V2 = l0", {"V1 = V4": "V1 = V4", "V5": "V5 = l1"}, ["do(V3 = l0)"]),
        ("V2 = l1", {"V2": "V2 = l1", "V4": "V4 = l0"}, []),
        ("V1 = l0", {"Flag": "likelihood(Flag, [2, 5]), likelihood(Flag, [3, 1])"}, []),
        ("V1 = l0", {"Flag": "likelihood(Flag, [2, 5]), Flag", "V2": "V2 = l0"}, []),
    ],
)
def test_every_kind_of_finding_matches_plain_queries(random_network, event, findings, background):
    more = "var Flag : bool; Flag ~ bernoulli(if V1 = l0 then 0.8 else 0.3); observe V0 = V5"
    model = random_network(3).model(more)

    def chance(known):
        return float(
            model.query(f"P({event})", ", ".join(background + [findings[k] for k in known]))
        )

    found = model.explain(f"P({event} | {', '.join([*background, *findings.values()])})")
    assert (found.prior, found.probability) == pytest.approx((chance([]), chance(findings)))
    assert found.contributions == pytest.approx(by_every_order(chance, findings))


def test_inputs_are_background_and_what_lies_below_a_missing_one_is_no_candidate():
    model = ppl.parse("""
        input Dose, Lab : bool; var Ill, Test, Scan : bool
        Ill ~ bernoulli(if Dose then 0.2 else 0.6)
        Test ~ bernoulli(if Ill then 0.9 else 0.1); Scan ~ bernoulli(if Ill and Lab then 1 else 0)
    """)
    found = model.explain("P(Ill = true | Dose, Test)")
    assert found.contributions == pytest.approx({"Test": 0.18 / 0.26 - 0.2})
    assert found.next == {}


def test_many_findings_are_sampled_around_the_exact_shares():
    model = ppl.parse("""
        var Cause, Sign[1..14] : bool; Cause ~ bernoulli(0.1)
        for i in 1..14 { Sign[i] ~ bernoulli(if Cause then 0.6 else 0.4) }
    """)
    given = {f"Sign[{i}]": i > 1 for i in range(1, 15)}
    found = model.explain("P(Cause = true)", given, seed=1)

    def chance(balance):
        return 1 / (1 + 9 * 1.5**-balance)

    # The one contrary sign is equally likely to come after any number of the others.
    contrary = np.mean([chance(before - 1) - chance(before) for before in range(14)])
    each = (chance(12) - 0.1 - contrary) / 13
    assert (found.exact, found.reliable) == (False, None)
    assert sum(found.contributions.values()) == pytest.approx(chance(12) - 0.1)
    for name, share in found.contributions.items():
        assert abs(share - (each if given[name] else contrary)) < 4 * found.stderr[name] < 0.01
    assert model.explain("P(Cause = true)", given, seed=1) == found


def test_a_finding_that_another_screens_off_says_so(models):
    text = repr(
        ppl.load(models / "car_start.ppl").explain("P(Start | FuelMeter = Empty, Fuel = No)")
    )
    assert "along FuelMeter <- Fuel -> Start, until Fuel is known" in text


def test_real_findings_have_contributions():
    model = ppl.parse("var z, x, y : real; z ~ normal(0, 1); x ~ normal(z, 1); y ~ normal(z, 1)")
    values = {"x": 2.0, "y": -0.5}

    def chance(known):
        precision = 1 + len(known)
        return NormalDist().cdf(sum(map(values.get, known)) / math.sqrt(precision))

    with pytest.warns(ppl.PplWarning, match="discrete models only"):
        found = model.explain("P(z > 0)", values)
    for name, share in by_every_order(chance, values).items():
        slack = 4 * found.stderr[name] if found.stderr else 1e-9
        assert abs(found.contributions[name] - share) < slack < 0.1


def test_a_table_too_large_to_rank_is_named():
    model = ppl.parse("""
        var Cause[1..40], Effect : bool
        for i in 1..40 { Cause[i] ~ bernoulli(0.1) }
        Effect ~ noisy_or(off: false) { for i in 1..40 { Cause[i]: 0.3 } }
    """)
    with pytest.warns(ppl.PplWarning, match="that of Effect"):
        found = model.explain("P(Effect = false)")
    assert len(found.sensitivity) == 80
    assert abs(found.sensitivity[0].slope) == pytest.approx(0.3 * 0.97**39)


def test_costs_reorder_what_to_observe(cli, models):
    asked = "explain", models / "chest_clinic.ppl", "-q", "P(LungCancer | Dyspnoea = yes)", "--json"
    free = json.loads(cli(*asked).stdout)["next"]
    priced = json.loads(cli(*asked, "--cost", "Either=1000", "--cost", "XRay=40").stdout)
    assert (next(iter(free)), next(iter(priced["next"]))) == ("Either", "Smoker")
    assert priced["next"] == free
    assert priced["next_per_cost"]["XRay"] == free["XRay"] / 40


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["-q", "P(*)"], 1, "one discrete variable or one event"),
        (["-q", "P(Fuel | Start = Yes, Fuel = No)"], 1, "probability 0"),
        (["-q", "P(Fuel)", "--cost", "Start=0"], 1, "above 0"),
        (["-q", "P(Fuel)", "--cost", "Strat=1"], 1, "Did you mean Start?"),
        (["-q", "P(Fuel)", "--cost", "3"], 2, "XRay=40"),
    ],
)
def test_bad_requests(cli, models, words, status, message):
    run = cli("explain", models / "car_start.ppl", *words)
    assert run.exit_code == status
    assert message in run.stderr
