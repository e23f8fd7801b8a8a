"""A whole fit, from a plan and its table to a finished model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from app.core.algebra.problem import Problem, pose
from app.core.algebra.summary import summarize
from app.core.errors import InvalidError, Note
from app.core.learning.learn import learn
from app.core.learning.survey import check_classes_remain, learn_classes
from app.core.model import FittedModel, Goal
from app.core.passes import Progress, Workers
from app.core.plan import Plan
from app.core.reports import Candidate, Metrics, finite
from app.core.results.publish import publish
from app.core.results.scoring import cost_of, metrics_of, score
from app.core.rows.population import Population, usable_rows
from app.core.rows.splits import dealer, subset
from app.core.rules import check_enough_rows
from app.core.solving.history import History, Observer
from app.core.solving.selection import only_choice, select
from app.core.solving.solve import Judge, solve
from app.core.solving.strengths import shrinkage_for
from app.core.surface import bowl_of
from app.core.table import Floats, Table

__all__ = ["Observer", "Outcome", "fit"]
_VALIDATION = "In the validation dataset: "


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    iterations: int
    converged: bool
    # With the penalty.
    cost: float | None
    candidates: list[Candidate] | None


def fit(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, observer: Observer
) -> Outcome:
    # A value that is not finite is looked for in the results, and traced to its feature then.
    with np.errstate(all="ignore"):
        return _fit(plan, table, validation, workers, observer)


def _fit(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, observer: Observer
) -> Outcome:
    spec, progress = plan.spec, _rising(observer)
    population, dropped = usable_rows(
        plan.goal, plan.inputs, table, workers, progress.between(0, 0.02)
    )
    check_enough_rows(spec, population.size)
    goal = learn_classes(plan.goal, population.rows)
    training, judged = _hold_out(plan, goal, population)
    if validation is not None:
        with _about_validation():
            judged, skipped = usable_rows(
                goal, plan.inputs, validation, workers, training.rows.progress
            )
        dropped += [Note(note.code, _VALIDATION + note.detail) for note in skipped]
    by_folds = spec.validation is not None and spec.validation.folds is not None

    selection = None
    if spec.searches:
        selection = select(plan, goal, training, judged, progress.between(0, 0.7))
        progress = progress.between(0.7, 1)
    choice = selection.best if selection else only_choice(plan)
    fitting = progress.between(0, 0.3 if by_folds and not selection else 0.95)

    history = History(observer.point, fitting.between(0, 0.6))
    blank = plan.blank_terms(choice.degree, penalized=bool(choice.strength))
    terms = learn(plan, blank, goal, training, history, judged)
    iterates = goal.classes is not None or spec.solver.kind == "gradient_descent"
    problem, _ = pose(
        terms, goal, training.during(fitting.between(0, 0.2 if iterates else 0.9)), spec.seed
    )
    problem = replace(problem, population=training)
    shrinkage = shrinkage_for(spec, choice.strength, problem)
    if bowl := bowl_of(problem, shrinkage):
        observer.bowl(bowl)
    with _about_validation(validation is not None):
        judge = None if judged is None else _judge(problem, judged)
    history.progress = fitting.between(0.2, 1)
    solution = solve(problem, spec.solver, shrinkage, history, judge)

    metrics: Metrics | None = None
    if judged is not None:
        [tallies] = score(problem.design, [solution.weights], goal, judged.rows, problem.intercept)
        metrics = metrics_of(tallies)
    elif by_folds:
        metrics = (
            selection or select(plan, goal, training, None, progress.between(0.3, 0.95))
        ).metrics
    model = publish(plan, problem, solution, shrinkage, metrics, [*plan.warnings, *dropped])
    candidates = selection.candidates if selection else None
    return Outcome(
        model, history.iteration, solution.not_converged is None, finite(solution.cost), candidates
    )


def _rising(observer: Observer) -> Progress:
    highest = 0.0

    def report(fraction: float) -> None:
        nonlocal highest
        highest = max(highest, fraction)
        observer.progress(highest)

    return Progress(report)


def _hold_out(
    plan: Plan, goal: Goal, population: Population
) -> tuple[Population, Population | None]:
    """The rows to fit, and those that are never fitted but judge the fit."""
    if plan.spec.validation is None or (share := plan.spec.validation.holdout) is None:
        return population, None
    deal = dealer(population, goal.classes, plan.spec.seed)
    training, held = (subset(population, deal.holdout(share, own)) for own in (False, True))
    check_classes_remain(goal, training.rows)
    return training, held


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
