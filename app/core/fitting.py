"""Turns a plan and its training rows into a fit, for final models and for folds alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
from app.core.formula.terms import Term
from app.core.history import History
from app.core.request.plan import Plan
from app.core.request.spec import Auto
from app.core.smooths.fit_smooths import fit_smooths

IN_VALIDATION = "In the validation dataset: "


def problem_of(
    plan: Plan, terms: Sequence[Term], response: Response, training: Rows, shrinks: bool
) -> Problem:
    """Builds the problem from learned `terms`. `shrinks` says that every fit will be penalized."""
    levels = None
    if plan.spec.absorb:
        levels = AbsorbedLevels(plan, terms, response, training.during(training.progress.still()))
        terms = levels.terms
    return build_problem(terms, response, training, plan.spec.seed, shrinks, levels)[0]


def fit_problem(
    plan: Plan, problem: Problem, penalty: Penalty, history: History, validation: Rows | None
) -> Fit:
    """Fits the problem. Each point of the `history` gets its cost on any `validation` rows."""
    if plan.smooths:
        return fit_smooths(plan, problem, history, validation)
    with about_validation(plan):
        validation_cost = None if validation is None else _validation_cost(problem, validation)
    try:
        return estimate(problem, plan.spec.solver, penalty, history, validation_cost)
    except InvalidError as error:
        if error.code == "separation" and not problem.absorption:
            check_far_separation(problem, lambda near: estimate(near, Auto(), Penalty()))
        raise


def fit_path(plan: Plan, problem: Problem, penalties: Sequence[Penalty]) -> list[Estimate]:
    """Returns an estimate under each of the penalties, which come strongest first."""
    if plan.smooths:
        return [fit_smooths(plan, problem, History(progress=problem.rows.progress.still()), None)]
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
        return lambda found: ModelMatrix(found.design_for(problem), response, validation).cost(
            found.family, found.shifted
        )
    if problem.family.quadratic:
        # With an R factor of the validation rows, a point's cost needs no pass over them.
        r_factor = factorize(problem.basis, response, validation, problem.sample).whole
        return lambda found: r_factor.cost(r_factor.error(found.shifted[0]))
    matrix = problem.matrix_of(problem.design, validation)
    # Rows with no finite loss fail the run now, and not after the first step.
    matrix.losses(problem.family, [np.zeros((problem.family.outputs(), problem.basis.width))])
    return lambda found: matrix.cost(found.family, found.shifted)
