"""A whole fit, from a plan and its table to a finished model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.algebra.problem import Problem
from app.core.algebra.summarize import summarize
from app.core.errors import InvalidError, Note
from app.core.learning.survey import check_classes_remain, learn_classes
from app.core.model import FittedModel, Goal
from app.core.passes import Workers
from app.core.plan import Plan
from app.core.progress import Progress, rising
from app.core.reports import Candidate, finite
from app.core.results.publish import publish
from app.core.results.scoring import cost_of, metrics_of, score
from app.core.rows.population import Population, usable_rows
from app.core.rows.splits import dealer, subset
from app.core.rules import check_enough_rows
from app.core.solving.history import History, Observer
from app.core.solving.selection import select
from app.core.solving.solve import Judge, solve
from app.core.solving.strengths import shrinkage_for
from app.core.solving.trials import Trials
from app.core.surface import bowl_of
from app.core.table import Floats, Table

_VALIDATION = "In the validation dataset: "


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    iterations: int
    converged: bool
    # With the penalty.
    cost: float | None
    candidates: list[Candidate] | None


class _Rows(NamedTuple):
    # With the classes that these rows have.
    goal: Goal
    training: Population
    # Rows that are never fitted but judge the fit: a holdout, or a validation dataset.
    judged: Population | None
    warnings: list[Note]


# A value that is not finite is looked for in the results, and traced to its feature then.
@np.errstate(all="ignore")
def fit(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, observer: Observer
) -> Outcome:
    spec = plan.spec
    searching, learning, posing, solving, folding = _stages(plan, rising(observer.progress))
    goal, training, judged, warnings = _rows(plan, table, validation, workers, searching.still())

    trials = Trials(plan, goal, training, judged)
    selection = select(trials, searching) if spec.searches else None
    [choice] = [selection.best] if selection else trials.choices()

    history = History(observer.point, learning)
    problem = trials.pose(choice, history, posing)
    shrinkage = shrinkage_for(spec, choice.strength, problem)
    if bowl := bowl_of(problem, shrinkage):
        observer.bowl(bowl)
    with _about_validation(validation is not None):
        judge = None if judged is None else _judge(problem, judged)
    history.progress = solving
    solution = solve(problem, spec.solver, shrinkage, history, judge)

    metrics = None
    if judged is not None:
        [tallies] = score(problem.design, [solution.weights], goal, judged.rows, problem.intercept)
        metrics = metrics_of(tallies)
    elif spec.folds:
        metrics = (selection or select(trials, folding)).metrics
    return Outcome(
        publish(plan, problem, solution, shrinkage, metrics, [*plan.warnings, *warnings]),
        history.iteration,
        solution.not_converged is None,
        finite(solution.cost),
        selection.candidates if selection else None,
    )


def _stages(plan: Plan, progress: Progress) -> list[Progress]:
    """The search, learning features, the summary, the solver and the folds, by rough length."""
    spec = plan.spec
    iterates = spec.task == "classification" or spec.solver.kind == "gradient_descent"
    once = [6 * (spec.featurizer.kind == "learned"), 1, 4 if iterates else 0.1]
    many = 2.5 * sum(once)
    folding = bool(spec.folds) and not spec.searches
    return progress.between(0, 0.95).split([many * spec.searches, *once, many * folding])


def _rows(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, progress: Progress
) -> _Rows:
    spec = plan.spec
    usable, warnings = usable_rows(plan.goal, plan.inputs, table, workers, progress)
    check_enough_rows(spec, usable.size)
    goal = learn_classes(plan.goal, usable.rows)
    if validation is not None:
        with _about_validation():
            judged, skipped = usable_rows(goal, plan.inputs, validation, workers, progress)
        warnings += [Note(note.code, _VALIDATION + note.detail) for note in skipped]
        return _Rows(goal, usable, judged, warnings)
    if spec.validation is None or (share := spec.validation.holdout) is None:
        return _Rows(goal, usable, None, warnings)
    deal = dealer(usable, goal.classes, spec.seed)
    training, held = (subset(usable, deal.holdout(share, own)) for own in (False, True))
    check_classes_remain(goal, training.rows)
    return _Rows(goal, training, held, warnings)


@contextmanager
def _about_validation(applies: bool = True) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(error.code, _VALIDATION * applies + error.detail, error.field) from None


def _judge(problem: Problem, judged: Population) -> Judge:
    goal, rows = problem.goal, judged.rows
    if goal.classes is not None:

        def by_pass(weights: Floats) -> float:
            return cost_of(score(problem.design, [weights], goal, rows, problem.intercept)[0])

        # Rows that cannot be judged fail the run now, and not after the first step.
        by_pass(np.zeros((len(goal.labels) - 1, problem.basis.width)))
        return by_pass
    # The judging rows are summarized too, so that a point's cost needs no pass.
    summary = summarize(problem.basis, goal, rows, problem.sample).whole
    return lambda weights: summary.cost(summary.error(weights[0]))
