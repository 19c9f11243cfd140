"""Sequential Monte Carlo over the variables, guided by mini-bucket elimination."""

import math

from ppl.ir.model import ModelIR
from ppl.ir.queries import Event, LogZ, Query
from ppl.network import Problem

from ..protocol import Answer, Job, Options, Probability
from .accepting import accept, check_defined
from .budget import Budget
from .question import RELATIVE_PRECISION, Question, Reading
from .reduction import reduced
from .weighted import NothingFits, Run, run_source, sampled_answer

summary = "Sequential Monte Carlo, for heavy evidence and constraints. Answers all but MAP."

_ADVICE = "Try more --samples, or a higher --max-memory, which lets smc look further ahead."


def prepare(model: ModelIR, query: Query, options: Options) -> Job:
    question, cost = accept("smc", model, query, options)
    return Job(cost, lambda: _answer(question, options))


def _answer(question: Question, options: Options) -> Answer:
    budget = Budget("Sampling (smc)", options)
    check_defined(question.problem, options)
    run = _run(question, options, budget)
    total, error = run.tally.log_mean_weight()
    if isinstance(question.target, Event):
        run = _with_rare_event(run, question.problem, options, budget)
    diagnostics = {"log_evidence": total, "log_evidence_stderr": error}
    return sampled_answer("smc", run, _ADVICE, {**diagnostics, "exact_draws": not run.interacting})


def _run(question: Question, options: Options, budget: Budget) -> Run:
    from .guided import guided_source
    from .landmarks import find_landmarks
    from .scouting import doubted

    small = reduced(question.problem, options.max_memory)
    source = guided_source(small, options)
    # First, so that a time limit covers it. An exact guide can miss nothing.
    landmarks = find_landmarks(small, question.problem, options) if source.interacting else None
    source = source._replace(watch=landmarks.watch) if landmarks else source
    run = run_source(source, question, options, budget, chase_rare=False)
    return doubted(run) if landmarks and landmarks.were_missed(run.reading.effective_size) else run


def _with_rare_event(run: Run, problem: Problem, options: Options, budget: Budget) -> Run:
    """An event that was seldom drawn is taken as evidence instead, for a ratio of two totals."""
    counted = run.reading.estimate
    assert isinstance(counted, Probability)
    assert counted.stderr is not None
    if run.missed or counted.stderr <= RELATIVE_PRECISION * math.exp(counted.log_probability):
        return run
    both = Problem(problem.network, problem.evidence + problem.event)
    options = options._replace(seed=options.seed ^ 1)
    budget.renew()
    try:
        joint = _run(Question(both, Query(LogZ()), options.max_memory), options, budget)
    except NothingFits as failure:
        if not failure.certain:
            return run
        zero = Reading(Probability(-math.inf, 0.0), run.reading.effective_size, True, ())
        return run._replace(reading=zero)
    (above, above_error), (below, below_error) = (r.tally.log_mean_weight() for r in (joint, run))
    log_probability = min(above - below, 0.0)
    error = math.exp(log_probability) * math.hypot(above_error, below_error)
    doubts = tuple(dict.fromkeys([*run.weight_doubts, *joint.reading.doubts]))
    if counted.stderr < error and not doubts and not run.reading.doubts:
        return run
    reading = joint.reading._replace(estimate=Probability(log_probability, error), doubts=doubts)
    interacting = run.interacting or joint.interacting
    return run._replace(reading=reading, stopped=joint.stopped, interacting=interacting)
