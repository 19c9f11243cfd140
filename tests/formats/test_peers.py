"""Other libraries read what we write.

pyAgrum takes the first variable as fastest in XDSL and UAI, against their specifications, so pgmpy
checks XDSL and MARKOV files. pgmpy misreads BAYES files, so pyAgrum checks one with single parents.
"""

import numpy as np
import pytest

from ppl.formats import write_model
from ppl.language import parse_model

gum = pytest.importorskip("pyagrum")

pytestmark = pytest.mark.filterwarnings("ignore")

TREE = """
var A : {a0, a1}
var B : {b0, b1, b2}
A ~ [0.25, 0.75]
B | A ~ { a0: [0.2, 0.3, 0.5]; a1: [0.99999, 0, 1e-5] }
"""
NETWORK = f"""{TREE}
var C : {{yes, no}}
C | B, A ~ {{ b0, a0: [0.1, 0.9]; b1, _: yes; b2, a0: [0.3, 0.7]; _: [0.6, 0.4] }}
"""


@pytest.mark.parametrize(
    ("text", "extension"), [(NETWORK, "bif"), (NETWORK, "bifxml"), (NETWORK, "net"), (TREE, "uai")]
)
def test_pyagrum_reads_our_networks(tmp_path, marginals, text, extension):
    model, path = parse_model(text), tmp_path / f"ours.{extension}"
    write_model(model, path)
    engine = gum.LazyPropagation(gum.loadBN(str(path)))
    for at, (name, ours) in enumerate(marginals(model).items()):
        theirs = engine.posterior(at if extension == "uai" else name).toarray()
        np.testing.assert_allclose(theirs, ours, atol=1e-7)


def assert_product_has(factors, names, expected):
    joint = np.prod(factors)
    for name, ours in zip(names, expected.values(), strict=True):
        theirs = joint.marginalize(set(names) - {name}, inplace=False).values
        np.testing.assert_allclose(theirs / theirs.sum(), ours, atol=1e-12)


def test_pgmpy_reads_our_markov_networks(tmp_path, marginals):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    model = parse_model(NETWORK + "factor C, B { yes, b0: 4; no, b2: 0.5; _: 1 }")
    write_model(model, tmp_path / "ours.uai")
    factors = readwrite.UAIReader(str(tmp_path / "ours.uai")).get_model().get_factors()
    assert_product_has(factors, ["var_0", "var_1", "var_2"], marginals(model))


def test_pgmpy_reads_our_xdsl(tmp_path, marginals):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    model = parse_model(NETWORK)
    write_model(model, tmp_path / "ours.xdsl")
    tables = readwrite.XDSLReader(str(tmp_path / "ours.xdsl")).get_model().get_cpds()
    assert_product_has([table.to_factor() for table in tables], "ABC", marginals(model))
