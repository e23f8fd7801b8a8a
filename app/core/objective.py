"""The cost J that every solver lowers, with its gradient and its Hessian.

For rows i of weight vᵢ (1 unless told), features hᵢ and linear predictor ηᵢ = θ·hᵢ + offsetᵢ:

    J(θ)   = Σ vᵢ·loss(yᵢ, ηᵢ) / Σ vᵢ  +  penalty(θ)
    ∂J/∂θ  = Σ vᵢ·slope(yᵢ, ηᵢ)·hᵢ / Σ vᵢ  +  …
    ∂²J/∂θ² = Σ vᵢ·curvature(yᵢ, ηᵢ)·hᵢ·hᵢᵀ / Σ vᵢ  +  …

The family gives the loss, its slope and its curvature. For least squares they are (η − y)²/2,
η − y and 1. θ holds the intercept b and the other coefficients w together.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Protocol, cast

import numpy as np

from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.design.r_factor import RFactor
from app.core.families.family import Curvature, Family
from app.core.linalg.matrices import Matrix
from app.core.table import Floats


class Loss(Protocol):
    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """J(θ) and ∂J/∂θ."""


class CurvedLoss(Loss, Protocol):
    def hessian(self, theta: Floats) -> Floats: ...


@dataclass(frozen=True)
class MeanLoss:
    """Any family's, by a pass over the rows. θ holds each output's coordinates in turn."""

    family: Family
    matrix: ModelMatrix
    # Takes one output's θ to coefficients of the matrix's features.
    coordinates: Matrix
    outputs: int
    # A path of penalties starts each fit where the last one ended.
    _last: dict[bytes, tuple[float, Floats]] = field(default_factory=dict, init=False)

    def to_slots(self, theta: Floats) -> Floats:
        return self.matrix.design.to_slots((self.coordinates @ theta.reshape(self.outputs, -1).T).T)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        if (key := theta.tobytes()) not in self._last:
            self._last.clear()
            self._last[key] = self._evaluate(theta)
        return self._last[key]

    def _evaluate(self, theta: Floats) -> tuple[float, Floats]:
        family, by_slot = self.family, self.to_slots(theta)

        def measure(block: ModelBlock) -> list[Floats]:
            loss, slopes = family.summed_loss(block.y, block.eta(by_slot), block.weights)
            totals = np.array([loss, block.weight])
            return [totals, block.features.transposed_times(block.weighted(slopes))]

        (loss, weight), sums = self.matrix.total(measure)
        gradient = self.matrix.design.to_features(sums) @ self.coordinates
        return float(loss / weight), gradient.ravel() / weight

    def hessian(self, theta: Floats) -> Floats:
        hessian = self.curved(self.family.step_curvature, self.to_slots(theta))
        if self.outputs > self.family.outputs() and self.matrix.intercept:
            # Adding one number to every intercept changes nothing, so give that direction a slope.
            intercepts = slice(None, None, self.coordinates.shape[1])
            hessian[intercepts, intercepts] += 1 / self.outputs
        return hessian

    def curved(self, curvature: Curvature, by_slot: Floats) -> Floats:
        """The mean of curvature·h·hᵀ over θ, in the model `by_slot`."""
        return self.cross_products(lambda block: curvature(block.y, block.eta(by_slot)))[0]

    def cross_products(self, weigh: Callable[[ModelBlock], Iterable[Floats]]) -> list[Floats]:
        """Means of u·h·hᵀ over θ. For each, `weigh` gives a u for each pair of outputs in turn."""
        grams = self.matrix.cross_products(self.coordinates, weigh)
        if self.outputs == 1:
            return grams
        size, pairs = len(grams[0]), [*combinations_with_replacement(range(self.outputs), 2)]
        joined = np.empty((len(grams) // len(pairs), self.outputs, size, self.outputs, size))
        for place, gram in enumerate(grams):
            own, (k, other) = joined[place // len(pairs)], pairs[place % len(pairs)]
            own[k, :, other] = own[other, :, k] = gram
        return list(joined.reshape(len(joined), self.outputs * size, -1))


@dataclass(frozen=True)
class SquaredError:
    """J(θ) = (1/2m) Σ (f(xᵢ) − yᵢ)², without the rows.

    A rotation of the m errors Hθ − y keeps the sum of their squares. The right one leaves p that
    depend on θ, √m·(aθ − b), and a rest that no θ can change, whose cost is `floor`.
    """

    a: Floats
    b: Floats
    floor: float

    @staticmethod
    def of(summary: RFactor, to_shifted: Matrix) -> "SquaredError":
        root = summary.weight**0.5
        a, b = summary.rows_in(to_shifted) / root, summary.z[summary.kept] / root
        return SquaredError(a, b, summary.least_cost)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        errors = self.a.dot(theta) - self.b
        cost = float(errors.dot(errors)) / 2 + self.floor
        gradient = errors.dot(self.a)  # (1/m) Σ (f(xᵢ) − yᵢ)·xᵢ
        return cost, gradient

    def hessian(self, theta: Floats) -> Floats:
        return self._hessian

    @cached_property
    def _hessian(self) -> Floats:
        return self.a.T @ self.a


@dataclass(frozen=True)
class Objective:
    """A loss with its penalty: J(θ) = loss(θ) + θᵀ·`ridge`·θ/2 + Σ `lasso`·|θ|."""

    loss: Loss
    ridge: Matrix | None = None
    lasso: Floats | None = None
    # The loss alone can tell no more coordinates than this apart.
    rank: float = math.inf
    # A model that fits every row has a cost of about this, of which no gap is a small share.
    rounding: float = 0.0

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """J(θ), and the gradient of all but the L1 part, which has corners."""
        cost, gradient = self.loss.evaluate(theta)
        if self.ridge is not None:
            pull = self.ridge.dot(theta)
            cost, gradient = cost + float(theta.dot(pull)) / 2, gradient + pull
        if self.lasso is not None:
            cost += float(self.lasso.dot(np.abs(theta)))
        return cost, gradient

    def hessian(self, theta: Floats) -> Floats:
        hessian = cast(CurvedLoss, self.loss).hessian(theta)
        return hessian if self.ridge is None else hessian + self.ridge

    def gradient_norm(self, theta: Floats, gradient: Floats) -> float:
        """At a corner, that of the smallest subgradient."""
        if self.lasso is not None:
            at_corner = np.maximum(np.abs(gradient) - self.lasso, 0)
            gradient = np.where(theta == 0, at_corner, gradient + self.lasso * np.sign(theta))
        return float(gradient.dot(gradient) ** 0.5)
