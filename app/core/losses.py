"""The costs J(θ) and their gradients. θ holds the intercept b and the weights w together."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from app.core.algebra.matrices import Matrix
from app.core.table import Floats, Ints


class Loss(Protocol):
    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """J(θ) and ∂J/∂θ."""


class CurvedLoss(Loss, Protocol):
    def hessian(self, theta: Floats) -> Floats: ...


@dataclass(frozen=True)
class SquaredError:
    """J(θ) = (1/2m) Σ (f(xᵢ) − yᵢ)², without the rows.

    A rotation of the m errors Hθ − y keeps the sum of their squares. The right one leaves p that
    depend on θ, √m·(aθ − b), and a rest that no θ can change, whose cost is `floor`.
    """

    a: Floats
    b: Floats
    floor: float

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


def class_scores(scores: Floats, classes: int) -> Floats:
    """A score for every class, less the largest. A first class with no score of its own has 0."""
    every = np.zeros((classes, scores.shape[1]))
    every[classes - len(scores) :] = scores
    every -= every.max(axis=0)
    return every


def class_probabilities(scores: Floats, classes: int) -> Floats:
    """The softmax, which for two classes is the sigmoid: (outputs × rows) to (classes × rows)."""
    odds = np.exp(class_scores(scores, classes))
    odds /= odds.sum(axis=0)
    return odds


def log_loss(scores: Floats, actual: Ints, classes: int) -> tuple[Floats, Floats]:
    """Each row's −log P(its class), and its slope in each score: probability minus indicator."""
    if classes == 2:
        return _two_class_log_loss(scores[0], actual)
    every = class_scores(scores, classes)
    own = actual * len(actual) + np.arange(len(actual))
    losses = -every.take(own)
    slopes = np.exp(every, every)
    totals = slopes.sum(axis=0)
    losses += np.log(totals)
    slopes /= totals
    slopes.reshape(-1)[own] -= 1
    return losses, slopes[classes - len(scores) :]


def _two_class_log_loss(scores: Floats, actual: Ints) -> tuple[Floats, Floats]:
    """−log sigmoid(±score), written so that no exponent is positive."""
    signs = 1.0 - 2 * actual
    against = scores * signs
    worst = np.maximum(against, 0)
    odds = np.exp(against - worst)
    totals = odds + np.exp(-worst)
    return np.log(totals) + worst, (signs * odds / totals)[None]


@dataclass(frozen=True)
class Objective:
    """A loss with its penalty: J(θ) = loss(θ) + θᵀ·`ridge`·θ/2 + Σ `lasso`·|θ|."""

    loss: Loss
    ridge: Matrix | None = None
    lasso: Floats | None = None
    # The loss alone can tell no more weights than this apart.
    rank: float = math.inf

    @property
    def penalized(self) -> bool:
        return self.ridge is not None or self.lasso is not None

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

    def steepness(self, theta: Floats, gradient: Floats) -> float:
        """The gradient's norm; at a corner, that of the smallest subgradient."""
        if self.lasso is not None:
            at_corner = np.maximum(np.abs(gradient) - self.lasso, 0)
            gradient = np.where(theta == 0, at_corner, gradient + self.lasso * np.sign(theta))
        return float(gradient.dot(gradient) ** 0.5)
