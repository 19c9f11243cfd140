"""Random small networks, and their joint distributions by brute force."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import ppl


@dataclass
class Network:
    """Variables V0, V1, ... with levels l0, l1, ...; a table's last axis is its child's."""

    sizes: list
    parents: list
    tables: list
    factors: list  # scopes and weights

    def joint(self):
        scopes = [[*parents, child] for child, parents in enumerate(self.parents)]
        parts = [*zip(self.tables, scopes, strict=True), *((w, s) for s, w in self.factors)]
        return np.einsum(*itertools.chain(*parts), range(len(self.sizes)))

    def given(self, findings):
        """The joint's weight where the findings, as levels by position, hold; else 0."""
        states = np.indices(self.sizes)
        return self.joint() * np.prod([states[at] == level for at, level in findings.items()], 0)

    def marginal(self, scope, findings):
        table = np.einsum(self.given(findings), range(len(self.sizes)), scope)
        return table / table.sum()

    def model(self, more=""):
        lines = [more]
        for child, (parents, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            lines.append(f"var V{child} : {{{_names('l', range(self.sizes[child]))}}}")
            body = _rows(table, table.shape[:-1]) if parents else table.tolist()
            lines.append(f"V{child}{' | ' * bool(parents)}{_names('V', parents)} ~ {body}")
        lines += [f"factor {_names('V', s)} {_rows(w, w.shape)}" for s, w in self.factors]
        return ppl.parse("\n".join(lines))


def _names(letter, numbers):
    return ", ".join(f"{letter}{number}" for number in numbers)


def _rows(table, shape):
    rows = (f"{_names('l', key)}: {table[key].tolist()}" for key in np.ndindex(shape))
    return "{" + "; ".join(rows) + "}"


@pytest.fixture
def random_network():
    def make(seed, size=6, factors=0, zeros=False):
        random = np.random.default_rng(seed)
        sizes = random.integers(2, 4, size).tolist()
        parents = [np.flatnonzero(random.random(at) < 0.4)[-2:].tolist() for at in range(size)]
        tables = []
        for child, own in enumerate(parents):
            table = random.uniform(0.05, 1, [sizes[at] for at in (*own, child)]) ** 2
            if zeros:
                table *= (random.random(table.shape) < 0.6) | (table == table.max(-1)[..., None])
            tables.append(table / table.sum(axis=-1, keepdims=True))
        scopes = [random.choice(size, 2, replace=False).tolist() for _ in range(factors)]
        weights = [random.uniform(0.2, 3, [sizes[at] for at in scope]) for scope in scopes]
        return Network(sizes, parents, tables, list(zip(scopes, weights, strict=True)))

    return make
