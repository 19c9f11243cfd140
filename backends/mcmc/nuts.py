"""The No-U-Turn sampler (Hoffman and Gelman 2014), for real unknowns."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from .. import continuous
from ..protocol import Job, Options

summary = "No-U-Turn sampling of params and real variables, with or without data."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return continuous.prepare("nuts", model, query, options)
