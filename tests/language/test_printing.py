import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from ppl.ir.evaluate import Evaluator
from ppl.ir.model import ModelIR
from ppl.ir.parts import Table, TableFactor
from ppl.ir.variables import Variable
from ppl.language import parse_model, parse_query, print_expression, print_model

AWKWARD = [
    "a", "B", "_", "uniform", "leak", "if", "for", "inf", "-inf", "nan", "1", "01", "1.0", "-2",
    "1e3", "1.", "true", "false", "<5", "a b", " a", "a,b", "a:b", 'say "x"', "it's", "#", "X[1]",
    "X[2]", "X[3]", "X[01]", "X", "S[1,2]", "if[1]", "größer", "a.b", "a..b", "two\nlines", "\\",
    "back\\\nslash", "{", "[0,1)", "P", "bernoulli", "?", "x²", "\u201cq\u201d", "a\tb", "a; b",
]  # fmt: skip


def random_tables(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    variables = [
        Variable(name, tuple(rng.sample([*AWKWARD, ""], rng.choice([1, 2, 2, 3, 4, 9]))))
        for name in rng.sample(AWKWARD, 5)
    ]
    variables.insert(rng.randrange(5), Variable("Flag", ("false", "true")))
    tables = []
    for at, child in enumerate(variables):
        parents = rng.sample(variables[:at], rng.randint(0, min(at, 3)))
        size, shape = len(child.levels), [len(parent.levels) for parent in parents]
        choices = [*numbers.dirichlet([0.3] * size, 2), np.full(size, 1 / size), np.eye(size)[-1]]
        choices.append((np.eye(size)[0] + 3 * np.eye(size)[-1]) / 4)
        picks = numbers.choice(
            5, [rng.choice([n, n, 1]) for n in shape], p=numbers.dirichlet([1] * 5)
        )
        rows = np.array(choices)[np.broadcast_to(picks, shape)].copy()
        counts = rng.choice([None, numbers.integers(0, 2, shape) * 1.0])
        tables.append(Table(child.name, tuple(p.name for p in parents), rows, counts=counts))
    scope = rng.sample(variables, 2)
    weights = numbers.choice([1e-300, 0.1, 2e300], [len(variable.levels) for variable in scope])
    factor = TableFactor(tuple(variable.name for variable in scope), weights)
    return ModelIR(tuple(variables), tuple(tables), (factor,), name=rng.choice(AWKWARD))


@pytest.mark.parametrize("seed", range(150))
def test_tables_reload_to_the_same_floats(seed):
    model = random_tables(seed)
    again = parse_model(print_model(model))
    assert (again.name, again.variables) == (model.name, model.variables)
    assert [part.scope for part in again.parts] == [part.scope for part in model.parts]
    for before, after in zip(model.distributions, again.distributions, strict=True):
        assert np.array_equal(before.probabilities, after.probabilities)
    assert np.array_equal(model.factors[0].weights, again.factors[0].weights)


EVERYTHING = """
    model "All of it"
    const n = 3
    var Z[1..n] : {low, high}; var S[0..1, 1..2] : bool; var Age : bins(0, 12.5, inf)
    var Port : ?; var x, y, high : real; var k : count; var Pain : {none, mild, bad}
    var Copy : {low, high}; var Die : 1..6; var Fever : {yes, no}; input "the dose" : real
    param w ~ dirichlet([1, 2]); param T[Z] ~ dirichlet([1, 1]); param s ~ half_flat
    param ordered m[Z] ~ normal(0, s); param U[Age, 1..2] ~ student_t(3, 0, 1)
    let h[1] = logistic(2 * x - "the dose"); let g = h[1]^2 + x - 2 * x
    Z[1] ~ w
    for t in 2..n { Z[t] ~ T[if S[0,1] then low else Z[t - 1]] }
    S[0,1] ~ softmax([true: g, false: 0])
    S[0,2] | x, Port ~ learn(network, hidden: 4)
    S[1,1] | x, Port ~ { _, {a, "b c"}: ?; _: [1 - g, g] }
    Age := abs(x) * 10; Port ~ ?; x ~ normal(0, 1); high := x; Copy := Z[3]
    y | Z[2] ~ { low: normal(m[low] + U[Age, 2], s); high: if x < 0 then 1 else gamma(2, g) }
    k ~ if S[0,1] then if x > 1 then poisson(1) else poisson(2) else if Age < 12.5 then 0 else ?
    Pain ~ noisy_max(off: bad) { S[0,1]: [0.1, 0.2, 0.7]; Z[1] = low, x > 0: ?; leak: mild }
    Fever | Pain, Die ~ noisy_or(off: no) { Pain > none: g; S[1,1]: 0.9; leak: ? }
    factor Die, S[1,2] { {1, 2}, _: exp(x); 3, true: ?; _: 1 }
    feature -s: Z[1] = Z[2] or Z[1] < Z[3]
    observe Z[1] != Z[3], x = 2, likelihood(Fever, [1, 0.5])
    query P(U["[0,12.5)", 2], w | do(y = 1), k = 3); query MAP(Z[1..3]); query logZ(S[0,1])
    query P(not S[0,1], Die > 2); query E(x * g | Z[1] = (Copy)); query P(S[0,1], Die); query P(*)
"""


def test_every_construct_reloads():
    model = parse_model(EVERYTHING)
    again = parse_model(print_model(model))
    for field in ("name", "constants", "variables", "parameters", "lets"):
        assert getattr(again, field) == getattr(model, field)
    for before, after in zip(model.parts, again.parts, strict=True):
        assert vars(replace(after, origin=None)) == vars(replace(before, origin=None))
    assert [f.claim for f in again.observations] == [f.claim for f in model.observations]
    for before, after in zip(model.queries, again.queries, strict=True):
        assert (after.target, after.interventions) == (before.target, before.interventions)
        assert [f.claim for f in after.findings] == [f.claim for f in before.findings]


def test_the_deepest_expressions_allowed_can_be_printed_and_evaluated():
    model = parse_model(f"""
        input x : real; let h[0] = x
        for i in 1..50 {{ let h[i] = 2 * h[i - 1] + 1 }}
        query E({"abs(" * 95}h[50]{")" * 95})
    """)
    again = parse_model(print_model(model))
    assert Evaluator(again, {"x": 0.0})(again.queries[0].target.expression) == 2**50 - 1


def test_examples_reload(models):
    for path in models.glob("*.ppl"):
        text = print_model(parse_model(path.read_text(encoding="utf-8")))
        assert print_model(parse_model(text)) == text


def test_the_text_is_tidy():
    model = parse_model("""
        input A[1..2] : {a, b, c}; var B : {yes, no}
        B | A[1..2] ~ { a, {a, b}: [0.125, 0.875]; a, c: [0.9, 0.1]; _: no }""")
    assert print_model(model).splitlines() == [
        "input A[1..2] : {a, b, c}",
        "var B         : {yes, no}",
        "",
        "B | A[1], A[2] ~ {",
        "  a,      {a, b}: [yes: 0.125, no: 0.875]",
        "  a,      c:      [yes: 0.9,   no: 0.1]",
        "  {b, c}, _:      no",
        "}",
    ]


def test_counts_are_noted_on_each_row():
    model = parse_model("input A : {a, b, c, d}; var B : bool; B | A ~ uniform")
    fitted = replace(model.distributions[0], counts=np.array([12.0, 1.0, 0.0, 0.0]))
    assert print_model(replace(model, distributions=(fitted,))).splitlines()[-4:-1] == [
        "  a:      uniform  # 12 rows",
        "  b:      uniform  # 1 row",
        "  {c, d}: uniform  # no rows",
    ]


def random_number(rng, depth):
    """The same expression in ppl and in Python."""
    if not depth:
        leaf = rng.choice(["D", "R", "X[1]", "X[2]", "2", "0.5", "-3", "sum(X[1..3])"])
        return leaf, leaf.replace("X[1..3]", "X.values()")
    (a, pa), (b, pb) = random_number(rng, depth - 1), random_number(rng, rng.randrange(depth))
    c, pc = random_condition(rng, depth - 1)
    sign = rng.choice("+-*")
    return rng.choice([
        (f"{a} {sign} {b}", f"{pa} {sign} {pb}"),
        (f"({a}) {sign} ({b})", f"({pa}) {sign} ({pb})"),
        (f"{a} / (1 + abs({b}))", f"{pa} / (1 + abs({pb}))"),
        (f"-({a})^2", f"-({pa})**2"),
        (f"max({a}, {b})", f"max({pa}, {pb})"),
        (f"(if {c} then {a} else {b})", f"({pa} if {pc} else {pb})"),
        (f"({c})", f"({pc})"),
    ])  # fmt: skip


def random_condition(rng, depth):
    if not depth:
        return rng.choice([
            ("R", "R"), ("D in {1, 3}", "D in (1, 3)"), ("D != 2", "D != 2"), ("2 <= D", "2 <= D"),
            ("S = R", "S == 'R'"), ("S > lo", "S != 'lo'"), ("S != T", "S != T"),
            ("R = X[3]", "R == X[3]"), ("any(X[1..3])", "any(X.values())"),
            ("T = (if R then lo else S)", "T == ('lo' if R else S)"),
        ])  # fmt: skip
    (a, pa), (b, pb) = random_condition(rng, depth - 1), random_condition(rng, rng.randrange(depth))
    n, pn = random_number(rng, depth - 1)
    word = rng.choice(["and", "or"])
    return rng.choice([
        (f"{a} {word} {b}", f"{pa} {word} {pb}"),
        (f"not ({a} {word} {b})", f"not ({pa} {word} {pb})"),
        (f"({a}) = ({b})", f"({pa}) == ({pb})"),
        (f"{n} < 0.7071", f"{pn} < 0.7071"),
    ])  # fmt: skip


def test_expressions_mean_what_python_does_before_and_after_printing():
    model = parse_model("input D : 1..3; input R, X[1..3] : bool; input S, T : {lo, R}")
    states = np.array(list(itertools.product(*map(range, model.shape(model.variable)))))
    at = Evaluator(model, dict(zip(model.variable, states.T, strict=True)))
    scopes = [
        {"D": d + 1, "R": r, "X": dict(enumerate(x, 1)), "S": ("lo", "R")[s], "T": ("lo", "R")[t]}
        for d, r, *x, s, t in states.tolist()
    ]
    rng = random.Random(5)
    for _ in range(300):
        text, python = random_number(rng, 3)
        code = compile(python, "<expression>", "eval")
        expected = [float(eval(code, dict(scope))) for scope in scopes]
        for _ in range(2):
            expression = parse_query(model, f"E({text})").target.expression
            assert np.allclose(at(expression), expected, rtol=1e-12, atol=1e-12), text
            text = print_expression(model, expression)
