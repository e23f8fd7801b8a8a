"""The cost J that every solver lowers, with its gradient and its Hessian.

Row i has the weight vᵢ (1 by default), the features xᵢ and the linear predictor
ηᵢ = θ·xᵢ + offsetᵢ. With S the quadratic penalty and λ the L1 penalty:

    J(θ)    = Σ vᵢ·loss(yᵢ, ηᵢ) / Σ vᵢ  +  θᵀSθ/2  +  Σ λⱼ·|θⱼ|
    ∂J/∂θ   = Σ vᵢ·slope(yᵢ, ηᵢ)·xᵢ / Σ vᵢ  +  Sθ
    ∂²J/∂θ² = XᵀWX + S,   where Wᵢᵢ = vᵢ·curvature(yᵢ, ηᵢ) / Σ vᵢ

The family gives the loss, its slope and its curvature. For least squares they are (η − y)²/2,
η − y and 1. θ holds the intercept b and the other coefficients w together. With several outputs,
one for each class, it holds each output's coefficients in turn.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from app.core.design.block import Linear
from app.core.design.dense_matrix import AnyMatrix
from app.core.design.gram import Gram
from app.core.design.model_matrix import ModelBlock
from app.core.families.family import Family
from app.core.fit.constraint import Constraint
from app.core.fit.system import System, penalty_gradient
from app.core.linalg.matrices import Matrix
from app.core.table import Floats


class Loss(Protocol):
    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """The mean loss at θ, and its gradient."""


class CurvedLoss(Loss, Protocol):
    def gram(self, theta: Floats) -> Gram:
        """XᵀWX at θ."""


@dataclass(frozen=True)
class MeanLoss:
    """The mean loss of any family, computed by a pass over the rows."""

    family: Family
    matrix: AnyMatrix
    outputs: int
    # The last evaluation is kept, because one fit often starts where another has ended.
    _last: dict[bytes, tuple[float, Floats]] = field(default_factory=dict, init=False)

    def linear(self, theta: Floats) -> Linear:
        return self.matrix.linear(theta.reshape(self.outputs, -1))

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        if (key := theta.tobytes()) not in self._last:
            self._last.clear()
            self._last[key] = self._evaluate(theta)
        return self._last[key]

    def _evaluate(self, theta: Floats) -> tuple[float, Floats]:
        family, linear = self.family, self.linear(theta)

        def measure(block: ModelBlock) -> list[Floats]:
            loss, slopes = family.for_rows(block).summed_loss(
                block.y, block.eta(linear), block.weights
            )
            totals = np.array([loss, block.weight])
            return [totals, block.features.transposed_times(block.weighted(slopes))]

        (loss, weight), sums = self.matrix.total(measure)
        return float(loss / weight), self.matrix.by_column(sums).ravel() / weight

    def gram(self, theta: Floats) -> Gram:
        family, linear = self.family, self.linear(theta)
        gram = self.matrix.gram(
            lambda block: family.for_rows(block).step_curvature(block.y, block.eta(linear)),
            self.outputs,
        )
        if self.outputs > self.family.outputs() and self.matrix.intercept:
            # Adding one number to every class's intercept changes no probability. That direction
            # is given some curvature, so that the system is not singular.
            intercepts = slice(None, None, len(theta) // self.outputs)
            gram.dense[0][intercepts, intercepts] += 1 / self.outputs
        return gram


@dataclass(frozen=True)
class SquaredError:
    """J(θ) = (1/2m) Σ (f(xᵢ) − yᵢ)², computed from the R factor and not from the rows.

    A rotation of the m errors Hθ − y keeps the sum of their squares. The QR decomposition's
    rotation leaves p errors that depend on θ, √m·(aθ − b), and others that do not, whose cost is
    `floor`.
    """

    a: Floats
    b: Floats
    floor: float

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        errors = self.a.dot(theta) - self.b
        cost = float(errors.dot(errors)) / 2 + self.floor
        gradient = errors.dot(self.a)  # (1/m) Σ (f(xᵢ) − yᵢ)·xᵢ
        return cost, gradient

    def gram(self, theta: Floats) -> Gram:
        return Gram([self.hessian])

    @cached_property
    def hessian(self) -> Floats:
        return self.a.T @ self.a


@dataclass(frozen=True)
class Objective:
    """A loss with its penalty: J(θ) = loss(θ) + θᵀ·`ridge`·θ/2 + Σ `lasso`·|θ|."""

    loss: Loss
    # The ridge is the matrix S, or only its diagonal. See `penalty_gradient`.
    ridge: Matrix | None = None
    lasso: Floats | None = None
    # A lasso keeps at most as many coefficients as the `rank` of the loss's Hessian.
    rank: float = math.inf
    # A difference in cost below `rounding` means nothing, which matters when a model fits every
    # row.
    rounding: float = 0.0
    # Monotone effects are enforced by the `constraint` or, beside an L1 part, by the sign that each
    # θ may take. A free θ has the sign 0.
    constraint: Constraint | None = None
    signs: Floats | float = 0.0

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """J(θ), and the gradient of all but the L1 part, which has corners."""
        cost, gradient = self.loss.evaluate(theta)
        if self.ridge is not None:
            of_penalty = penalty_gradient(self.ridge, theta)
            cost, gradient = cost + float(theta.dot(of_penalty)) / 2, gradient + of_penalty
        if self.lasso is not None:
            cost += float(self.lasso.dot(np.abs(theta)))
        return cost, gradient

    def system(self, theta: Floats) -> System:
        """XᵀWX + S at θ."""
        return System(cast(CurvedLoss, self.loss).gram(theta), self.ridge)

    def gradient_norm(self, theta: Floats, gradient: Floats) -> float:
        """The gradient's length. At a corner of the L1 part, it is the smallest subgradient's."""
        if self.constraint:
            gradient = gradient - self.constraint.active_gradient
        if self.lasso is not None:
            at_corner = np.maximum(np.abs(gradient) - self.lasso, 0) * (self.signs * gradient <= 0)
            gradient = np.where(theta == 0, at_corner, gradient + self.lasso * np.sign(theta))
        return float(gradient.dot(gradient) ** 0.5)
