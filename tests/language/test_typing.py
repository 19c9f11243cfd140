"""Files as people type and save them."""

import unicodedata

import pytest

from ppl.language import parse_model, print_model

CLEAN = """var Größe : {klein, "sehr groß"}
var हिन्दी.Wert : bool
Größe ~ [0.25, 0.75]
हिन्दी.Wert | Größe ~ {
  klein: [0.5, 0.5]
  "sehr groß": if 1 + 1 = 2 then true else false
}
query P(Größe | हिन्दी.Wert)
"""

CHANGES = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CR LF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final line end": str.rstrip,
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "tabs": lambda text: text.replace(", ", ",\t").replace(": ", ":\t").replace("  ", "\t"),
    "no-break spaces": lambda text: text.replace(", ", ",\xa0").replace(" ~ ", "\xa0~\u202f"),
    "curly quotes": lambda text: text.replace('"sehr groß"', "\u201csehr groß\u201d"),
    "German quotes": lambda text: text.replace('"sehr groß"', "\u201esehr groß\u201c"),
    "single quotes": lambda text: text.replace('"', "'"),
    "trailing spaces": lambda text: text.replace("\n", "  \n") + "  ",
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n \n\n"),
    "comments": lambda text: text.replace("\n", " # it's {[(\n# more\n") + "# end",
    "semicolons": lambda text: text.replace("\n", ";"),
    "semicolons and line ends": lambda text: text.replace("\n", ";\n"),
    "breaks after commas": lambda text: text.replace(", ", ", # and\n"),
    "breaks in brackets": lambda text: text.replace("[", "[\n").replace("]", "\n]"),
    "breaks in levels": lambda text: text.replace("{k", "{\nk").replace('"}', '"\n}'),
    "breaks after operators": lambda text: text.replace("+ ", "+\n").replace("~ ", "~\n"),
    "breaks before then": lambda text: text.replace(" then", "\nthen").replace(
        " else", "\n\n else"
    ),
    "trailing commas": lambda text: text.replace("]", ",]").replace('"}', '",}').replace(")", ",)"),
    "declarations last": lambda text: "{2}\n{0}\n{1}".format(*text.split("\n", 2)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_model_is_the_same(change):
    changed = CHANGES[change](CLEAN)
    assert changed != CLEAN
    assert print_model(parse_model(changed)) == print_model(parse_model(CLEAN))


def test_a_brace_may_start_the_next_line():
    model = parse_model(
        "var X[1..2] : bool\nfor i in 1..2\n{\n factor X[i]\n {\n {true}: i\n {false}: 5\n }\n}"
    )
    assert [factor.weights.tolist() for factor in model.factors] == [[5, 1], [5, 2]]


def test_quotes_and_unreserved_names():
    model = parse_model("""input P, E, MAP, exp, normal, "if", 'it''s', "a ""b"" #c" : bool""")
    assert list(model.variable) == ["P", "E", "MAP", "exp", "normal", "if", "it's", 'a "b" #c']
