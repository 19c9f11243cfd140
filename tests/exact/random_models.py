"""Small random models and queries as text, with zeros, one-level variables and separate parts."""

import itertools
import math
import random

import numpy as np
import pytest

import ppl


class RandomModel:
    def __init__(self, seed, extreme=False):
        self.random = random.Random(seed)
        self.extreme = extreme
        count = self.random.randint(2, 7)
        self.sizes = {f"V{at}": self.random.choice([1, 2, 2, 3, 3, 4]) for at in range(count)}
        self.names = list(self.sizes)
        self.in_factors = set()
        lines = [f"var {name} : 0..{size - 1}" for name, size in self.sizes.items()]
        has_factors = extreme or self.random.random() < 0.4
        for at, name in enumerate(self.names):
            if has_factors and self.random.random() < 0.4:
                lines.append(self.factor([name, *self.some(self.names[:at], 2)]))
            else:
                lines.append(self.distribution(name, self.some(self.names[:at], 4)))
        for _ in range(self.random.randint(1, 4) if has_factors else 0):
            weight = self.random.uniform(-2, 2) * (500 if extreme else 1)
            scope = self.some(self.names, 3) or self.names[:1]
            self.in_factors.update(scope)
            lines.append(f"feature {weight}: {self.condition(scope)}")
        if self.random.random() < 0.2:
            lines.append(f"observe {self.condition(self.names)}")
        self.text = "\n".join(lines)
        self.model = ppl.parse(self.text)

    def some(self, names, most):
        return self.random.sample(names, self.random.randint(0, min(most, len(names))))

    def weights(self, size):
        powers = [0, 0, -100, -250] if self.extreme else [0]
        weights = [
            self.random.choice([0, 1, self.random.random(), self.random.random()])
            * 10.0 ** self.random.choice(powers)
            for _ in range(size)
        ]
        weights[self.random.randrange(size)] += 0.1
        return weights

    def row(self, size):
        weights = self.weights(size)
        return str([weight / sum(weights) for weight in weights])

    def keys(self, names):
        levels = itertools.product(*(range(self.sizes[name]) for name in names))
        return [", ".join(map(str, key)) for key in levels]

    def factor(self, scope):
        self.in_factors.update(scope)
        keys = self.keys(scope)
        rows = "; ".join(
            f"{k}: {3 * w}" for k, w in zip(keys, self.weights(len(keys)), strict=True)
        )
        return f"factor {', '.join(scope)} {{ {rows} }}"

    def distribution(self, name, parents):
        size, kind = self.sizes[name], self.random.randrange(7)
        if not parents:
            return f"{name} ~ {self.row(size)}"
        if kind == 0:
            return f"{name} := min({' + '.join(parents)}, {size - 1})"
        if kind == 1 and size > 1:
            causes = [f"{self.condition([parent])}: {self.row(size)}" for parent in parents]
            leak = [f"leak: {self.row(size)}"] * self.random.randint(0, 1)
            off = self.random.choice([0, size - 1])
            body = f"noisy_max(off: {off}) {{ {'; '.join(causes + leak)} }}"
            return f"{name} | {', '.join(parents)} ~ {body}"
        if kind == 2:
            scores = ", ".join(self.number(parents) for _ in range(size))
            first = f"if {self.condition(parents)} then {self.row(size)}"
            second = f"if {self.condition(parents)} then {size - 1}"
            return f"{name} ~ {first} else {second} else softmax([{scores}])"
        rows = "; ".join(f"{key}: {self.row(size)}" for key in self.keys(parents))
        return f"{name} | {', '.join(parents)} ~ {{ {rows} }}"

    def number(self, names):
        a, b, c = (self.random.choice(names) for _ in range(3))
        return self.random.choice(
            [
                f"{a} * {b} - {c}",
                f"0.1 * {a} + 0.2 * {b} + {c} / 4",
                f"max({a}, {b}) * (1 + {c})",
                f"(if {a} > {b} then {c} else 0.5)",
                f"({' + '.join(names)})^2 / 10",
            ]
        )

    def level(self, name):
        return f"{name} = {self.random.randrange(self.sizes[name])}"

    def condition(self, names):
        a, b, c = (self.random.choice(names) for _ in range(3))
        return self.random.choice(
            [
                self.level(a),
                f"not {self.level(a)}",
                f"({self.level(a)} or {self.level(b)} and {self.level(c)})",
                f"{' + '.join(names)} >= {self.random.randint(0, len(names))}",
                f"{self.number(names)} <= 0.3",
            ]
        )

    def given(self):
        findings = [self.level(name) for name in self.some(self.names, 2)]
        if self.random.random() < 0.3:
            findings.append(self.condition(self.names))
        for name in self.some(self.names, 1):
            findings.append(f"likelihood({name}, {self.weights(self.sizes[name])})")
        for name in self.some([n for n in self.names if n not in self.in_factors], 1):
            findings.append(f"do({self.level(name)})")
        return ", ".join(findings)

    def queries(self):
        several = ", ".join(self.random.sample(self.names, 2))
        targets = [
            "P(*",
            f"P({self.random.choice(self.names)}",
            f"P({several}",
            f"P({self.condition(self.names)}, {self.condition(self.names)}",
            f"E({self.number(self.names)}",
            "MAP(*",
            f"MAP({several}",
        ]
        for target in targets:
            given = self.given()
            yield f"{target} | {given})" if given else f"{target})"
        yield f"logZ({self.given()})"


def numbers_in(model, query, **options):
    """An answer's numbers, or None if its evidence is impossible. Tied MAPs have equal numbers."""
    try:
        result = model.query(query, **options).to_dict()
    except ppl.ImpossibleEvidence:
        return None
    if "marginals" in result:
        return [p for table in result["marginals"].values() for p in table.values()]
    if "joint" in result:
        return [entry["probability"] for entry in result["joint"]]
    number = result["value"] if "value" in result else result["log_probability"]
    return [-math.inf if number is None else number]


def assert_same(found, expected, context):
    assert (found is None) == (expected is None), context
    if expected is not None:
        assert np.array(found) == pytest.approx(expected, rel=1e-9, abs=1e-11), context
