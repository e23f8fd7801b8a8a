"""Picks the degree and strength that do best on rows that they were not fitted to."""

import math
from dataclasses import dataclass

from app.core.model import Goal
from app.core.passes import Progress
from app.core.plan import Plan
from app.core.reports import Candidate, Metrics, finite
from app.core.results.scoring import cost_of, metrics_of
from app.core.rows.population import Population
from app.core.solving.descent import out_of_range
from app.core.solving.trials import Choice, Trials


@dataclass(frozen=True)
class Selection:
    best: Choice
    candidates: list[Candidate]
    metrics: Metrics


def only_choice(plan: Plan) -> Choice:
    strength = plan.spec.penalty.strength if plan.spec.penalty else None
    assert not isinstance(strength, list | str)
    return Choice(plan.spec.degrees[0], strength)


def select(
    plan: Plan, goal: Goal, training: Population, judged: Population | None, progress: Progress
) -> Selection:
    """On the `judged` rows or, without any, by folds of the training rows."""
    trials = Trials(plan, goal)
    training = training.during(progress.between(0, 0))
    tallies = (
        trials.by_folds(training, progress) if judged is None else trials.refit(training, judged)
    )
    costs = {c: cost_of(tallies[c]) if c in tallies else math.nan for c in trials.choices()}
    while (best := _best(costs, trials.baseline)) is not None:
        if not (plan.spec.searches and trials.has_no_minimum(best, training)):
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
