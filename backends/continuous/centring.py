"""Chooses how to parameterise each member of a hierarchy, from draws of its posterior."""

import numpy as np

from ppl.ir.parts import Floats

from .posterior import Point, Posterior
from .transforms import Centring

# The penalties keep a member at an end unless the middle is clearly better: a funnel's neck is
# what early draws are least likely to have seen.
_PENALTIES = {0.0: 0.0, 0.25: 0.15, 0.5: 0.1, 0.75: 0.1, 1.0: 0.05}
_WIDE = 0.5  # the sd of a log scale from which they apply in full


def recentre(
    posterior: Posterior, free: Floats, point: Point, old: Centring
) -> tuple[Centring, Floats]:
    """The centring under which the draws look most like independent normals, and the draws in it.

    `free` is [chains, draws, coordinates], and `point` holds its values.
    """
    new, free = Centring(old.weight.copy(), old.log_reference.copy()), free.copy()
    for key, frame in point.frames.items():
        span = posterior.sites[key].span
        location, log_scale = (values.reshape(*free.shape[:2], -1) for values in frame)
        before = Centring(old.weight[span], old.log_reference[span])
        values = before.value(free[..., span], location, log_scale)[0]
        reference = log_scale.mean(axis=(0, 1))
        funnel = np.minimum(log_scale.std(axis=(0, 1)) / _WIDE, 1.0)
        losses = []
        for weight, penalty in _PENALTIES.items():
            moved = Centring(weight, reference).free(values, location, log_scale)[0]
            losses.append(np.log(moved.var(axis=1).mean(axis=0) + 1e-300) / 2 + penalty * funnel)
        after = Centring(np.array(list(_PENALTIES))[np.argmin(losses, axis=0)], reference)
        new.weight[span], new.log_reference[span] = after
        free[..., span] = after.free(values, location, log_scale)[0]
    return new, free
