"""Random hybrid models, on which the exact route and weighting share nothing but the densities."""

import numpy as np
import pytest

import ppl

QUERIES = [
    "P(A = p | Y = 0.5)",
    "P(B = true, K >= 2 | Y = 0.5, likelihood(A, [1, 2, 3]))",
    "P(X < Y - 1 | do(B = true), K = 1)",
    "P(C = true | Y = -1)",
    "P(A != q | C = true, B = false)",
    "E(X + 2 * D | Y = 1, A in {p, r})",
    "E(K | do(X = 2), Y = 0)",
    "logZ(Y = 0.3, K = 2, C = false)",
]


def random_model(seed):
    random = np.random.default_rng(seed)

    def number():
        return round(random.uniform(0.4, 1.5), 2)

    return ppl.parse(f"""
        var A : {{p, q, r}}; var B, C : bool; var X, Y, D : real; var K : count
        A ~ softmax([{number()}, {number()}, 0])
        B ~ bernoulli(logistic(if A = p then {number()} else -{number()}))
        X | A ~ {{ p: normal({number()}, {number()}); _: normal(-{number()} * B, {number()}) }}
        D := if B then X / {number()} else 1 - X
        Y ~ normal({number()} * D - X * (A = r), {number()})
        K | A ~ {{ q: poisson({number()}); _: binomial(3 + B, 0.4) }}
        C ~ bernoulli(if X > {number()} or B then 0.8 else 0.3)
        factor A {{ p: {number()}; _: 0.5 }}""")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("query", QUERIES)
def test_exact_and_weighting_agree(seed, query):
    model = random_model(seed)
    sampled = model.query(query, backend="weighting", samples=40_000, seed=seed)
    assert float(model.query(query, backend="exact")) == pytest.approx(
        float(sampled), abs=4 * sampled.stderr
    )
