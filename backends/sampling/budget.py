"""How long a sampler runs."""

import math
from time import monotonic

from ..protocol import Options

MOST_WORK = 1e10  # operations, for a run that was given no number of samples
LEAST_SAMPLES = 2**15
MOST_SAMPLES = 2**24


class Budget:
    """Counts work and not seconds, unless there is a time limit, so that a seed fixes a run."""

    def __init__(self, stage: str, options: Options, most_work: float = MOST_WORK) -> None:
        self._stage, self._options = stage, options
        self._most_work = most_work if options.samples is None else math.inf
        self._started = monotonic()
        self._work = 0.0
        self._shown = 0.0

    def spend(self, work: float, samples: int = 0) -> None:
        """Record work, and the number of samples that have been kept so far."""
        self._work += work
        if self._options.progress:
            drawn = samples / (self._options.samples or MOST_SAMPLES)
            done = min(max(self._work / self._most_work, drawn, self.time_used), 1.0)
            self._shown = max(self._shown, done)
            self._options.progress(self._stage, self._shown)

    @property
    def work_left(self) -> float:
        return self._most_work - self._work

    @property
    def out_of_time(self) -> bool:
        return self.time_used >= 1

    def renew(self) -> None:
        """Allow the work again, within the same time."""
        self._work = 0.0

    def stop_reason(self, samples: int, precise: bool) -> str:
        if samples == self._options.samples:
            return "samples"
        if precise and self._options.samples is None:
            return "precision"
        return "time limit" if self.out_of_time else "budget"

    @property
    def time_used(self) -> float:
        limit = self._options.time_limit
        return 0.0 if limit is None else (monotonic() - self._started) / max(limit, 1e-9)
