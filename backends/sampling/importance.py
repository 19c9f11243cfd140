"""The three samplers that draw from the model's own distributions, parents first."""

import math
from typing import Literal

import numpy as np

from ppl.ir.model import ModelIR
from ppl.ir.parts import Floats
from ppl.ir.queries import Query

from ..protocol import Answer, Job, Options, Unsupported
from .accepting import accept, check_defined
from .ancestral import Ancestral
from .budget import Budget
from .packing import lanes_within
from .question import PRECISION, Question
from .reduction import State, reduced
from .weighted import Run, Source, run_source, sampled_answer

Method = Literal["forward", "rejection", "weighting"]

_WIDEST = 8192


def prepare_method(method: Method, model: ModelIR, query: Query, options: Options) -> Job:
    question, cost = accept(method, model, query, options)
    if method == "forward" and (question.problem.evidence or question.problem.network.factors):
        hint = "The backends auto, exact, rejection, weighting and smc can."
        raise Unsupported("forward cannot take evidence or factors into account", hint=hint)
    return Job(cost, lambda: _answer(method, question, options))


def _answer(method: Method, question: Question, options: Options) -> Answer:
    budget = Budget(f"Sampling ({method})", options)
    check_defined(question.problem, options)
    small = reduced(question.problem, options.max_memory, absorb=method != "rejection")
    sampler = small.derived("ancestral", lambda: Ancestral(small))
    width = lanes_within(options.max_memory // 2, small, _WIDEST)
    generator = np.random.default_rng(options.seed)
    heaviest = small.constant + sum(float(table.logs.max()) for table in small.weights)

    def draw(used: int, island: int) -> tuple[State, Floats]:
        state, logs = sampler.draw(width, generator, options.jit != "never")
        if method == "rejection":
            kept = logs > heaviest - generator.standard_exponential(width)
            logs = np.where(kept, heaviest, -np.inf)
        return state, logs

    run = run_source(Source(small, draw, width, sampler.work * width), question, options, budget)
    if method == "forward":
        return sampled_answer(method, run, "Try more --samples, or --backend smc.", {})
    diagnostics: dict[str, object] = {"log_evidence": run.tally.log_mean_weight()[0]}
    if method == "rejection":
        diagnostics["acceptance_rate"] = round(run.tally.effective_size) / run.tally.samples
    elif not run.reading.doubts and small.weights and _may_have_missed(heaviest, run):
        from .scouting import scouted

        run = scouted(run, small, question, options)
    advice = "Try --backend smc, --backend gibbs or more --samples."
    return sampled_answer(method, run, advice, diagnostics)


def _may_have_missed(heaviest: float, run: Run) -> bool:
    """States that no sample reached have a prior probability of 3 / samples at most."""
    found = run.tally.log_mean_weight()[0]
    return heaviest + math.log(3 / run.tally.samples) >= found + math.log(PRECISION)
