"""The No-U-Turn sampler (Hoffman and Gelman 2014), for real unknowns."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from ..protocol import Job, Options

summary = "No-U-Turn sampling of params and real variables, with or without data"


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    from ..continuous import bayes

    return bayes.prepare("nuts", model, query, options)
