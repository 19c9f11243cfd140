"""Learning from data, and judging what was learned."""

from ppl.learning.fitting import fit_model
from ppl.learning.intervals import answer_with_data
from ppl.learning.report import FitReport
from ppl.learning.score import Score
from ppl.learning.scoring import score_model

__all__ = ["FitReport", "Score", "answer_with_data", "fit_model", "score_model"]
