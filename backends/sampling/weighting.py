"""Likelihood weighting."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from ..protocol import Job, Options
from .importance import prepare_method

summary = "Likelihood weighting, for a few findings. Answers all but MAP."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return prepare_method("weighting", model, query, options)
