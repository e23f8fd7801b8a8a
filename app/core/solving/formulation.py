"""A problem as an objective over some coordinates, and the solver that suits it."""

from dataclasses import dataclass
from functools import cached_property
from typing import assert_never

import numpy as np

from app.core.algebra.matrices import repeated
from app.core.algebra.problem import Problem
from app.core.algebra.summary import Summary
from app.core.errors import InvalidError
from app.core.losses import Loss, Objective, SquaredError
from app.core.rules import check_initial
from app.core.solvers.conjugate import conjugate_descent
from app.core.solvers.coordinate_descent import coordinate_descent
from app.core.solvers.gradient_descent import gradient_descent
from app.core.solvers.minibatch import MiniBatches, corrected_minibatch_descent, minibatch_descent
from app.core.solvers.newton import newton
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solvers.step import Steps
from app.core.solving.coordinates import (
    Coordinates,
    for_newton,
    for_ridge,
    raw,
    rescaled,
    standardized,
    whitened,
)
from app.core.solving.head_start import head_start
from app.core.solving.logistic import LogLoss
from app.core.solving.separation import Watch
from app.core.spec import Auto, GradientDescent, IterativeSolver, Solver
from app.core.table import Floats


@dataclass(frozen=True)
class Shrinkage:
    """One penalty: `l1`·‖w‖₁ + `l2`·‖w‖²/2, on the weights of the standardized features."""

    l1: float = 0.0
    l2: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)


def squared_error(summary: Summary, weights: Floats) -> SquaredError:
    """The cost over θ, for `weights` that take θ to the shifted basis."""
    root = summary.weight**0.5
    a, b = summary.rows_in(weights) / root, summary.z[summary.kept] / root
    return SquaredError(a, b, summary.least_cost)


@dataclass(frozen=True)
class Formulation:
    problem: Problem
    coordinates: Coordinates
    outputs: int
    loss: Loss
    shrinkage: Shrinkage

    @cached_property
    def objective(self) -> Objective:
        scales, l1, l2 = self.coordinates.penalized, self.shrinkage.l1, self.shrinkage.l2
        if scales is None:
            return Objective(self.loss)
        return Objective(
            self.loss,
            repeated(l2 * self.coordinates.ridge, self.outputs) if l2 else None,
            np.tile(l1 * scales.diagonal(), self.outputs) if l1 else None,
            self.outputs * int(self.problem.summary.kept.sum()),
        )

    def weights(self, theta: Floats) -> Floats:
        return theta.reshape(self.outputs, -1) @ self.coordinates.weights.T

    def coefficients(self, theta: Floats) -> Floats:
        return theta.reshape(self.outputs, -1) @ self.coordinates.coefficients.T

    def start(self, solver: Solver) -> Floats:
        """All zeros, or the user's `initial` coefficients."""
        used = self.coordinates.used
        if not (isinstance(solver, GradientDescent) and solver.initial):
            return np.zeros(self.outputs * self.coordinates.weights.shape[1])
        if self.outputs > 1:
            raise InvalidError(
                "invalid_combination",
                "`initial` gives one value a feature, but more than two classes need one a class. "
                "Leave it out.",
                "solver.initial",
            )
        wanted = np.zeros(len(used))
        wanted[check_initial(solver.initial, self.problem.names)] = list(solver.initial.values())
        return np.linalg.solve(self.coordinates.coefficients[used], wanted[used]).astype(float)

    def steps(self, solver: IterativeSolver, theta: Floats) -> Steps:
        match solver:
            case Auto():
                return self._exact(solver, theta)
            case GradientDescent():
                return self._descent(solver, theta)
        assert_never(solver)

    def _exact(self, solver: Auto, theta: Floats) -> Steps:
        objective, loss = self.objective, self.loss
        if not isinstance(loss, LogLoss):
            return coordinate_descent(objective, theta)
        guess = head_start(objective, loss, theta)
        if self.shrinkage:
            return newton(objective, theta, guess)
        watch = Watch(loss)
        return watch.over(newton(objective, theta, guess, watch, solver.precision**2))

    def _descent(self, solver: GradientDescent, theta: Floats) -> Steps:
        problem, objective, loss = self.problem, self.objective, self.loss
        rate = solver.learning_rate
        if solver.batch_size is not None and _in_batches(problem, solver):
            batches = MiniBatches(problem, solver.batch_size, self.coordinates.weights)
            if rate is not None:
                return minibatch_descent(objective, theta, batches, rate)
            return corrected_minibatch_descent(objective, theta, batches, _curvature(problem))
        if rate is not None:
            return gradient_descent(objective, theta, rate)
        if not isinstance(loss, SquaredError):
            return quasi_newton(objective, theta)
        if self.shrinkage and self.coordinates.penalized is not None:
            # Ridge is least squares with one more row for each weight, which pulls it to zero.
            rows = np.vstack([loss.a, self.shrinkage.l2**0.5 * self.coordinates.penalized])
            loss = SquaredError(rows, np.append(loss.b, np.zeros(len(theta))), loss.floor)
        return conjugate_descent(loss, theta, min(self.shrinkage.l2, 1))


def formulate(problem: Problem, solver: Solver, shrinkage: Shrinkage) -> Formulation:
    chosen = _coordinates(problem, solver, shrinkage)
    classes = len(problem.goal.labels)
    if not classes:
        return Formulation(
            problem, chosen, 1, squared_error(problem.summary, chosen.weights), shrinkage
        )
    # A penalty treats every class alike, so the first is then no longer the reference.
    outputs = classes if shrinkage and classes > 2 else classes - 1
    return Formulation(
        problem, chosen, outputs, LogLoss(problem, problem.rows, chosen.weights, outputs), shrinkage
    )


def _coordinates(problem: Problem, solver: Solver, shrinkage: Shrinkage) -> Coordinates:
    penalized, classifies = bool(shrinkage), problem.goal.classes is not None
    if not isinstance(solver, GradientDescent):
        if not penalized:
            return for_newton(problem)
        return standardized(problem, penalized) if shrinkage.l1 else for_ridge(problem)
    if solver.learning_rate is not None:
        return standardized(problem, penalized) if solver.standardize else raw(problem, penalized)
    if classifies or _in_batches(problem, solver):
        return whitened(problem, shrinkage.l2 / _curvature(problem))
    return standardized(problem, penalized) if penalized else rescaled(problem)


def _in_batches(problem: Problem, solver: GradientDescent) -> bool:
    return solver.batch_size is not None and solver.batch_size < problem.summary.rows


def _curvature(problem: Problem) -> float:
    """The most that a row's loss curves in its scores."""
    return {0: 1.0, 2: 0.25}.get(len(problem.goal.labels), 0.5)
