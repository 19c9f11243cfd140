"""Point estimates of parameters: their posterior means."""

import warnings

import numpy as np

from ppl.errors import PplWarning, UnreliableWarning
from ppl.ir.model import ModelIR
from ppl.ir.parts import Floats
from ppl.ir.rows import Rows

from ..mcmc.diagnostics import r_hat
from ..protocol import Options
from .bayes import draw_posterior, mixing_complaints, posterior_of
from .choice import MANY_ROWS
from .default_priors import with_default_priors
from .hidden_rows import spread_draws, values_at
from .labels import switching_variables
from .posterior import SHARED, Draws, Key, Point, Posterior
from .priors import draw_parameters
from .randomness import generator
from .rowsets import rowsets_of
from .scene import scene_of
from .substitution import with_values

_APART = 1.1  # an R-hat from which chains are taken to be in different modes


def fit_parameters(model: ModelIR, rows: Rows, options: Options) -> ModelIR:
    """The model with each `param`, and each `?` that is left, replaced by its posterior mean."""
    model = with_default_priors(model, rows)
    with np.errstate(all="ignore"):
        posterior = posterior_of(model, rowsets_of(scene_of(model, data=rows)), options)
        for backend in ("advi", "nuts") if rows.size >= MANY_ROWS else ("nuts",):
            posterior, draws = draw_posterior(backend, posterior, options)
            if not draws.complaints:
                break
        for complaint in mixing_complaints(draws):
            warnings.warn(complaint, UnreliableWarning, stacklevel=2)
        values = Point(_representative(posterior, draws), {}).parameters
    if unused := [name for name in model.parameter if name not in values]:
        size = draws.log_density.size
        given = {n: v.reshape(size, *v.shape[2:]) for n, v in draws.point.parameters.items()}
        drawn = draw_parameters(model, unused, size, generator(options.seed, "fit"), given)
        values |= {name: drawn[name].mean(axis=0) for name in unused}
        message = f"Nothing in the data bears on {', '.join(unused)}, so the prior's mean is used."
        warnings.warn(message, PplWarning, stacklevel=2)
    return with_values(model, values)


def _representative(posterior: Posterior, draws: Draws) -> dict[Key, Floats]:
    """The mean, unless a symmetry makes it a point that no draw resembles."""
    values = draws.point.values
    mean = {key: array.mean(axis=(0, 1)) for key, array in values.items()}
    if not posterior.size:
        return mean

    def fit(at: dict[Key, Floats]) -> float:
        return float(posterior.log_likelihood(posterior.frames(at)))

    picks = spread_draws(draws, 20)
    fits = np.array([fit(values_at(draws, index)) for index in picks])
    floor = fits.min() - 2 * fits.std()
    shared = [
        v.reshape(*v.shape[:2], -1)[..., :20] for (at, _), v in values.items() if at == SHARED
    ]
    are_apart = draws.is_markov and any(
        (r_hat(np.moveaxis(v, 2, 0)) > _APART).any() for v in shared
    )
    switching = switching_variables(posterior, draws)
    if not are_apart and not switching and fit(mean) >= floor:
        return mean
    chain = int(draws.log_density.mean(axis=1).argmax())
    chosen, words = (
        {key: array[chain].mean(axis=0) for key, array in values.items()},
        "chain's mean",
    )
    if not fit(chosen) >= floor:
        chosen, words = values_at(draws, int(draws.log_density.argmax())), "draw"
    for key in (key for key in mean if key[0] == SHARED):  # the symmetry may not touch them all
        if fit(trial := {**chosen, key: mean[key]}) >= floor and not switching:
            chosen = trial
    warnings.warn(
        "Different values of the params fit equally well, as in label switching, and their average "
        f"would not. The best {words} is used instead of the posterior mean.",
        PplWarning,
        stacklevel=3,
    )
    return chosen
