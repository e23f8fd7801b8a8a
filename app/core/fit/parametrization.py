"""A problem and a penalty, written as an objective over some coordinates θ."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, assert_never

import numpy as np

from app.core.design.dense_matrix import AnyMatrix
from app.core.families.family import Family
from app.core.fit import coordinates
from app.core.fit.constraint import Constraint
from app.core.fit.coordinates import Coordinates
from app.core.fit.least_squares import ridge_factor
from app.core.fit.objective import MeanLoss, Objective, SquaredError
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.linalg.matrices import Matrix, repeated, solve_damped
from app.core.request.spec import Auto, ClosedForm, GradientDescent, Solver
from app.core.table import Floats


@dataclass(frozen=True)
class Parametrization:
    """θ holds each output's coordinates in turn. If IRLS fits absorbed levels, they follow."""

    problem: Problem
    family: Family
    penalty: Penalty
    coordinates: Coordinates

    @property
    def outputs(self) -> int:
        return self.family.outputs(self.penalty.shrinks)

    @property
    def columns(self) -> int:
        """The number of coordinates that each output has, apart from absorbed levels."""
        return int(self.coordinates.to_shifted.shape[1])

    @cached_property
    def matrix(self) -> AnyMatrix:
        return self.problem.fitted_matrix.over(self.coordinates.to_shifted)

    @cached_property
    def squared_error(self) -> SquaredError:
        r_factor, chosen = self.problem.reduced, self.coordinates
        rows = r_factor.rows_in(chosen.to_shifted) if chosen.rows is None else chosen.rows
        root = r_factor.weight**0.5
        return SquaredError(rows / root, r_factor.z[r_factor.kept] / root, r_factor.least_cost)

    @cached_property
    def mean_loss(self) -> MeanLoss:
        return MeanLoss(self.family, self.matrix, self.outputs)

    @cached_property
    def ridge_rows(self) -> Matrix | None:
        return self.penalty.ridge_rows(self.coordinates)

    @cached_property
    def ridge_factor(self) -> Floats:
        return ridge_factor(self.squared_error, self.ridge_rows)

    @cached_property
    def objective(self) -> Objective:
        rows, lasso = self.ridge_rows, self.penalty.lasso(self.coordinates)
        return Objective(
            self.squared_error if self.family.quadratic else self.mean_loss,
            None if rows is None else repeated(rows.T @ rows, self.outputs),
            None if lasso is None else np.append(np.tile(lasso, self.outputs), 0 * self._levels),
            self.outputs * int(self.problem.reduced.kept.sum()),
            0.0 if self.family.quadratic else self.problem.null.rounding,
            self.constraint,
            self._signs,
        )

    @cached_property
    def constraint(self) -> Constraint | None:
        monotone = self.penalty.monotone
        if monotone is None or (self.penalty.l1 and self.family.smooth):
            return None
        return Constraint(monotone, self.coordinates.to_shifted)

    @property
    def _signs(self) -> Floats | float:
        """A lasso keeps an effect monotone by letting its coefficient leave zero one way only."""
        if (monotone := self.penalty.monotone) is None or self.constraint:
            return 0.0
        signs = np.zeros(len(self.coordinates.used))
        signs[monotone.features] = monotone.bounds()
        return np.append(signs[self.coordinates.used], 0 * self._levels)

    def replaced(self, **changes: Any) -> "Parametrization":
        """A copy with another `penalty` or `family`, which shares whatever those do not affect."""
        other = replace(self, **changes)
        shared = {"matrix", "squared_error"} | (set() if "family" in changes else {"mean_loss"})
        vars(other).update({name: vars(self)[name] for name in shared & vars(self).keys()})
        return other

    def shifted(self, theta: Floats) -> Floats:
        """The coefficients on the shifted basis, with a row for each output."""
        return np.asarray(self.coordinates.to_shifted @ self._by_output(theta).T).T

    def named(self, theta: Floats) -> Floats:
        """The coefficients of the named features, with a row for each output."""
        return np.asarray(self.coordinates.to_named @ self._by_output(theta).T).T

    def levels(self, theta: Floats) -> Floats | None:
        """The coefficients of the absorbed levels, if θ has them."""
        return theta[self.columns :] if len(self._levels) else None

    def balanced(self, theta: Floats) -> Floats:
        """The same model. If every class has an intercept, they are moved to add up to zero."""
        by_output = theta.reshape(self.outputs, -1).copy()
        if self.outputs > self.family.outputs() and self.problem.intercept:
            by_output[:, 0] -= by_output[:, 0].mean()
        return by_output.ravel()

    def zeros(self) -> Floats:
        return np.zeros(self.outputs * self.columns + len(self._levels))

    def null(self) -> Floats:
        """The model with no features: a constant, or else the absorbed levels' own effects."""
        theta, constant = self.zeros(), self.problem.null.constant
        if len(self._levels):
            theta[self.columns :] = self._levels
        elif constant and self.problem.intercept:
            theta[0] = constant / self.coordinates.to_shifted[0, 0]
        elif constant:
            # With no intercept, the features make the constant as nearly as they can.
            ones = self.squared_error
            theta = constant * solve_damped(ones.hessian, ones.b @ ones.a)
        return theta

    @property
    def _levels(self) -> Floats:
        """The absorbed levels' start. Least squares has no need of them, as it demeans y too."""
        absorption = self.problem.absorption
        return absorption.levels if absorption and not self.family.quadratic else np.empty(0)

    def _by_output(self, theta: Floats) -> Floats:
        return theta.reshape(self.outputs, -1)[:, : self.columns]


def parametrize(problem: Problem, solver: Solver, penalty: Penalty) -> Parametrization:
    """Chooses the coordinates that suit the solver and the penalty."""
    match solver:
        case Auto() | ClosedForm() if penalty.l1 or (penalty.l2 and penalty.monotone):
            chosen = coordinates.for_penalty(problem)
        case Auto() | ClosedForm():
            chosen = (coordinates.for_ridge if penalty.l2 else coordinates.for_irls)(problem)
        case GradientDescent():
            chosen = _for_descent(problem, solver, penalty)
        case _:
            assert_never(solver)
    return Parametrization(problem, problem.family, penalty, chosen)


def uses_batches(problem: Problem, solver: GradientDescent) -> bool:
    return solver.batch_size is not None and solver.batch_size < problem.r_factor.rows


def _for_descent(problem: Problem, solver: GradientDescent, penalty: Penalty) -> Coordinates:
    if solver.learning_rate is not None:
        textbook = coordinates.standardized if solver.standardize else coordinates.raw
        return textbook(problem, penalty.shrinks)
    if problem.family.quadratic and not uses_batches(problem, solver):
        return (coordinates.for_penalty if penalty.shrinks else coordinates.rescaled)(problem)
    return coordinates.whitened(problem, penalty.l2 / problem.null.curvature)
