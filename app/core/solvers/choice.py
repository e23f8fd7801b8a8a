"""Which algorithm fits a problem, and in which coordinates."""

from functools import partial
from typing import assert_never

from app.core.linalg.subsystems import Subsystems
from app.core.penalties import Regularizer
from app.core.problem import coordinates
from app.core.problem.problem import Problem
from app.core.request.spec import Auto, ClosedForm, GradientDescent, Solver
from app.core.solvers.conjugate import conjugate_descent
from app.core.solvers.coordinate_descent import coordinate_descent
from app.core.solvers.gradient_descent import gradient_descent
from app.core.solvers.interior_point import interior_point
from app.core.solvers.method import Method
from app.core.solvers.minibatch import corrected_minibatch_descent, minibatch_descent
from app.core.solvers.newton import newton
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solvers.separation import SeparationCheck
from app.core.solvers.step import Steps
from app.core.solvers.warm_start import warm_start
from app.core.table import Floats


def is_least_squares(problem: Problem, solver: Solver, regularizer: Regularizer) -> bool:
    """Whether the summary's own minimum is asked for, which takes no method at all."""
    return problem.family.quadratic and not regularizer and isinstance(solver, Auto | ClosedForm)


def choose(problem: Problem, solver: Solver, regularizer: Regularizer) -> Method:
    match solver:
        case Auto():
            return _exact(problem, regularizer, solver.precision)
        case ClosedForm():
            return choose(problem, Auto(), regularizer)
        case GradientDescent():
            return _descent(problem, regularizer, solver)
    assert_never(solver)


def _exact(problem: Problem, regularizer: Regularizer, precision: float) -> Method:
    if regularizer.l1:
        own = coordinates.for_penalty(problem)
    else:
        own = coordinates.for_ridge(problem) if regularizer.l2 else coordinates.for_newton(problem)
    method = partial(Method, problem, problem.family, regularizer, own)
    if not problem.family.smooth:
        return method(interior_point)
    if not problem.family.quadratic:
        return method(partial(_newton, close=precision**2))
    if regularizer.l1:
        systems = Subsystems()
        return method(lambda method, theta: coordinate_descent(method.objective, theta, systems))
    return method(None)


def _descent(problem: Problem, regularizer: Regularizer, solver: GradientDescent) -> Method:
    method, penalized = partial(Method, problem, problem.family, regularizer), regularizer.shrinks
    rate, size = solver.learning_rate, solver.batch_size or problem.summary.rows
    in_batches = size < problem.summary.rows
    if rate is not None:
        own = (coordinates.standardized if solver.standardize else coordinates.raw)(
            problem, penalized
        )
        if in_batches:
            return method(own, partial(minibatch_descent, size=size, learning_rate=rate))
        return method(own, lambda method, theta: gradient_descent(method.objective, theta, rate))
    if problem.family.quadratic and not in_batches:
        own = coordinates.for_penalty(problem) if penalized else coordinates.rescaled(problem)
        return method(own, conjugate_descent)
    own = coordinates.whitened(problem, regularizer.l2 / problem.null.curvature)
    if in_batches:
        return method(own, partial(corrected_minibatch_descent, size=size))
    return method(own, lambda method, theta: quasi_newton(method.objective, theta))


def _newton(method: Method, theta: Floats, close: float) -> Steps:
    guess = method.guess or warm_start(method, theta)
    if method.regularizer.shrinks or not method.family.separable:
        return newton(method.objective, theta, guess, close=close)
    check = SeparationCheck(method)
    return check.over(newton(method.objective, theta, guess, check, close))
