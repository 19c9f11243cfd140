"""Whether the result of an exact method has kept the digits that are printed."""

import warnings
from dataclasses import replace

import numpy as np

from ppl.errors import UnreliableWarning
from ppl.ir.model import ModelIR
from ppl.ir.operators import LARGEST_PRECISE_LOG
from ppl.ir.parts import Floats
from ppl.ir.queries import LogZ, Query
from ppl.ir.rounding import blur_in_answer, blur_in_model
from ppl.ir.rows import Rows

from ..protocol import Answer, Scalar

_ADVICE = (
    "Measure large values from a nearby origin, keep weights small, and use `observe` for a hard "
    "constraint."
)


def unless_blurred(
    answer: Answer,
    model: ModelIR,
    query: Query,
    log_total: float,
    has_reals: bool = False,
    log_peak: float = 0.0,
) -> Answer:
    """The answer, marked unreliable if rounding may have changed it.

    `log_peak` is for a method that measures each weight from the largest in its table.
    """
    mean = answer.estimate.value if isinstance(answer.estimate, Scalar) else 0.0
    # A posterior is a difference of logs, so a huge `log_total` leaves only its rounding.
    most = LARGEST_PRECISE_LOG * (max(abs(log_total), 1) if isinstance(query.target, LogZ) else 1)
    if not abs(log_total) <= most:  # or NaN, after an overflow
        cause = f"The log of the total weight is {log_total:.3g}"
    elif not (cause := blur_in_answer(model, query, mean, has_reals)):
        if log_peak <= most:
            return answer
        cause = f"The logs of the largest weights add up to {log_peak:.3g}"
    warning = f"{cause}, so rounding may have changed the digits shown. {_ADVICE}"
    return replace(answer, exact=False, reliable=False, warnings=(*answer.warnings, warning))


def warn_of_blurred_rows(model: ModelIR, log_totals: Floats, rows: Rows) -> None:
    """The same for rows of data, each of which is divided by its own total."""
    if cause := blur_in_model(model):
        message = f"{cause}, so rounding may have changed the answers for the rows. {_ADVICE}"
        warnings.warn(message, UnreliableWarning, stacklevel=4)
    is_huge = np.isfinite(log_totals) & (abs(log_totals) > LARGEST_PRECISE_LOG)
    if len(huge := np.flatnonzero(np.broadcast_to(is_huge, rows.size))):
        others = f" and {len(huge) - 1:,} more" if len(huge) > 1 else ""
        message = (
            f"Rounding may have changed the answers for row {rows.number(int(huge[0]))}{others}, "
            f"where the log of the total weight is {log_totals[huge[0]]:.3g}. Look for a huge "
            "weight, or a cell far from what the model expects."
        )
        warnings.warn(message, UnreliableWarning, stacklevel=4)
