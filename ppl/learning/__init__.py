"""Learning from data, and judging what was learned."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ppl.learning.fitting import fit_model
    from ppl.learning.intervals import answer_with_data
    from ppl.learning.report import FitReport
    from ppl.learning.score import Score
    from ppl.learning.scoring import score_model

__all__ = ["FitReport", "Score", "answer_with_data", "fit_model", "score_model"]

_HOMES = dict(zip(__all__, ["report", "score", "intervals", "fitting", "scoring"], strict=True))


def __getattr__(name: str) -> object:
    # These import pandas, which `ppl check` should not wait for just to count parameters.
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
