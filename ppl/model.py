"""The model that users hold, and the ways to get one."""

from pathlib import Path

from ppl.api.analysis import Analysis
from ppl.api.base import FilePath
from ppl.api.learning import Learning
from ppl.api.notebook import Notebook
from ppl.api.querying import Querying


class Model(Querying, Learning, Analysis, Notebook):
    """A probabilistic model, from `ppl.load`, `ppl.parse` or `ppl.learn`. It never changes.

    `str(model)` is its `.ppl` text.
    """


def load(path: FilePath) -> Model:
    """Read a `.ppl` file, or a network in any supported format, plain or gzipped."""
    from ppl.formats import read_model

    return Model(read_model(Path(path)))


def parse(text: str) -> Model:
    """Read a model from `.ppl` text."""
    from ppl.language import parse_model

    if not isinstance(text, str):
        raise TypeError("ppl.parse takes the text of a model. To read a file, use ppl.load.")
    return Model(parse_model(text))


def convert(source: FilePath, destination: FilePath) -> None:
    """Rewrite a model file in the format that the destination's extension names."""
    load(source).save(destination)
