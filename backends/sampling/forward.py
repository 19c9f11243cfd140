"""Ancestral sampling."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from ..protocol import Job, Options
from .importance import prepare_method

summary = "Ancestral sampling. Answers all but MAP, where there is no evidence and no factor."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return prepare_method("forward", model, query, options)
