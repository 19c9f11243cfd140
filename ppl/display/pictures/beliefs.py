"""The numbers on the cards: each node's posterior, and its prior to set it against."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.api.asking import Setting
from ppl.api.distributions import MarginalsResult
from ppl.backends import draw_rows
from ppl.display.pictures.lettering import to_scale
from ppl.display.pictures.scene import Bar, Card, Density, Interval
from ppl.errors import PplError
from ppl.ir.parts import Floats
from ppl.ir.queries import Marginals, Query

MAX_ROWS = 8  # of one card

_DRAWS, _POINTS = 4000, 48
_KERNEL = np.array([1.0, 4, 8, 10, 8, 4, 1])


class Beliefs(NamedTuple):
    tables: Mapping[str, Floats]
    summaries: Mapping[str, Mapping[str, float]]
    draws: Mapping[str, Floats]


NOTHING = Beliefs({}, {}, {})


def ask_about(
    setting: Setting, query: Query, names: Sequence[str], backend: str
) -> tuple[Beliefs, MarginalsResult]:
    asked = query._replace(target=Marginals(tuple(names)))
    result = setting.ask(asked, backend)
    assert isinstance(result, MarginalsResult)
    draws = result.draws
    if setting.source is None and result.summary.keys() - draws.keys():
        # An exact answer has no draws to show its shape. Without them, the card has only numbers.
        with suppress(PplError):
            draws = _draws(setting, asked)
    return Beliefs(result._estimate.probabilities, result.summary, draws), result


def with_beliefs(
    card: Card, levels: Sequence[str], now: Beliefs, before: Beliefs, value: float | None, most: int
) -> Card:
    """`value` is that of a real variable which is observed or set."""
    name = card.name
    if name in now.tables:
        return replace(card, bars=_bars(levels, now.tables[name], before.tables.get(name), most))
    if value is not None:
        density = _density(None, before.draws.get(name), value)
        return replace(card, density=density, captions=(f"= {value:.6g}", *card.captions))
    if name in now.summaries:
        summary = now.summaries[name]
        points = to_scale([summary[key] for key in ("q50", "q05", "q95")])
        caption = "median {}, 90% in {} to {}".format(*points)
        density = _density(now.draws[name], before.draws.get(name)) if name in now.draws else None
        return replace(card, density=density, captions=(caption, *card.captions))
    members = [
        Interval(member[len(name) + 1 : -1], summary["q05"], summary["q50"], summary["q95"])
        for member, summary in now.summaries.items()
        if card.kind == "param" and member.startswith(f"{name}[")
    ]
    more = [f"and {len(members) - most:,} more"] * (len(members) > most)
    return replace(card, intervals=tuple(members[:most]), captions=(*more, *card.captions))


def _draws(setting: Setting, query: Query) -> dict[str, Floats]:
    model = setting.model
    if not model.parameters:
        return dict(
            draw_rows(model, _DRAWS, query.findings, query.interventions, setting.options).columns
        )
    sampled = setting.ask(query, "weighting")
    return sampled.draws if sampled.reliable else {}


def _bars(levels: Sequence[str], now: Floats, before: Floats | None, most: int) -> tuple[Bar, ...]:
    """All the levels if they fit, and otherwise the likeliest, with the rest as one."""

    def bar(label: str, level: int | None, at: int | list[int]) -> Bar:
        prior = None if before is None else float(before[at].sum())
        return Bar(label, level, float(now[at].sum()), prior)

    if len(levels) <= most:
        return tuple(bar(level, at, at) for at, level in enumerate(levels))
    order = np.argsort(-(now if before is None else now + before / 2), kind="stable").tolist()
    shown, rest = sorted(order[: most - 1]), order[most - 1 :]
    return (*(bar(levels[at], at, at) for at in shown), bar(f"the other {len(rest):,}", None, rest))


def _density(
    now: Floats | None, before: Floats | None, mark: float | None = None
) -> Density | None:
    """The range is the posterior's, widened towards the prior's as far as leaves it visible."""
    main = before if now is None else now
    if main is None:
        return None
    low, high = np.quantile(main, [0.005, 0.995]).tolist()
    first, last = np.quantile(main, [0.25, 0.75]).tolist()
    if last > first:  # a heavy tail would squeeze the rest into a spike
        low, high = max(low, first - 5 * (last - first)), min(high, last + 5 * (last - first))
    if now is not None and before is not None:
        wider, span = np.quantile(before, [0.02, 0.98]).tolist(), high - low
        low, high = np.clip(wider, [low - span, high], [low, high + span]).tolist()
    if mark is not None:
        low, high = min(low, mark), max(high, mark)
    if not 0 < high - low < np.inf:
        return None
    curves = (
        None if draws is None else _curve(draws.ravel(), low, high) for draws in (now, before)
    )
    return Density(low, high, next(curves), next(curves), mark)


def _curve(draws: Floats, low: float, high: float) -> Floats:
    points = np.linspace(low, high, _POINTS)
    if high - low < 2 * _POINTS and (draws == np.round(draws)).all():
        shares = (draws == np.round(points)[:, None]).mean(axis=1)  # a count has steps
        return np.asarray(shares * (high - low) / _POINTS)
    counts, _ = np.histogram(draws, _POINTS, (low, high))
    # Smoothing stays inside the range of the draws, which keeps an edge such as 0 sharp.
    step = (high - low) / _POINTS
    inside = (draws.min() - step <= points) & (points <= draws.max() + step)
    weights = np.maximum(np.convolve(inside, _KERNEL, "same"), 1)
    return np.asarray(inside * np.convolve(counts, _KERNEL, "same") / weights / len(draws))
