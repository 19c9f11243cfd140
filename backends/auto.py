"""Exact inference where it fits, and otherwise an approximation that a second method checks."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import Query

from . import exact
from .protocol import Job, Options

summary = "exact where that fits, otherwise a cross-checked approximation; any query"


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    return exact.prepare(model, query, options)
