"""Rejection sampling."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from ..protocol import Job, Options
from .importance import prepare_method

summary = "Keeps the samples that fit the evidence, which must be common. Answers all but MAP."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return prepare_method("rejection", model, query, options)
