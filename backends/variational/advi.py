"""Automatic differentiation variational inference (Kucukelbir et al. 2017)."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from .. import continuous
from ..protocol import Job, Options

summary = "A checked normal approximation to params and real variables, for large data."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return continuous.prepare("advi", model, query, options)
