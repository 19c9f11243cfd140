"""The project's own `.ppl` text, which holds everything."""

from ppl.ir.model import ModelIR
from ppl.language import print_model


def write(model: ModelIR) -> list[str]:
    return [print_model(model).removesuffix("\n")]
