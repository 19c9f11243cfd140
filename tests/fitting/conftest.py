import itertools

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.ir.evaluate import Evaluator
from ppl.ir.weights import log_weight


@pytest.fixture(scope="session")
def car(models):
    return ppl.load(models / "car_start.ppl")


@pytest.fixture(scope="session")
def table():
    """`table("A B", "ax b?")` is a frame of one-letter cells, with ? for a gap."""

    def build(names, rows):
        cells = [[None if cell == "?" else cell for cell in row] for row in rows.split()]
        return pd.DataFrame(cells, columns=names.split())

    return build


@pytest.fixture(scope="session")
def joint():
    """Every state of a small model as a frame, and the probability of each, by brute force."""

    def enumerate_states(model):
        ir = model._ir
        states = np.array(list(itertools.product(*map(range, ir.shape(model.variables)))))
        at = Evaluator(ir, dict(zip(model.variables, states.T, strict=True)))
        with np.errstate(divide="ignore"):
            weights = np.exp(sum(log_weight(part, at) for part in ir.parts))
        columns = {name: np.array(model.levels(name))[at.state[name]] for name in model.variables}
        return pd.DataFrame(columns), weights / weights.sum()

    return enumerate_states


@pytest.fixture(scope="session")
def drawn(joint):
    """Rows drawn from the brute-force joint, each cell then blanked with the chance `gaps`."""

    def draw(model, size, gaps=0.0, seed=0):
        random = np.random.default_rng(seed)
        states, chances = joint(model)
        rows = states.iloc[random.choice(len(states), size, p=chances)].reset_index(drop=True)
        return rows.mask(random.random(rows.shape) < gaps)

    return draw
