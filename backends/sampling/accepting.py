"""What every sampler does before it runs."""

from ppl.ir.model import ModelIR
from ppl.ir.queries import MostProbable, Query
from ppl.network import Problem, problem_of

from ..protocol import Cost, Options, Unsupported
from .budget import LEAST_SAMPLES
from .question import Question
from .reduction import require_room

_WORK_PER_TABLE = 20


def accept(backend: str, model: ModelIR, query: Query, options: Options) -> tuple[Question, Cost]:
    if isinstance(query.target, MostProbable):
        hint = "The backends auto, exact, enumerate and bp can."
        raise Unsupported(f"{backend} cannot answer MAP", hint=hint)
    problem = problem_of(model, query)
    question = Question(problem, query, options.max_memory)
    relevant = problem.relevant()
    memory = require_room(problem, relevant, options.max_memory) + question.memory
    tables = len(problem.network.potentials_over(relevant))
    return question, Cost((options.samples or LEAST_SAMPLES) * tables * _WORK_PER_TABLE, memory)


def check_defined(problem: Problem, options: Options) -> None:
    conditions = (*problem.evidence, *problem.event)
    if any(each.undefined is not None for each in conditions) or any(
        (values != values).any() for _, values in problem.summands
    ):
        from .guided import require_defined

        require_defined(problem, options)
