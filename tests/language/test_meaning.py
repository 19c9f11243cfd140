"""What texts mean, against numbers worked by hand."""

import math

import numpy as np
import pytest

import ppl
from ppl.ir.bodies import Cases, Named, NoisyMax, Simplex, Unknown
from ppl.ir.expressions import Apply, InLevels, Let, Level, LevelOf, Member, Number, Value
from ppl.ir.parts import Axis, CaseFactor, Conditional, Table, TableFactor
from ppl.ir.weights import tabulate
from ppl.language import parse_model


def table(text, child):
    model = parse_model(text)
    return tabulate(model, model.distribution[child])


def test_types():
    model = parse_model("""
        const n = 2
        input A : {low, "<5", -1, 01, 1e3}; input B : bool; input C : -1..n
        input D : bins(-inf, 0.5, 40, 100); input E : ?; input F : real; input G : count
        input S[1..n, 0..1] : bool
    """)
    levels = {name: variable.levels for name, variable in model.variable.items()}
    assert levels["A"] == ("low", "<5", "-1", "01", "1e3")
    assert levels["B"] == ("false", "true")
    assert levels["C"] == ("-1", "0", "1", "2")
    assert levels["D"] == ("[-inf,0.5)", "[0.5,40)", "[40,100]")
    assert [model.variable[name].kind for name in "EFG"] == ["discrete", "real", "count"]
    assert list(levels)[7:] == ["S[1,0]", "S[1,1]", "S[2,0]", "S[2,1]"]


@pytest.mark.parametrize(
    ("kind", "body", "row"),
    [
        ("{a, b, c}", "[1/4, 1 - 0.5, 0.25]", [0.25, 0.5, 0.25]),
        ("{a, b, c}", "[c: 0.6, a: 0.4]", [0.4, 0, 0.6]),
        ("{a, b, c}", "[0.333, 0.333, 0.333,]", [1 / 3] * 3),
        ("{a, b, c}", "b", [0, 1, 0]),
        ("{a, uniform}", "uniform", [0.5, 0.5]),
        ("{a, uniform}", '"uniform"', [0, 1]),
        ("{a, b}", "softmax([0, log(3)])", [0.25, 0.75]),
        ("{true, false}", "bernoulli(0.3)", [0.3, 0.7]),
        ("{1, 0}", "bernoulli(0.3)", [0.3, 0.7]),
        ("{2, 1, 0}", "0", [0, 0, 1]),
        ("{2, 1, 0}", "[0: 0.9, 2: 0.1]", [0.1, 0, 0.9]),
        ("{1, 01}", "01", [0, 1]),
        ("0..2", "binomial(2, 0.5)", [0.25, 0.5, 0.25]),
        ("bins(0, 1, 2)", '["[1,2]": 0.9, 0.5: 0.1]', [0.1, 0.9]),
        ("{a, b}", "if 1 < 2 then a else b", [1, 0]),
    ],
)
@pytest.mark.parametrize("form", ["X ~ {}", "X | P ~ {{\n p: {}\n}}", "X | P ~ {{ {{p}}: {} }}"])
def test_constant_bodies_become_tables(kind, body, row, form):
    model = parse_model(f"input P : {{p}}; var X : {kind}\n{form.format(body)}")
    assert isinstance(model.distribution["X"], Table)
    assert model.distribution["X"].probabilities.ravel() == pytest.approx(row)


def test_the_first_matching_row_wins():
    text = """input A, B : {a, b, c}; var X : 1..4
        X | A, B ~ { a, a: 1; {a, c}, {a, b}: 2; _, c: 3; _: 4 }"""
    assert (table(text, "X").argmax(-1) + 1).tolist() == [[1, 2, 3], [4, 4, 3], [2, 2, 3]]


def test_variables_in_a_body_become_parents():
    text = "input A, B : bool; var X : bool; X | B ~ { true: A; false: bernoulli(0.1 + A / 2) }"
    assert parse_model(text).parents("X") == ("B", "A")
    assert table(text, "X")[..., 1] == pytest.approx(np.array([[0.1, 0.6], [0, 1]]))


def test_a_name_is_first_a_level():
    start = "input B : {x, B}; var A : {B, x}\n"
    assert table(start + "A := B", "A").tolist() == [1, 0]
    assert table(start + "A := (B)", "A").tolist() == [[0, 1], [1, 0]]


def test_noisy_or():
    text = """input Flu, Cold : {yes, no}; var Fever : {yes, no}
        Fever | Flu, Cold ~ noisy_or(off: no) { Flu = yes: 0.8; Cold = yes: 0.3; leak: 0.01 }"""
    no_fever = 0.99 * np.outer([0.2, 1], [0.7, 1])
    assert table(text, "Fever")[..., 1] == pytest.approx(no_fever)


def test_noisy_max():
    text = """input A, B : bool; var Pain : {none, mild, bad}
        Pain ~ noisy_max(off: none) {
          A: [0.5, 0.3, 0.2]
          B: mild
        }"""
    assert table(text, "Pain")[1] == pytest.approx(np.array([[0.5, 0.3, 0.2], [0, 0.8, 0.2]]))


def test_many_parents_keep_their_structure():
    key = ", ".join(["true"] * 40)
    model = parse_model(f"""
        input C[1..40] : bool; var X, Y, Z : bool
        X | C[1..40] ~ {{ {key}: true; _: false }}
        Y | C[1..40] ~ noisy_or(off: false) {{ for i in 1..40 {{ C[i]: 1 / i }} }}
        Z := sum(C[1..40]) > 3
        factor C[1..40] {{ {key}: 2; _: 1 }}
    """)
    x, y, z = (part.body for part in model.distributions)
    assert isinstance(x, Cases) and isinstance(y, NoisyMax)
    assert isinstance(model.factors[0], CaseFactor)
    assert y.causes[3].effect.entries == (Number(0.75), Number(0.25))
    assert len(z.outcome.operands[0].operands) == 40


def test_factors_and_features():
    model = parse_model("""
        var A, B : {on, off}
        factor A, B { on, on: 2.0; off, off: 3; _: 1.0 }
        feature 1.5: A = B
        feature ?: A = on, B = off
    """)
    assert isinstance(model.factors[0], TableFactor)
    assert model.factors[0].weights.tolist() == [[2, 1], [1, 3]]
    assert tabulate(model, model.factors[1]) == pytest.approx(np.exp(1.5 * np.eye(2)))
    assert model.factors[2].weight == Unknown()


def test_nested_loops_and_guarded_indexes():
    model = parse_model("""
        for i in 1..n { for j in 1..i {
          var S[i, j] : bool
          S[i, j] ~ bernoulli(if j > 1 and S[i, j - 1] then 0.9 else i / 10)
        } }
        const n = half * 2; const half = 1
    """)
    assert list(model.variable) == ["S[1,1]", "S[2,1]", "S[2,2]"]
    assert model.distribution["S[2,1]"].probabilities.tolist() == [0.8, 0.2]
    assert model.parents("S[2,2]") == ("S[2,1]",)


def test_tables_with_the_same_text_may_differ():
    model = parse_model("""
        input A : {a, b}; input B : {b, a}; var X[1..2], Y, Z : {a, b}; var W : {b, a}
        for t in 1..2 { X[t] | A ~ { a: [t/4, 1 - t/4]; b: a } }
        Y | A ~ { a: [0.1, 0.9]; b: a }
        Z | B ~ { a: [0.1, 0.9]; b: a }
        W | A ~ { a: [0.1, 0.9]; b: a }
    """)
    firsts = [part.probabilities[:, 0].tolist() for part in model.distributions]
    assert firsts == [[0.25, 1], [0.5, 1], [0.1, 1], [1, 0.1], [0.1, 0]]


def test_parameters():
    model = parse_model("""
        var Z[1..2] : {low, high}; var x : real; input User : {ann, bob}
        x | s, centre[low] ~ normal(centre[Z[2]] + U[User, 2] + w[high], h)
        let h = exp(s)
        param s ~ flat
        param w ~ dirichlet([1, 2]); param T[Z] ~ dirichlet([1, 1])
        param ordered centre[Z] ~ normal(s, 10); param U[User, 1..3] ~ normal(0, 1)
        Z[1] ~ w; Z[2] ~ T[Z[1]]
    """)
    assert model.parameter["w"].components == model.parameter["T"].components == ("low", "high")
    assert model.parameter["centre"].ordered
    assert model.parameter["centre"].prior == Named("normal", (Member("s"), Number(10)))
    assert model.parameter["U"].axes == (Axis(("ann", "bob"), "User"), Axis(("1", "2", "3")))
    assert model.distribution["Z[2]"].body == Simplex(Member("T", (LevelOf("Z[1]"),)))
    mean, sd = model.distribution["x"].body.arguments
    assert mean.operands[1:] == (
        Member("U", (LevelOf("User"), Level("2"))),
        Member("w", (Level("high"),)),
    )
    assert sd == Let("h", Apply("exp", (Member("s"),))) == model.lets[0]


def test_a_choice_inside_an_index_moves_outside():
    model = parse_model("""input A : bool; input G : {a, b}; var y : real
        param m[G] ~ flat; y := m[if A then a else G]""")
    picked = (Member("m", (Level("a"),)), Member("m", (LevelOf("G"),)))
    assert model.distribution["y"].body.outcome == Apply("if", (InLevels("A", ("true",)), *picked))


def test_what_is_left_to_data():
    model = parse_model("""
        var Port : ?; var Y, Z : bool; input x : real
        Port ~ ?
        Y | Port, x ~ { S, _: ?; _: bernoulli(logistic(x)) }
        Z | x ~ learn(network, hidden: 2^4)
    """)
    assert all(isinstance(part, Conditional) for part in model.distributions)
    rest = Named("bernoulli", (Apply("logistic", (Value("x"),)),))
    assert model.distribution["Y"].body == Cases(
        ("Port",), (((("S",),), Unknown()), ((None,), rest))
    )
    assert model.distribution["Z"].body == Unknown("network", (("hidden", 16),))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3", 7), ("10 - 3 - 2", 5), ("12 / 3 / 2", 2), ("12 / 3 * 2", 8), ("-2^2", -4),
        ("2^3^2", 512), ("2^-1", 0.5), ("not 1 > 2 and 0 = 1", 0), ("1 or 0 and 0", 1),
        ("0.1 + 0.2 == 0.3", 1), ("3 in {1, 2 + 1}", 1), ("sum([1, 2, 3])", 6),
        ("max(1, min(5, 4))", 4), ("logistic(0) + abs(-1) + sqrt(4)", 3.5), ("exp(1)", math.e),
        ("if 0 then 1 else if 1 then 2 else 3", 2), ("any([0, 1]) + all([0, 1])", 1),
    ],
)  # fmt: skip
def test_arithmetic(expression, value):
    constants = parse_model(f"input A : bool; const c = {expression}").constants
    assert constants == (("c", pytest.approx(value)),)


def test_long_chains_cost_no_depth():
    total = " - ".join(["x"] * 3000)
    steps = " ".join(f"if x < {n} then {n} else" for n in range(1500))
    model = parse_model(
        f"input x : real; var a, b, c : real\na := {total}\nb := {steps} 0\nc := 1 + ({steps} 0)"
    )
    assert len(model.distribution["a"].body.outcome.operands) == 3000
    assert len(model.distribution["b"].body.branches) == 1500
    assert model.parents("c") == ("x",)


def test_copies_of_a_table_follow_their_own_levels_and_their_own_ends():
    rows = '{\n  a: [0.1, 0.9]\n  b: "b"\n'
    text = f"""input A : {{a, b}}; input B : {{b, a}}; input C : {{a, b, c}}
        var W, X, Y, Z : {{a,
            b}}
        W | A ~ {rows}}}\nX | A ~ {rows}}}\nY | B ~ {rows}}}\nZ | C ~ {rows}  c: a\n}}"""
    firsts = [table(text, child)[:, 0].tolist() for child in "WXYZ"]
    assert firsts == [[0.1, 0], [0.1, 0], [0, 0.1], [0.1, 0, 1]]


def test_quoted_labels_may_hold_the_signs_of_a_vector():
    for last in ("c", "a,b", "a:b", "a: 0.5, b", " a"):
        text = f"""input P : bool; var A : {{a, b, "{last}"}}
            A | P ~ {{ true: ["{last}": 0.75, "b": 0.25]; false: "{last}" }}"""
        assert table(text, "A").tolist() == [[0, 0, 1], [0, 0.25, 0.75]]


def test_a_feature_that_a_counter_makes_always_true_keeps_its_weight():
    model = ppl.parse("var X[1..2] : bool; for i in 1..2 { feature 1.5: i = 1 or X[i] }")
    expected = math.log(2 * math.exp(1.5) * (1 + math.exp(1.5)))
    for copy in (model, ppl.parse(str(model))):
        assert float(copy.query("logZ()")) == pytest.approx(expected)
