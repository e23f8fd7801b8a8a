"""Picks the degree and strength that do best on rows that they were not fitted to."""

import math
from dataclasses import dataclass

from app.core.progress import Progress
from app.core.reports import Candidate, Metrics, finite
from app.core.results.scoring import cost_of, metrics_of
from app.core.solving.descent import out_of_range
from app.core.solving.trials import Choice, Trials


@dataclass(frozen=True)
class Selection:
    best: Choice
    candidates: list[Candidate]
    metrics: Metrics


def select(trials: Trials, progress: Progress) -> Selection:
    tallies = trials.run(progress)
    costs = {c: cost_of(tallies[c]) if c in tallies else math.nan for c in trials.choices()}
    while (best := _best(costs, trials.baseline)) is not None:
        if not trials.has_no_minimum(best):
            break
        costs[best] = math.nan
    else:
        raise trials.failure or out_of_range()
    candidates = [
        Candidate(degree=choice.degree, strength=choice.strength, validation_cost=finite(cost))
        for choice, cost in costs.items()
    ]
    return Selection(best, candidates, metrics_of(tallies[best]))


def _best(costs: dict[Choice, float], baseline: float) -> Choice | None:
    """Of the choices whose costs differ only by rounding, the simplest."""
    usable = {choice: cost for choice, cost in costs.items() if math.isfinite(cost)}
    good = min(usable.values(), default=0) * (1 + 1e-10) + 1e-24 * baseline
    tied = [choice for choice, cost in usable.items() if cost <= good]
    return min(tied, key=lambda one: (one.degree or 0, -(one.strength or 0)), default=None)
