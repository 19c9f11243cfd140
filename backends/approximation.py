"""What `auto` does past the reach of exact inference: try methods until two of them agree."""

from dataclasses import replace
from time import monotonic

from ppl.errors import InferenceError, PplError, TooLarge
from ppl.ir.model import ModelIR
from ppl.ir.queries import MostProbable, Query

from .agreement import disagreement
from .mcmc import gibbs
from .protocol import Answer, Backend, Job, Options, Unsupported
from .sampling import smc
from .variational import bp, map_search

# In order of trying, each with its share of whatever time is left.
_METHODS: tuple[tuple[Backend, float], ...] = ((smc, 0.45), (bp, 0.25), (gibbs, 1.0))
_MOST_PROPAGATION = 1e10  # work, past which bp is no longer the cheap check


def prepare_approximation(model: ModelIR, query: Query, options: Options, why: str) -> Job:
    """`why` says what rules exact inference out."""
    if isinstance(query.target, MostProbable):
        search = map_search.prepare(model, query, options)
        return Job(
            search.cost, lambda: _explained(search.run(), f"{why}, so this was searched for")
        )
    methods: list[tuple[Backend, float]] = []
    costs = []
    for method, share in _METHODS:
        try:
            cost = method.prepare(model, query, options).cost
        except (TooLarge, Unsupported):
            continue
        if method is not bp or not methods or cost.work <= _MOST_PROPAGATION:
            methods.append((method, share))
            costs.append(cost)
    if not methods:
        raise TooLarge(why)
    return Job(max(costs), lambda: _approximate(model, query, options, methods, why))


def _approximate(
    model: ModelIR, query: Query, options: Options, methods: list[tuple[Backend, float]], why: str
) -> Answer:
    started = monotonic()
    answers: list[Answer] = []
    failures: list[PplError] = []
    for number, (method, share) in enumerate(methods):
        own = options._replace(seed=options.seed ^ (number << 32))
        if options.time_limit is not None:
            left = options.time_limit - (monotonic() - started)
            if left <= 0 and answers:
                break
            own = own._replace(time_limit=max(left * share, 1e-3))
        try:
            answers.append(method.prepare(model, query, own).run())
        except InferenceError as failure:
            failures.append(failure)
            continue
        if answers[-1].exact:
            return _explained(answers[-1], f"{why}, but {answers[-1].backend} is exact here")
        best = max(answers, key=_merit)
        if best.reliable and any(_confirms(other, best) for other in answers):
            break
    if not answers:
        raise failures[0]
    return _judged(max(answers, key=_merit), answers, why)


def _merit(answer: Answer) -> tuple[bool, float]:
    """Passing its checks, and then effective size, of which bp has none."""
    size = answer.diagnostics.get("ess", 0.0)
    assert isinstance(size, float)
    return answer.reliable is True, size


def _confirms(other: Answer, best: Answer) -> bool:
    return other is not best and disagreement(best.estimate, other.estimate).within_tolerance


def _judged(best: Answer, answers: list[Answer], why: str) -> Answer:
    """Agreement confirms. Disagreement refutes only if the other method passed its own checks."""
    others = [other for other in answers if other is not best]
    gaps = {other.backend: disagreement(best.estimate, other.estimate) for other in others}
    agreeing = [name for name, gap in gaps.items() if gap.within_tolerance]
    refuting = [o.backend for o in others if o.reliable and gaps[o.backend].beyond_noise]
    warnings = best.warnings
    reliable: bool | None
    if best.reliable is False:
        reliable, verdict = False, "no method passed its own checks, and it did best"
    elif refuting:
        reliable, verdict = False, f"{refuting[0]} disagrees"
        warnings += (
            f"The cross-check failed: {best.backend} and {refuting[0]} differ by "
            f"{gaps[refuting[0]].size:.2g}. Try a higher --max-memory, or more --samples.",
        )
    elif agreeing and best.reliable:
        reliable, verdict = True, f"{agreeing[0]} agrees to {gaps[agreeing[0]].size:.2g}"
    else:
        reliable, verdict = None, "no other method could confirm it"
    diagnostics = {**best.diagnostics, "cross_check": {name: g.size for name, g in gaps.items()}}
    judged = replace(best, reliable=reliable, warnings=warnings, diagnostics=diagnostics)
    return _explained(judged, f"{why}, so {best.backend} answered; {verdict}")


def _explained(answer: Answer, why: str) -> Answer:
    return replace(answer, diagnostics={"why": why, **answer.diagnostics})
