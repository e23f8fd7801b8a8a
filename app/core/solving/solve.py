"""From a posed problem to its weights, by whichever solver was asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from app.core.algebra.matrices import length, solve_damped
from app.core.algebra.problem import Problem
from app.core.errors import Note
from app.core.losses import SquaredError
from app.core.reports import Point
from app.core.solvers.closed_form import least_squares, refined_least_squares, ridge, ridge_path
from app.core.solvers.step import Step
from app.core.solving.descent import (
    Descent,
    check_divergence,
    descend,
    out_of_range,
    settle,
    shortfall,
)
from app.core.solving.formulation import Formulation, Shrinkage, formulate
from app.core.solving.history import History
from app.core.spec import Auto, ClosedForm, GradientDescent, IterativeSolver, Solver
from app.core.table import Floats, Mask

MAX_TRACED_COEFFICIENTS = 3
# The validation cost of some weights on the shifted basis.
Judge = Callable[[Floats], float]


@dataclass(frozen=True)
class Solution:
    """`weights` and `coefficients` have a row for each output."""

    weights: Floats
    coefficients: Floats
    used: Mask
    cost: float
    # Whether the weights are the summary's own minimum, with nothing left for rounding to add.
    exact: bool = False
    not_converged: Note | None = None
    # The log loss's Hessian in Newton's coordinates, if the solver has it.
    hessian: Floats | None = None


def solve(
    problem: Problem,
    solver: Solver,
    shrinkage: Shrinkage,
    history: History | None = None,
    judge: Judge | None = None,
) -> Solution:
    history = history or History()
    direct = isinstance(solver, Auto) and _has_closed_form(problem, shrinkage)
    if not direct and not isinstance(solver, ClosedForm):
        return _iterate(formulate(problem, solver, shrinkage), solver, history, judge)
    solution, steepness = _ridge(problem, shrinkage) if shrinkage else _least_squares(problem)
    point = _point(solution.cost, steepness, solution.coefficients, solution.used)
    if judge is not None:
        point["validation_cost"] = judge(solution.weights)
    history.add(lambda: point)
    history.flush()
    return solution


def solve_path(problem: Problem, solver: Solver, shrinkages: Sequence[Shrinkage]) -> list[Floats]:
    """The weights under each penalty, strongest first, sharing what work they can."""
    if not isinstance(solver, Auto | ClosedForm):
        return [solve(problem, solver, shrinkage).weights for shrinkage in shrinkages]
    penalties = [shrinkage for shrinkage in shrinkages if shrinkage]
    path: list[Floats] = []
    if penalties:
        formulation = formulate(problem, solver, penalties[0])
        loss = formulation.loss
        if isinstance(loss, SquaredError) and not penalties[0].l1:
            thetas = ridge_path(loss, problem.intercept, [one.l2 for one in penalties])
            path += map(formulation.weights, thetas)
        else:
            assert isinstance(solver, Auto)
            theta = formulation.start(solver)
            for shrinkage in penalties:
                steps = replace(formulation, shrinkage=shrinkage).steps(solver, theta)
                theta = settle(steps, solver).theta
                path.append(formulation.weights(theta))
    if len(penalties) < len(shrinkages):
        direct = _has_closed_form(problem, Shrinkage())
        path.append(
            least_squares(problem.summary)[None]
            if direct
            else solve(problem, solver, Shrinkage()).weights
        )
    return path


def _has_closed_form(problem: Problem, shrinkage: Shrinkage) -> bool:
    return problem.goal.classes is None and not shrinkage.l1


def _least_squares(problem: Problem) -> tuple[Solution, float]:
    summary = problem.summary
    weights, coefficients = refined_least_squares(problem)
    steepness = length(summary.r @ weights - summary.z) / summary.weight**0.5
    return Solution(
        weights[None], coefficients[None], summary.kept, summary.least_cost, exact=True
    ), steepness


def _ridge(problem: Problem, shrinkage: Shrinkage) -> tuple[Solution, float]:
    formulation = formulate(problem, ClosedForm(), shrinkage)
    objective = formulation.objective
    assert isinstance(objective.loss, SquaredError)
    assert objective.ridge is not None
    theta = ridge(objective.loss, objective.ridge.diagonal())
    cost, gradient = objective.evaluate(theta)
    return _solution(formulation, theta, cost), length(gradient)


def _iterate(
    formulation: Formulation, solver: IterativeSolver, history: History, judge: Judge | None
) -> Solution:
    separable = formulation.problem.goal.classes is not None and not formulation.shrinkage
    by_newton = separable and isinstance(solver, Auto)
    # Any other solver would chase separated classes for ever, so Newton looks for a minimum first.
    minimum = _minimum(formulation) if separable and not by_newton else None
    descent = _descend(formulation, solver, history, judge)
    if by_newton and descent.met_tolerance:
        return _polished(formulation, descent.last)
    solution = _solution(formulation, descent.last.theta, descent.last.cost)
    if isinstance(solver, GradientDescent):
        check_divergence(formulation, solver, descent)
    # A solver that reckons its gap has met that too. Of the others, the cost is checked.
    if descent.met_tolerance and descent.first.gap:
        return solution
    minimum = _minimum(formulation) if minimum is None else minimum
    return replace(solution, not_converged=shortfall(formulation, solver, descent, minimum))


def _descend(
    formulation: Formulation, solver: IterativeSolver, history: History, judge: Judge | None
) -> Descent:
    if 0 < formulation.problem.summary.spread(centred=False) < 1e-140:
        raise out_of_range()
    used = formulation.coordinates.used
    traced = formulation.outputs * len(used) <= MAX_TRACED_COEFFICIENTS

    def describe(step: Step) -> Point:
        coefficients = formulation.coefficients(step.theta) if traced else None
        point = _point(step.cost, step.gradient_norm, coefficients, used)
        if judge is not None:
            point["validation_cost"] = judge(formulation.weights(step.theta))
        return point

    return descend(formulation.steps(solver, formulation.start(solver)), solver, history, describe)


def _polished(formulation: Formulation, last: Step) -> Solution:
    """Standard errors need the Hessian at the end, and with it one more step costs nothing.

    It no longer shows in the cost, but gives coefficients near zero their last digits.
    """
    theta = last.theta
    hessian = formulation.objective.hessian(theta) if last.hessian is None else last.hessian
    if last.gradient is not None and last.gap <= 1e-15 * last.cost:
        theta = theta - solve_damped(hessian, last.gradient)
    return replace(_solution(formulation, theta, last.cost), hessian=hessian)


def _minimum(formulation: Formulation) -> float:
    problem, shrinkage, solver = formulation.problem, formulation.shrinkage, Auto()
    if not _has_closed_form(problem, shrinkage):
        exact = formulate(problem, solver, shrinkage)
        return settle(exact.steps(solver, exact.start(solver)), solver).cost
    if shrinkage:
        return _ridge(problem, shrinkage)[0].cost
    return problem.summary.least_cost


def _solution(formulation: Formulation, theta: Floats, cost: float) -> Solution:
    used = formulation.coordinates.used
    return Solution(formulation.weights(theta), formulation.coefficients(theta), used, cost)


def _point(cost: float, steepness: float, coefficients: Floats | None, used: Mask) -> Point:
    point: Point = {"iteration": 0, "cost": cost, "gradient_norm": steepness}
    if coefficients is not None and coefficients.size <= MAX_TRACED_COEFFICIENTS:
        point["coefficients"] = [
            value if own else None
            for row in coefficients.tolist()
            for value, own in zip(row, used, strict=True)
        ]
    return point
