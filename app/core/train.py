"""A whole run, from a plan and its table to a finished model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.core.data.rows import Rows, Workers
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import summarize
from app.core.design.response import Response
from app.core.errors import InvalidError, Note
from app.core.estimate import Estimate, Judge, estimate
from app.core.inference.intervals import needs_refits
from app.core.inference.publish import publish
from app.core.inference.surface import bowl_of
from app.core.inference.warnings import separation
from app.core.learning.classes import check_classes_remain, learn_classes
from app.core.learning.learn import learn
from app.core.model.predictor import FittedModel, Predictor
from app.core.own_methods import own_method
from app.core.penalties import Regularizer
from app.core.problem.far_rows import check_far_rows, check_far_separation
from app.core.problem.problem import Problem, pose
from app.core.progress import Progress, rising
from app.core.reports import Candidate, finite
from app.core.request.plan import Plan
from app.core.request.rules import check_enough_rows
from app.core.request.spec import Auto
from app.core.request.usable_rows import usable_rows
from app.core.selection.backtest import Backtest, backtest
from app.core.selection.cross_validation import CrossValidation
from app.core.selection.grid import Choice, Grid
from app.core.selection.search import select
from app.core.selection.splitter import split_of
from app.core.selection.strengths import regularizers_for
from app.core.solvers.history import History, Observer
from app.core.table import Table

_VALIDATION = "In the validation dataset: "


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    iterations: int
    converged: bool
    # With the penalty.
    cost: float | None
    candidates: list[Candidate] | None
    # The holdout, or the validation dataset's rows.
    judged: Rows | None
    # The rows that count, including those of a holdout.
    usable: Rows
    # With `refit` and `if_better`, this is the fit that did not see the holdout.
    before_refit: Predictor | None


class _Split(NamedTuple):
    # With the classes that these rows have.
    response: Response
    usable: Rows
    training: Rows
    # Rows that are never fitted but judge the fit: a holdout, or a validation dataset.
    judged: Rows | None
    warnings: list[Note]


# A value that is not finite is looked for in the results, and traced to its feature then.
@np.errstate(all="ignore")
def fit(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, observer: Observer
) -> Outcome:
    spec = plan.spec
    first, refitting = rising(observer.progress).split([1, spec.refits])
    searching, learning, posing, solving, folding = _stages(plan, first)
    response, usable, training, judged, warnings = _split(
        plan, table, validation, workers, searching.still()
    )

    folds = CrossValidation(plan, Grid(plan), response, training, judged)
    selection = select(folds, searching) if spec.searches else None
    [choice] = [selection.best] if selection else folds.grid.choices()

    history = History(observer.point, learning)
    if method := own_method(plan):
        regularizer = Regularizer()
        problem, found = method(plan, response, training, history, judged)
    else:
        problem = _pose(folds, choice, history, posing)
        [regularizer] = regularizers_for(spec, [choice.strength], problem)
        if bowl := bowl_of(problem, regularizer):
            observer.bowl(bowl)
        with _about_validation(validation is not None):
            judge = None if judged is None else _judge(problem, judged)
        history.progress = solving
        with _blaming_far_rows(problem):
            found = estimate(problem, spec.solver, regularizer, history, judge)

    metrics = unseen = by_fold = None
    if judged is not None:
        with _about_validation(validation is not None):
            held = ModelMatrix(problem.design, response, judged)
            metrics, unseen = held.judge(found.family, found.shifted)
    elif spec.validation and spec.validation.horizon:
        tested = _backtest(folds, choice, folding)
        unseen, by_fold = tested.scores, tested.folds
        metrics = found.family.metrics(unseen)
    elif spec.folds:
        best = selection or select(folds, folding)
        metrics, unseen = best.judge(found.family)
    elif needs_refits(problem, found):
        unseen = select(folds.in_random_folds(), folding).scores
    before_refit = None
    if spec.refits:
        if spec.promote == "if_better":
            before_refit = publish(plan, problem, found, regularizer, metrics, unseen, []).predictor
        on_all = replace(folds, training=usable, judged=None)
        problem, found, regularizer = _refit(on_all, choice, refitting)
    warnings += separation(problem, found, [*folds.grid.separated])
    model = publish(plan, problem, found, regularizer, metrics, unseen, [*plan.warnings, *warnings])
    return Outcome(
        replace(model, report=model.report.model_copy(update={"backtest": by_fold})),
        history.iteration,
        found.not_converged is None,
        finite(found.cost),
        selection.candidates if selection else None,
        judged,
        usable,
        before_refit,
    )


def _refit(
    folds: CrossValidation, choice: Choice, progress: Progress
) -> tuple[Problem, Estimate, Regularizer]:
    """Fits the chosen degree and strength again. The cost history stays that of the first fit."""
    plan, history = folds.plan, History(progress=progress.between(0, 0.9))
    if method := own_method(plan):
        return *method(plan, folds.response, folds.training, history, None), Regularizer()
    problem = _pose(folds, choice, history, progress.still())
    [regularizer] = regularizers_for(plan.spec, [choice.strength], problem)
    with _blaming_far_rows(problem):
        return problem, estimate(problem, plan.spec.solver, regularizer, history), regularizer


def _backtest(folds: CrossValidation, choice: Choice, progress: Progress) -> Backtest:
    plan = folds.plan
    assert plan.spec.validation is not None
    # A fold's own fit has no folds.
    alone = replace(plan, spec=plan.spec.model_copy(update={"validation": None}))

    def fit_earlier(earlier: Rows, stage: Progress) -> Predictor:
        own = CrossValidation(alone, folds.grid, folds.response, earlier, None)
        return publish(plan, *_refit(own, choice, stage), None, None, []).predictor

    split = split_of(plan, folds.training, folds.response.classes)
    return backtest(folds.training, plan.spec.validation.by, split, fit_earlier, progress)


def _stages(plan: Plan, progress: Progress) -> list[Progress]:
    """The search, learning features, the summary, the solver and the folds, by rough length."""
    spec = plan.spec
    iterates = not plan.response.family.quadratic or spec.solver.kind == "gradient_descent"
    learning = 50 if own_method(plan) else 6 * (spec.featurizer.kind == "learned")
    once = [learning, 1, 4 if iterates else 0.1]
    many = 2.5 * sum(once)
    folding = bool(spec.folds) and not spec.searches
    return progress.between(0, 0.95).split([many * spec.searches, *once, many * folding])


def _split(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, progress: Progress
) -> _Split:
    spec, rows_of = plan.spec, partial(usable_rows, row_filter=plan.filter, imputes=plan.imputes)
    usable, warnings = rows_of(
        plan.response, plan.inputs, table, workers, progress, groupings=plan.groupings
    )
    check_enough_rows(spec, usable.size)
    response = learn_classes(plan.response, spec, usable, warnings)
    if validation is not None:
        with _about_validation():
            judged, skipped = rows_of(
                response, plan.inputs, validation, workers, progress, counts_filtered=True
            )
        warnings += [Note(note.code, _VALIDATION + note.detail) for note in skipped]
        return _Split(response, usable, usable, judged, warnings)
    if spec.validation is None or spec.validation.holdout is None:
        return _Split(response, usable, usable, None, warnings)
    split = split_of(plan, usable, response.classes)
    training, held = usable.subset(split.only(0)), usable.subset(split.only(1))
    check_classes_remain(response, training)
    return _Split(response, usable, training, held, warnings)


def _pose(folds: CrossValidation, choice: Choice, history: History, progress: Progress) -> Problem:
    """One pass serves the final fit and the folds, if their terms are alike."""
    plan, response, training = folds.plan, folds.response, folds.training
    blank = plan.blank_terms(choice.degree, penalized=bool(choice.strength))
    shrinks = plan.shrinks(choice.strength)
    alike = (blank, shrinks) == (folds.grid.blank_terms, folds.grid.shrinks)
    posed = folds.summarized(progress) if alike else None
    if posed is None:
        terms = learn(plan, blank, response, training, history, folds.judged)
        posed = pose(terms, response, training.during(progress), plan.spec.seed, shrinks)
    problem = replace(posed[0], rows=training)
    if not shrinks:
        check_far_rows(problem)
    return problem


@contextmanager
def _blaming_far_rows(problem: Problem) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        if error.code == "separation":
            check_far_separation(problem, lambda near: estimate(near, Auto(), Regularizer()))
        raise


@contextmanager
def _about_validation(applies: bool = True) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(error.code, _VALIDATION * applies + error.detail, error.field) from None


def _judge(problem: Problem, judged: Rows) -> Judge:
    if problem.family.quadratic:
        # The judging rows are summarized too, so that a point's cost needs no pass.
        summary = summarize(problem.basis, problem.response, judged, problem.sample).whole
        return lambda _, shifted: summary.cost(summary.error(shifted[0]))
    kept = problem.matrix_of(problem.design, judged)
    # Rows that cannot be judged fail the run now, and not after the first step.
    kept.losses(problem.family, [np.zeros((problem.family.outputs(), problem.basis.width))])
    return kept.cost
