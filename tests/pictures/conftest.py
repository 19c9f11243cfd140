from xml.etree import ElementTree

import pytest

import ppl

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="session")
def car(models):
    return ppl.load(models / "car_start.ppl")


@pytest.fixture(scope="session")
def hostile():
    """A model whose names would do something, if they were ever taken for markup."""
    return ppl.parse(
        """
        model "</title><script>window.ran = 1</script>"
        var "<img src=x onerror='window.ran = 1'>" : {"<script>", "a & b"}
        var "$x$ \x1b[31m" : {"</text></svg>", \'\"\', never}
        "<img src=x onerror='window.ran = 1'>" ~ [0.25, 0.75]
        "$x$ \x1b[31m" | "<img src=x onerror='window.ran = 1'>" ~ {
          "<script>": [0.9, 0.1, 0]
          "a & b":    [0.2, 0.8, 0]
        }
        """
    )


@pytest.fixture
def cards(tmp_path):
    """The texts on each card of a picture, by its name, as read back from an SVG file."""

    def read(picture):
        picture.save(tmp_path / "cards.svg")
        groups = ElementTree.parse(tmp_path / "cards.svg").iterfind(f".//{SVG}g[@data-card]")
        return {g.get("aria-label"): [t.text for t in g.iter(f"{SVG}text")][1:] for g in groups}

    return read
