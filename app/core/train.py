"""Carries out a whole run, from a plan and its table to a finished model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.core.data.rows import Rows, Workers
from app.core.design.model_matrix import ModelMatrix
from app.core.design.response import Response
from app.core.errors import Note
from app.core.fit.far_rows import check_far_rows
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.fit.result import Fit
from app.core.fitting import IN_VALIDATION, about_validation, fit_problem, problem_of
from app.core.history import History, Observer
from app.core.inference.default_errors import with_default_errors
from app.core.inference.intervals import needs_refits
from app.core.inference.publish import publish
from app.core.inference.surface import bowl_of
from app.core.inference.warnings import separation
from app.core.learning.classes import check_classes_remain, learn_classes
from app.core.learning.learn import learn
from app.core.model.predictor import FittedModel, Predictor
from app.core.progress import Progress, rising
from app.core.reports import Candidate, finite
from app.core.request.duplicates import without_duplicates
from app.core.request.plan import Plan
from app.core.request.rules import check_enough_rows
from app.core.request.spec import RunSpec
from app.core.request.usable_rows import usable_rows
from app.core.request.weights import with_weight_kind
from app.core.selection.backtest import Backtest, backtest
from app.core.selection.cross_validation import CrossValidation
from app.core.selection.grid import Choice, Grid
from app.core.selection.search import select
from app.core.selection.splitter import split_of
from app.core.selection.strengths import penalties_for
from app.core.table import Table


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    iterations: int
    converged: bool
    # The final cost J includes the penalty.
    cost: float | None
    candidates: list[Candidate] | None
    # The `held_out` rows are those of the holdout, or of the validation dataset.
    held_out: Rows | None
    # The `usable` rows are all that the run could use, including those of a holdout.
    usable: Rows
    # `if_better` compares the fit from before the refit, because that did not see the holdout.
    before_refit: Predictor | None
    # The `spec` now has the defaults that depend on the rows, such as the kind of weights.
    spec: RunSpec


class _Split(NamedTuple):
    # The plan now knows its kind of weights.
    plan: Plan
    # The response knows the classes that the usable rows have.
    response: Response
    usable: Rows
    training: Rows
    # The `held_out` rows, of a holdout or a validation dataset, are not in the first fit.
    held_out: Rows | None
    warnings: list[Note]


# Floating-point warnings are off: a result that is not finite is traced back to its feature.
@np.errstate(all="ignore")
def fit(
    plan: Plan, table: Table, validation: Table | None, workers: Workers, observer: Observer
) -> Outcome:
    spec = plan.spec
    first, refitting = rising(observer.progress).split([1, spec.refits])
    searching, learning, factoring, solving, folding = _stages(plan, first)
    plan, response, usable, training, held_out, warnings = _split(
        plan, table, validation, workers, searching.paused()
    )

    folds = CrossValidation(plan, Grid(plan), response, training, held_out)
    selection = select(folds, searching) if spec.searches else None
    [choice] = [selection.best] if selection else folds.grid.choices()

    history = History(observer.point, learning)
    problem, penalty = _prepare(folds, choice, history, factoring)
    if bowl := bowl_of(problem, penalty):
        observer.bowl(bowl)
    history.progress = solving
    found = fit_problem(plan, problem, penalty, history, held_out)

    metrics = out_of_sample = by_fold = None
    if held_out is not None:
        with about_validation(plan):
            matrix = ModelMatrix(found.served.design_for(problem), problem.response, held_out)
            metrics, out_of_sample = matrix.evaluate(found.family, found.served.shifted)
    elif spec.validation and spec.validation.horizon:
        tested = _backtest(folds, choice, folding)
        out_of_sample, by_fold = tested.fitted, tested.folds
        metrics = found.family.metrics(out_of_sample)
    elif spec.folds:
        best = selection or select(folds, folding)
        metrics, out_of_sample = best.evaluate(found.family)
    elif needs_refits(found):
        out_of_sample = select(folds.in_random_folds(), folding).fitted
    before_refit = None
    if spec.refits:
        if spec.promote == "if_better":
            before_refit = publish(plan, found, penalty, metrics, out_of_sample, []).predictor
        found, penalty = _refit(replace(folds, training=usable, held_out=None), choice, refitting)
    warnings += separation(found, [*folds.grid.separated])
    plan = with_default_errors(plan, found)
    model = publish(plan, found, penalty, metrics, out_of_sample, [*plan.warnings, *warnings])
    return Outcome(
        replace(model, report=model.report.model_copy(update={"backtest": by_fold})),
        history.iteration,
        found.not_converged is None,
        finite(found.cost),
        selection.candidates if selection else None,
        held_out,
        usable,
        before_refit,
        plan.spec,
    )


def _refit(folds: CrossValidation, choice: Choice, progress: Progress) -> tuple[Fit, Penalty]:
    """Fits the chosen degree and strength again. The cost history stays that of the first fit."""
    history = History(progress=progress.between(0, 0.9))
    problem, penalty = _prepare(folds, choice, history, progress.paused())
    return fit_problem(folds.plan, problem, penalty, history, None), penalty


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
    """Divides the progress among the search, the network, the R factor, the solver and folds."""
    spec = plan.spec
    iterates = not plan.response.family.quadratic or spec.solver.kind == "gradient_descent"
    learning = 6 * (spec.featurizer.kind == "learned")
    once = [learning, 1, 50 if plan.has_smooths else 4 if iterates else 0.1]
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
    usable = usable.without(plan.suspect_rows)
    plan = with_weight_kind(plan, usable)
    if plan.can_memorize and "frequency" not in (spec.weight_kind, plan.spec.weight_kind):
        usable, duplicates = without_duplicates(usable, plan.response.target)
        warnings += duplicates
    check_enough_rows(spec, usable.size)
    response = learn_classes(plan.response, spec, usable, warnings)
    if validation is not None:
        with about_validation(plan):
            held_out, skipped = rows_of(
                response, plan.inputs, validation, workers, progress, counts_filtered=True
            )
        warnings += [Note(note.code, IN_VALIDATION + note.detail) for note in skipped]
        return _Split(plan, response, usable, usable, held_out, warnings)
    if spec.validation is None or spec.validation.holdout is None:
        return _Split(plan, response, usable, usable, None, warnings)
    split = split_of(plan, usable, response.classes)
    training, held_out = usable.subset(split.only(0)), usable.subset(split.only(1))
    check_classes_remain(response, training)
    return _Split(plan, response, usable, training, held_out, warnings)


def _prepare(
    folds: CrossValidation, choice: Choice, history: History, progress: Progress
) -> tuple[Problem, Penalty]:
    """Returns the final fit's problem and penalty. It reuses the folds' pass if the terms match."""
    plan, response, training = folds.plan, folds.response, folds.training
    blank = plan.blank_terms(choice.degree, penalized=bool(choice.strength))
    shrinks = plan.shrinks(choice.strength)
    matches = (blank, shrinks) == (folds.grid.blank_terms, folds.grid.shrinks)
    if matches and (shared := folds.factorized(progress)):
        problem = shared[0]
    else:
        terms = learn(plan, blank, response, training, history, folds.held_out)
        problem = problem_of(plan, terms, response, training.during(progress), shrinks)
    problem = replace(problem, rows=training)
    if not shrinks:
        check_far_rows(problem)
    return problem, penalties_for(plan.spec, [choice.strength], problem)[0]
