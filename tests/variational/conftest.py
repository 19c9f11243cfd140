import itertools

import numpy as np
import pytest

from ppl.backends import Options, answer
from ppl.language import parse_model, parse_query


@pytest.fixture(scope="session")
def ask():
    """Answers a query on a model, or on its text."""

    def run(model, query, backend, **options):
        model = parse_model(model) if isinstance(model, str) else model
        return answer(model, parse_query(model, query), backend, Options(**options))

    return run


@pytest.fixture(scope="session")
def markov():
    """Random factors on the given scopes: the model, and its full table of weights."""

    def build(scopes, seed, strength=1.0, zeros=0.0):
        generator = np.random.default_rng(seed)
        sizes = generator.integers(2, 4, 1 + max(map(max, scopes)))
        lines = [f"var V{at} : 0..{size - 1}" for at, size in enumerate(sizes)]
        joint = np.ones(sizes)
        for scope in [*scopes, *((at,) for at in range(len(sizes)))]:
            table = np.exp(strength * generator.normal(size=sizes[list(scope)]))
            if len(scope) > 1:
                table.flat[1:] *= generator.random(table.size - 1) >= zeros
            keys = itertools.product(*map(range, table.shape))
            rows = "; ".join(f"{', '.join(map(str, key))}: {float(table[key])!r}" for key in keys)
            lines.append(f"factor {', '.join(f'V{at}' for at in scope)} {{ {rows} }}")
            joint = np.einsum(joint, range(joint.ndim), table, scope, range(joint.ndim))
        return parse_model("\n".join(lines)), joint

    return build


@pytest.fixture(scope="session")
def grid():
    """The text of a square of bools, where neighbours that agree weigh exp(`link`)."""

    def text(side, link, field=0):
        return f"""
            var S[1..{side}, 1..{side}] : bool
            for i in 1..{side} {{ for j in 2..{side} {{
              feature {link}: S[i, j] = S[i, j - 1]
              feature {link}: S[j, i] = S[j - 1, i]
            }} }}
            feature {field}: S[1, 1]
        """

    return text
