"""Drawing weighted samples until there are enough, and judging them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.errors import InferenceError
from ppl.ir.parts import Floats

from ..protocol import Answer, Options
from .budget import LEAST_SAMPLES, MOST_SAMPLES, Budget
from .packing import power_of_two_below
from .question import Question, Reading
from .reduction import Reduced, State
from .tally import GROUPS, Tally

MIN_EFFECTIVE_GROUPS = GROUPS // 4


class Source(NamedTuple):
    """Batches of samples. `draw` takes how many will be used, and the size of an island."""

    reduced: Reduced
    draw: Callable[[int, int], tuple[State, Floats]]
    width: int
    work: float  # of one batch
    interacting: bool = False  # whether the samples of an island depend on each other


class Run(NamedTuple):
    reading: Reading
    tally: Tally
    stopped: str


def run_source(source: Source, question: Question, options: Options, budget: Budget) -> Run:
    """Draw in rounds that grow by half, so that precision is looked at only a few times."""
    tally, islands = Tally(question.sizes), 0
    work = source.work + 5 * source.width * len(question.variables)
    affordable = min(budget.work_left / work * source.width, MOST_SAMPLES)
    goal = options.samples or int(min(LEAST_SAMPLES, max(affordable // 2, source.width)))
    while True:
        size = goal - tally.samples
        island = min(power_of_two_below(size / GROUPS), source.width) if source.interacting else 1
        while tally.samples < goal and not (tally.samples and budget.out_of_time):
            used = min(goal - tally.samples, source.width)
            if options.time_limit is not None:  # so that every group has a sample when time is up
                island = min(power_of_two_below(min(size, max(tally.samples, used)) / GROUPS), used)
                island = power_of_two_below(island) if source.interacting else 1
            state, log_weights = source.draw(used, island)
            groups = (islands + np.arange(used) // island) % GROUPS
            tally.add(question.features(source.reduced, state[:, :used]), log_weights[:used], groups)
            islands += -(-used // island)
            budget.spend(work, tally.samples)
        reading = question.read(tally, source.interacting) if tally.squares else None
        precise = reading is not None and reading.precise and not _collapsed(tally)
        if precise or options.samples or budget.out_of_time or goal + source.width > affordable:
            break
        goal = int(min(2 * goal if 3 * goal < affordable else affordable, affordable))
        goal = max(goal // source.width * source.width, tally.samples + source.width)
    if reading is None:
        raise nothing_fits(f"none of {tally.samples:,} samples")
    if _collapsed(tally):
        doubt = "A few samples carry nearly all the weight, so the standard errors are too small."
        reading = reading._replace(doubts=(doubt, *reading.doubts))
    return Run(reading, tally, budget.stop_reason(tally.samples, precise))


def _collapsed(tally: Tally) -> bool:
    return tally.effective_groups < min(MIN_EFFECTIVE_GROUPS, tally.samples / 4)


def nothing_fits(tried: str) -> InferenceError:
    return InferenceError(
        f"found no state that fits the evidence: {tried} did",
        hint="The evidence may be rare, or impossible. --backend exact can tell which; "
        "--backend smc or more --samples may find a state.",
    )


def sampled_answer(backend: str, run: Run, advice: str, diagnostics: dict[str, object]) -> Answer:
    """The answer, reliable unless there are doubts, which come with advice on what to try."""
    reading, samples = run.reading, run.tally.samples
    warnings = [" ".join([*reading.doubts, advice])] if reading.doubts else []
    if run.stopped == "time limit":
        warnings.append(f"The time limit stopped {backend} after {samples:,} samples.")
    figures = {"samples": samples, "ess": round(reading.effective_size, 1), **diagnostics}
    figures["stopped_by"] = run.stopped
    return Answer(reading.estimate, backend, False, not reading.doubts, tuple(warnings), figures)
