"""One fit without smooths: from a problem, a solver and a penalty to a `Fit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from app.core.design.finite import out_of_range
from app.core.errors import InvalidError, Note
from app.core.families.family import Family
from app.core.families.fitted import Squares
from app.core.fit.convergence import Minimum, check_divergence, convergence_warning, descend
from app.core.fit.least_squares import least_squares, ridge, ridge_factor, ridge_path
from app.core.fit.parametrization import Parametrization, parametrize
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate, Fit
from app.core.fit.separated_levels import every_level
from app.core.fit.separation import unbounded_features
from app.core.fit.solvers import ExactSolver, descent_steps
from app.core.fit.steps import Step
from app.core.history import History
from app.core.linalg.matrices import length
from app.core.reports import Point
from app.core.request.spec import Auto, GradientDescent, Solver
from app.core.table import Floats, Mask

MAX_TRACED_COEFFICIENTS = 3
# The history shows each step's cost on the validation rows, which a `ValidationCost` computes.
ValidationCost: TypeAlias = Callable[[Estimate], float]


def estimate(
    problem: Problem,
    solver: Solver,
    penalty: Penalty,
    history: History | None = None,
    validation_cost: ValidationCost | None = None,
) -> Fit:
    """Fits the problem. If its rows are separated, it tries again with a prior on every level."""
    history = history or History()
    try:
        return _solve(problem, solver, penalty.for_problem(problem), history, validation_cost)
    except InvalidError as error:
        levels = every_level(problem.basis.terms, problem.rows.columns, problem.sample)
        if error.code != "separation" or not levels or problem.absorption:
            raise
    # Once every level has a prior, only numbers can still separate the rows.
    levels = replace(levels, terms=levels.terms | problem.separated.terms)
    problem = replace(problem, separated=levels)
    return _solve(problem, solver, penalty.for_problem(problem), history, validation_cost)


def estimate_path(problem: Problem, solver: Solver, penalties: Sequence[Penalty]) -> list[Estimate]:
    """An estimate under each penalty. They come strongest first, and each starts from the last."""
    if penalties[0].monotone:
        return [estimate(problem, solver, penalty) for penalty in penalties]
    shrinking = [] if isinstance(solver, GradientDescent) else [p for p in penalties if p.shrinks]
    path = _shared_path(problem, solver, [one.for_problem(problem) for one in shrinking])
    for penalty in penalties[len(path) :]:
        if _has_closed_form(problem, solver, penalty) and not penalty:
            path.append(_estimate_of(problem, problem.family, problem.reduced.solution[None]))
        else:
            path.append(estimate(problem, solver, penalty))
    return path


def _has_closed_form(problem: Problem, solver: Solver, penalty: Penalty) -> bool:
    return problem.family.quadratic and not (penalty.l1 or isinstance(solver, GradientDescent))


def _solve(
    problem: Problem,
    solver: Solver,
    penalty: Penalty,
    history: History,
    validation_cost: ValidationCost | None,
) -> Fit:
    if not _has_closed_form(problem, solver, penalty):
        if 0 < problem.r_factor.spread(centred=False) < 1e-140:
            raise out_of_range()
        form = parametrize(problem, solver, penalty)
        if isinstance(solver, GradientDescent):
            return _by_descent(form, solver, history, validation_cost)
        assert isinstance(solver, Auto)
        return _by_exact_solver(ExactSolver.for_form(form, solver), history, validation_cost)
    fit, gradient_norm = _by_ridge(problem, penalty) if penalty else _by_least_squares(problem)
    if (monotone := penalty.monotone) and not monotone.holds(fit.shifted[0, monotone.features]):
        assert isinstance(solver, Auto)
        exact = ExactSolver.for_form(parametrize(problem, solver, penalty), solver)
        return _by_exact_solver(exact, history, validation_cost)
    point = _point(fit.cost, gradient_norm, None if problem.absorption else fit.named, fit.used)
    if validation_cost is not None:
        point["validation_cost"] = validation_cost(fit)
    history.add(lambda: point)
    history.flush()
    return fit


def _by_least_squares(problem: Problem) -> tuple[Fit, float]:
    """The fit, and the gradient's norm there."""
    r_factor, (shifted, named) = problem.reduced, least_squares(problem)
    coefficients = shifted[None], named[None], r_factor.kept
    fit = fit_of(problem, problem.family, Penalty(), *coefficients, r_factor.least_cost)
    assert fit.squares is not None
    gradient_norm = length(r_factor.r @ shifted - r_factor.z) / r_factor.weight**0.5
    return replace(fit, squares=fit.squares._replace(error=r_factor.residual_norm)), gradient_norm


def _by_ridge(problem: Problem, penalty: Penalty) -> tuple[Fit, float]:
    """The fit, and the gradient's norm there."""
    form = parametrize(problem, Auto(), penalty)
    theta = ridge(form.ridge_factor)
    cost, gradient = form.objective.evaluate(theta)
    return replace(_fit_at(form, theta, cost), form=form), length(gradient)


def _by_exact_solver(
    solver: ExactSolver, history: History, validation_cost: ValidationCost | None
) -> Fit:
    form = solver.form
    descent = descend(solver.steps(), solver.options, history, _describing(form, validation_cost))
    theta, last = descent.last.theta, descent.last
    # Separated classes can drive the cost to exactly 0, where no tolerance is ever met.
    if not descent.met_tolerance and not (form.problem.absorption and last.cost == 0):
        minimum = cache(partial(_minimum, replace(solver, options=Auto())))
        note = convergence_warning(form, solver.options, descent, minimum)
        return replace(_fit_at(form, theta, last.cost), form=form, not_converged=note)

    system, step = last.system if last.has_final_system else None, last.direction
    is_separable = form.family.separable and not form.penalty.shrinks
    unbounded, notes = np.zeros(form.problem.basis.width, np.bool_), list[Note]()
    if form.problem.absorption and is_separable:
        system = system or form.objective.system(theta)
        active_gradient = form.constraint.active_gradient if form.constraint else 0
        step = system.solve(active_gradient - form.objective.evaluate(theta)[1])
        unbounded, notes = unbounded_features(form, last, step)
    # One more step costs no pass. It does not show in the cost, but it gives coefficients near zero
    # their last digits.
    if step is not None and not form.penalty.l1 and last.is_within(1e-15) and not notes:
        theta = theta + step
    fit = _fit_at(form, form.balanced(theta), last.cost)
    return replace(fit, form=form, system=system, untested=fit.untested | unbounded, warnings=notes)


def _by_descent(
    form: Parametrization,
    solver: GradientDescent,
    history: History,
    validation_cost: ValidationCost | None,
) -> Fit:
    """Gradient descent is checked against the minimum that the exact solver finds."""
    problem, penalty = form.problem, form.penalty
    exact = cache(lambda: ExactSolver.for_form(parametrize(problem, Auto(), penalty), Auto()))

    @cache
    def minimum() -> Minimum:
        if not _has_closed_form(problem, Auto(), penalty):
            return _minimum(exact())
        if not penalty:
            return Minimum(problem.reduced.least_cost, problem.reduced.solution[None])
        fit = _by_ridge(problem, penalty)[0]
        return Minimum(fit.cost, fit.shifted)

    if problem.response.family.estimates:
        form = form.replaced(family=exact().form.family)
    if form.family.separable and not penalty.shrinks:
        # Descent would chase separated rows for ever, so IRLS first makes sure of a minimum.
        minimum()
    descent = descend(
        descent_steps(form, solver), solver, history, _describing(form, validation_cost)
    )
    check_divergence(form, solver, descent, minimum)
    last = descent.last
    # A solver that estimates its gap has met the tolerance on that too. The others are checked.
    if descent.met_tolerance and last.gap is not None:
        return _fit_at(form, form.balanced(last.theta), last.cost)
    note = convergence_warning(form, solver, descent, minimum)
    return replace(_fit_at(form, last.theta, last.cost), not_converged=note)


def _minimum(solver: ExactSolver) -> Minimum:
    last = solver.minimum()
    return Minimum(last.cost, solver.form.shifted(last.theta))


def _shared_path(problem: Problem, solver: Solver, penalties: Sequence[Penalty]) -> list[Estimate]:
    """The estimates under penalties that differ only in their strength."""
    if not penalties:
        return []
    form = parametrize(problem, solver, penalties[0])
    if _has_closed_form(problem, solver, form.penalty):
        if form.penalty.terms:
            rows = (one.ridge_rows(form.coordinates) for one in penalties)
            thetas = [
                ridge(ridge_factor(form.squared_error, penalty_rows)) for penalty_rows in rows
            ]
        else:
            thetas = [*ridge_path(form.squared_error, problem.intercept, [p.l2 for p in penalties])]
        return [_estimate_at(form, theta) for theta in thetas]
    assert isinstance(solver, Auto)
    exact = ExactSolver.for_form(form, solver)
    path = [_estimate_at(exact.form, (last := exact.minimum()).theta)]
    for penalty in penalties[1:]:
        exact = exact.continued(last, penalty)
        path.append(_estimate_at(exact.form, (last := exact.minimum()).theta))
    return path


def _estimate_at(form: Parametrization, theta: Floats) -> Estimate:
    return _estimate_of(form.problem, form.family, form.shifted(theta), form.levels(theta))


def _estimate_of(
    problem: Problem, family: Family, shifted: Floats, levels: Floats | None = None
) -> Estimate:
    if problem.absorption is None:
        return Estimate(family, shifted)
    tables, shifted = problem.absorption.level_effects(shifted, levels)
    return Estimate(family, shifted, level_effects=tables)


def _fit_at(form: Parametrization, theta: Floats, cost: float) -> Fit:
    coefficients, levels = (form.shifted(theta), form.named(theta)), form.levels(theta)
    used, basis, constraint = form.coordinates.used, form.problem.basis, form.constraint
    if constraint and len(constraint.active):
        shifted = constraint.exactly(coefficients[0])
        coefficients = shifted, shifted @ basis.to_named.T
    fit = fit_of(form.problem, form.family, form.penalty, *coefficients, used, cost, levels)
    if constraint and len(constraint.active):
        untested = fit.untested | constraint.held(basis.from_named)
        fit = replace(fit, constraint=constraint, untested=untested)
    if levels is None:
        return fit
    return replace(fit, matrix=form.matrix, linear=form.mean_loss.linear(theta))


def fit_of(
    problem: Problem,
    family: Family,
    penalty: Penalty,
    shifted: Floats,
    named: Floats,
    used: Mask,
    cost: float,
    levels: Floats | None = None,
) -> Fit:
    """The `Fit` of these coefficients. `levels` are any absorbed effects that IRLS fitted."""
    estimated, absorption = _estimate_of(problem, family, shifted, levels), problem.absorption
    untested, coefficients, squares = np.zeros(len(used), np.bool_), shifted, None
    for prior in problem.separated.priors(problem.basis.terms) if problem.separated else ():
        untested[prior.features] |= prior.held
    if absorption:
        # The intercept is the average level, which is as uncertain as the levels' effects are.
        named[0, 0] += estimated.shifted[0, 0] - shifted[0, 0]
        untested[0] = True
        coefficients = np.append(shifted, absorption.levels if levels is None else levels)[None]
    if family.quadratic:
        spread = absorption.spread if absorption else problem.r_factor.spread(problem.intercept)
        squares = Squares(problem.reduced.error(shifted[0]), spread)
    return Fit(
        family,
        estimated.shifted,
        level_effects=estimated.level_effects,
        problem=problem,
        penalty=penalty,
        named=named,
        used=used,
        cost=cost,
        matrix=problem.fitted_matrix,
        linear=problem.fitted_matrix.linear(coefficients),
        untested=untested,
        squares=squares,
        not_converged=absorption.not_converged if absorption else None,
    )


def _describing(
    form: Parametrization, validation_cost: ValidationCost | None
) -> Callable[[Step], Point]:
    """The function that turns a step into a point of the run's history."""
    used = form.coordinates.used
    traced = form.outputs * len(used) <= MAX_TRACED_COEFFICIENTS and not form.problem.absorption

    def describe(step: Step) -> Point:
        named = form.named(step.theta) if traced else None
        point = _point(step.cost, step.gradient_norm, named, used)
        if validation_cost is not None:
            point["validation_cost"] = validation_cost(_estimate_at(form, step.theta))
        return point

    return describe


def _point(cost: float, gradient_norm: float, named: Floats | None, used: Mask) -> Point:
    point: Point = {"iteration": 0, "cost": cost, "gradient_norm": gradient_norm}
    if named is not None and named.size <= MAX_TRACED_COEFFICIENTS:
        point["coefficients"] = [
            value if is_used else None
            for row in named.tolist()
            for value, is_used in zip(row, used, strict=True)
        ]
    return point
