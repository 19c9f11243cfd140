"""How much observing each variable is expected to tell about the outcome."""

from collections.abc import Sequence

import numpy as np

from ppl.analysis.restated import Restated
from ppl.backends import Options, row_posteriors
from ppl.ir.parts import Floats
from ppl.ir.rows import Rows

_ROUNDING = 1e-14  # bits


def information(
    question: Restated, posterior: Floats, names: Sequence[str], options: Options
) -> dict[str, float]:
    """Each variable's mutual information with the outcome, given the findings, in bits."""
    if not names:
        return {}
    outcomes = np.flatnonzero(posterior)
    known = question.rows(np.ones((len(outcomes), len(question.cells)), bool))
    rows = Rows({**known.columns, question.outcome: outcomes}, len(outcomes))
    given = row_posteriors(question.model, rows, options, names).probabilities
    joint = posterior[outcomes, None] * given
    with np.errstate(all="ignore"):
        terms = np.where(joint > 0, joint * np.log2(given / joint.sum(axis=0)), 0.0).sum(axis=0)
    bits = np.add.reduceat(terms, np.cumsum([0, *question.model.shape(names)[:-1]]))
    return dict(zip(names, np.where(bits > _ROUNDING, bits, 0.0).tolist(), strict=True))
