"""Turns a plan and its training rows into a fit, for final models and for folds alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from app.core.data.rows import Rows
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import factorize
from app.core.design.response import Response
from app.core.errors import InvalidError
from app.core.fit.absorbed_levels import AbsorbedLevels
from app.core.fit.estimate import ValidationCost, estimate, estimate_path
from app.core.fit.far_rows import check_far_separation
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem, build_problem
from app.core.fit.result import Estimate, Fit
from app.core.forecasts.forecast import forecast
from app.core.forecasts.later_error import fixed_trend_error
from app.core.forecasts.lines import with_lines_continued
from app.core.formula.terms import Term
from app.core.formula.trends import trends
from app.core.history import History
from app.core.learning.limits import with_limits
from app.core.request.plan import Plan
from app.core.request.spec import Auto
from app.core.smooths.fit_smooths import fit_smooths

IN_VALIDATION = "In the validation dataset: "


def problem_of(
    plan: Plan, terms: Sequence[Term], response: Response, training: Rows, shrinks: bool
) -> Problem:
    """Builds the problem from learned `terms`. `shrinks` says that every fit will be penalized."""
    levels, paused = None, training.without_progress()
    if plan.has_only_smooths:
        response = with_limits(response, paused)
    if plan.spec.absorb:
        levels = AbsorbedLevels(plan, terms, response, paused)
        terms = levels.terms
    return build_problem(terms, response, training, plan.spec.seed, shrinks, levels)[0]


def fit_problem(
    plan: Plan, problem: Problem, penalty: Penalty, history: History, validation: Rows | None
) -> Fit:
    """Fits the problem. Each point of the `history` gets its cost on any `validation` rows."""
    if plan.has_smooths:
        return _continued(plan, fit_smooths(plan, problem, history, validation))
    with about_validation(plan):
        validation_cost = None if validation is None else _validation_cost(problem, validation)
    try:
        fit = estimate(problem, plan.spec.solver, penalty, history, validation_cost)
    except InvalidError as error:
        if error.code == "separation" and not problem.absorption:
            check_far_separation(problem, lambda near: estimate(near, Auto(), Penalty()))
        raise
    return _continued(plan, fit)


def _continued(plan: Plan, fit: Fit) -> Fit:
    """Adds what a regression predicts beyond its training rows.

    A smooth in time goes on as a forecast, unless the run has given the trend a form of its own.
    """
    problem, time = fit.problem, plan.time
    if problem.response.classes:
        return fit
    served = with_lines_continued(fit, time) if fit.smooths else None
    has_form = time in plan.spec.signs or getattr(plan.spec.featurizer, "bands", None)
    if time and plan.has_smooths and not (has_form or trends(problem.basis.terms, [time])):
        served, later = forecast(plan, problem, served or fit)
        return replace(fit, continued=None if served is fit else served, later=later)
    if (
        time
        and plan.spec.intervals != "classical"
        and (error := fixed_trend_error(plan, problem, fit))
    ):
        return replace(fit, continued=served, later=error)
    return replace(fit, continued=served) if served else fit


def fit_path(plan: Plan, problem: Problem, penalties: Sequence[Penalty]) -> list[Estimate]:
    """Returns an estimate under each of the penalties, which come strongest first."""
    if plan.has_smooths:
        history = History(progress=problem.rows.progress.paused())
        return [fit_problem(plan, problem, Penalty(), history, None).served]
    return estimate_path(problem, plan.spec.solver, penalties)


@contextmanager
def about_validation(plan: Plan) -> Iterator[None]:
    """Says in an error that its rows are the validation dataset's, if the run has one."""
    try:
        yield
    except InvalidError as error:
        prefix = IN_VALIDATION if plan.spec.validation and plan.spec.validation.dataset else ""
        raise InvalidError(error.code, prefix + error.detail, error.field) from None


def _validation_cost(problem: Problem, validation: Rows) -> ValidationCost:
    response = problem.response
    if problem.absorption:
        return lambda estimated: ModelMatrix(
            estimated.design_for(problem), response, validation
        ).cost(estimated.family, estimated.shifted)
    if problem.family.quadratic:
        # With an R factor of the validation rows, a point's cost needs no pass over them.
        r_factor = factorize(
            problem.basis, response, validation, problem.sample, uses_aliased=True
        ).whole
        return lambda estimated: r_factor.cost(r_factor.error(estimated.shifted[0]))
    matrix = problem.matrix_of(problem.design, validation)
    # Rows with no finite loss fail the run now, and not after the first step.
    matrix.losses(problem.family, [np.zeros((problem.family.outputs(), problem.basis.width))])
    return lambda estimated: matrix.cost(estimated.family, estimated.shifted)
