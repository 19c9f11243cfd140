"""The discrete examples, summed over their whole joint and set against their known answers."""

import numpy as np
import pytest

from ppl.ir.evaluate import Evaluator
from ppl.ir.weights import log_weight
from ppl.language import parse_model, parse_query


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("car_start", "P(Start = Yes | FuelMeter = Half)", 0.9505),
        ("sprinkler", "P(Rain = true | WetGrass)", 0.7079),
        ("burglary", "P(Burglary = true | JohnCalls, MaryCalls)", 0.2842),
        ("chest_clinic", "P(Dyspnoea = yes)", 0.4360),
        ("monty_hall", "P(Prize = 2 | Pick = 1, Opened = 3)", 2 / 3),
        ("smoking", "P(Cancer[1] = true | Smokes[1])", 1 / (1 + np.exp(-1.5))),
        ("hidden_markov", "P(Weather[2] = rain | Umbrella[1..2])", 0.8834),
    ],
)
def test_known_answers(models, name, text, expected):
    model = parse_model((models / f"{name}.ppl").read_text(encoding="utf-8"))
    query = parse_query(model, text)
    states = np.indices(model.shape(list(model.variable)))
    at = Evaluator(model, dict(zip(model.variable, states, strict=True)))
    with np.errstate(all="ignore"):
        weights = np.exp(sum(log_weight(part, at) for part in model.parts))
        for finding in query.findings:
            weights = weights * at(finding.claim)
    found = np.average(at(query.target.condition), weights=weights)
    assert found == pytest.approx(expected, abs=5e-5)
