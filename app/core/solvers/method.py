"""A problem as an objective over some coordinates, with the algorithm that is to lower it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from app.core.errors import InvalidError
from app.core.families.family import Family
from app.core.linalg.matrices import Matrix, dense, repeated, solve_damped
from app.core.objective import MeanLoss, Objective, SquaredError
from app.core.penalties import Regularizer
from app.core.problem.coordinates import Coordinates
from app.core.problem.problem import Problem
from app.core.request.rules import check_initial
from app.core.request.spec import GradientDescent, Solver
from app.core.solvers.step import Guess, Steps
from app.core.table import Floats

# The cached properties that do not depend on the penalty's strength.
_LOSSES = ("squared_error", "mean_loss")


@dataclass(frozen=True)
class Method:
    problem: Problem
    family: Family
    regularizer: Regularizer
    coordinates: Coordinates
    # None where the minimum has a closed form.
    algorithm: Callable[["Method", Floats], Steps] | None
    # Where Newton's method is to start, if it need not find a `warm_start` of its own.
    guess: Guess | None = None

    @property
    def outputs(self) -> int:
        return self.family.outputs(self.regularizer.shrinks)

    @cached_property
    def squared_error(self) -> SquaredError:
        """That of the summary."""
        return SquaredError.of(self.problem.summary, self.coordinates.to_shifted)

    @cached_property
    def mean_loss(self) -> MeanLoss:
        coordinates = self.problem.sheared(self.coordinates.to_shifted)
        return MeanLoss(self.family, self.problem.matrix, coordinates, self.outputs)

    @cached_property
    def ridge_rows(self) -> Matrix | None:
        return self.regularizer.ridge_rows(self.coordinates)

    @cached_property
    def objective(self) -> Objective:
        rows, lasso = self.ridge_rows, self.regularizer.lasso(self.coordinates)
        return Objective(
            self.squared_error if self.family.quadratic else self.mean_loss,
            None if rows is None else repeated(rows.T @ rows, self.outputs),
            None if lasso is None else np.tile(lasso, self.outputs),
            self.outputs * int(self.problem.summary.kept.sum()),
            0.0 if self.family.quadratic else self.problem.null.rounding,
        )

    def under(self, regularizer: Regularizer) -> "Method":
        """With another strength of the same penalty, and any guess at the Hessian brought along."""
        other = self._but(regularizer=regularizer, guess=None)
        # A far stronger ridge has left too few digits of the loss's part.
        if self.guess is None or regularizer.l2 < 1e-6 * self.regularizer.l2:
            return other
        old, new = self.objective.ridge, other.objective.ridge
        hessian = self.guess.hessian if old is None else self.guess.hessian + (new - old)
        return other.guessing(self.guess._replace(hessian=hessian))

    def guessing(self, guess: Guess) -> "Method":
        return self._but(guess=guess)

    def _but(self, **changes: Any) -> "Method":
        """The loss is not built again."""
        other = replace(self, **changes)
        vars(other).update({name: vars(self)[name] for name in _LOSSES if name in vars(self)})
        return other

    def steps(self, theta: Floats) -> Steps:
        assert self.algorithm is not None
        return self.algorithm(self, theta)

    def shifted(self, theta: Floats) -> Floats:
        """The coefficients on the shifted basis, with a row for each output."""
        return np.asarray(self.coordinates.to_shifted @ theta.reshape(self.outputs, -1).T).T

    def named(self, theta: Floats) -> Floats:
        return np.asarray(self.coordinates.to_named @ theta.reshape(self.outputs, -1).T).T

    def balanced(self, theta: Floats) -> Floats:
        """The same model. If every class has an intercept, they are moved to add up to zero."""
        by_output = theta.reshape(self.outputs, -1).copy()
        if self.outputs > self.family.outputs() and self.problem.intercept:
            by_output[:, 0] -= by_output[:, 0].mean()
        return by_output.ravel()

    def zeros(self) -> Floats:
        return np.zeros(self.outputs * self.coordinates.to_shifted.shape[1])

    def null(self) -> Floats:
        """The model that is the family's starting constant, or as near to it as the features go."""
        theta, constant = self.zeros(), self.problem.null.constant
        if constant and self.problem.intercept:
            theta[0] = constant / self.coordinates.to_shifted[0, 0]
        elif constant:
            ones = self.squared_error
            theta = constant * solve_damped(ones.hessian(theta), ones.b @ ones.a)
        return theta

    def start(self, solver: Solver) -> Floats:
        """The user's `initial` coefficients, the textbook's zeros, or else the `null` model."""
        if not isinstance(solver, GradientDescent):
            return self.null()
        if not solver.initial:
            return self.null() if solver.learning_rate is None else self.zeros()
        if self.outputs > 1:
            raise InvalidError(
                "invalid_combination",
                "`initial` gives one value a feature, but more than two classes need one a class. "
                "Leave it out.",
                "solver.initial",
            )
        used = self.coordinates.used
        wanted = np.zeros(len(used))
        wanted[check_initial(solver.initial, self.problem.names)] = list(solver.initial.values())
        return np.asarray(np.linalg.solve(dense(self.coordinates.to_named)[used], wanted[used]))
