"""Picks the degree and the penalty strength that have the lowest validation cost."""

import math
from dataclasses import dataclass

from app.core.design.finite import out_of_range
from app.core.errors import InvalidError
from app.core.families.family import Family
from app.core.families.fitted import FittedValues
from app.core.fit.estimate import estimate
from app.core.fit.penalty import Penalty
from app.core.progress import Progress
from app.core.reports import Candidate, Metrics, finite
from app.core.request.spec import Auto
from app.core.selection.cross_validation import CrossValidation, FoldResult
from app.core.selection.grid import Choice, up_to_degree


@dataclass(frozen=True)
class Selection:
    best: Choice
    candidates: list[Candidate]
    # `fitted` has the best choice's out-of-sample values, and `cost` is their cost under `family`.
    fitted: FittedValues
    cost: float
    family: Family | None

    def evaluate(self, family: Family) -> tuple[Metrics, FittedValues]:
        fitted = self.fitted if family.quadratic else self.fitted.kept(family.outputs())
        # The candidate's cost is reused, so that the two reported figures agree in every digit.
        exact = {"cost": self.cost} if family == self.family else {}
        return family.metrics(fitted).model_copy(update=exact), fitted


def select(validation: CrossValidation, progress: Progress) -> Selection:
    grid, trials = validation.grid, validation.trials(progress)
    costs = {choice: _cost(trials, choice) for choice in grid.choices()}
    while (best := _best(costs, grid.baseline)) is not None:
        if not _has_no_minimum(validation, best):
            break
        costs[best] = math.nan
    else:
        raise grid.failure or out_of_range()
    candidates = [
        Candidate(
            degree=choice.degree,
            strength=choice.strength,
            validation_cost=finite(cost),
            chosen=choice == best,
        )
        for choice, cost in costs.items()
    ]
    return Selection(best, candidates, validation.fitted(trials, best), costs[best], grid.family)


def _cost(trials: list[FoldResult], choice: Choice) -> float:
    losses = [one.losses.get(choice, math.nan) for one in trials]
    return float(sum(losses) / sum(one.weight for one in trials))


def _best(costs: dict[Choice, float], baseline: float) -> Choice | None:
    """Returns the choice of lowest cost. The simplest wins a tie within rounding error."""
    usable = {choice: cost for choice, cost in costs.items() if math.isfinite(cost)}
    tie_limit = min(usable.values(), default=0) * (1 + 1e-10) + 1e-24 * baseline
    tied = [choice for choice, cost in usable.items() if cost <= tie_limit]
    return min(tied, key=lambda one: (one.degree or 0, -(one.strength or 0)), default=None)


def _has_no_minimum(validation: CrossValidation, choice: Choice) -> bool:
    """Whether the choice's features separate all the rows. It is checked only if a fold failed."""
    may_separate = validation.plan.spec.searches and validation.response.family.separable
    if choice.strength or not (may_separate and validation.grid.failure):
        return False
    try:
        estimate(
            up_to_degree(choice.degree, validation.problem_of(validation.training)),
            Auto(),
            Penalty(),
        )
    except InvalidError as error:
        validation.grid.failure = error
        return True
    return False
