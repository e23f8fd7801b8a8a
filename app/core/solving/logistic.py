"""The mean log loss of a classifier, with its gradient and Hessian, each by a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import solve_triangular

from app.core.algebra.matrices import Matrix
from app.core.algebra.problem import Problem
from app.core.algebra.weighted import weighted_grams
from app.core.batches import Batch
from app.core.features.block import Block
from app.core.losses import class_probabilities, log_loss
from app.core.passes import Rows
from app.core.table import Floats


@dataclass(frozen=True)
class LogLoss:
    """θ holds each output's coordinates in turn, and `weights` takes those to the shifted basis."""

    problem: Problem
    rows: Rows
    weights: Floats
    outputs: int

    @cached_property
    def straight(self) -> Matrix:
        return self.problem.straightened(self.weights)

    def model(self, theta: Floats) -> Floats:
        return theta.reshape(self.outputs, -1) @ self.weights.T

    def _by_slot(self, theta: Floats) -> Floats:
        model = (self.straight @ theta.reshape(self.outputs, -1).T).T
        return self.problem.straight_design.to_slots(model)

    def theta(self, model: Floats) -> Floats:
        """The inverse of `model`, with no penalty: `weights` is then a triangle."""
        kept = self.problem.summary.kept
        return np.asarray(solve_triangular(self.weights[kept], model[:, kept].T)).T.ravel()

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        design, goal = self.problem.straight_design, self.problem.goal
        by_slot, classes = self._by_slot(theta), goal.classes
        assert classes is not None

        def measure(block: Block, batch: Batch) -> list[Floats]:
            losses, slopes = log_loss(block.times(by_slot), classes.codes(batch), classes.unknown)
            weight: float = block.size
            if (weights := goal.row_weights(batch)) is not None:
                losses, slopes, weight = losses * weights, slopes * weights, weights.sum()
            return [np.array([losses.sum(), weight]), block.transposed_times(slopes)]

        (loss, weight), sums = self.rows.total(design, measure)
        return float(loss / weight), (design.to_features(sums) @ self.straight).ravel() / weight

    def hessian(self, theta: Floats) -> Floats:
        """Between outputs k and l it is the mean of pₖ·(δₖₗ − pₗ)·h·hᵀ."""
        by_slot = self._by_slot(theta)
        outputs, classes = self.outputs, len(self.problem.goal.labels)
        pairs = list(combinations_with_replacement(range(outputs), 2))

        def curvatures(block: Block, batch: Batch) -> Iterator[Floats]:
            p = class_probabilities(block.times(by_slot), classes)[-outputs:]
            return (p[k] * (1 - p[k] if k == other else p[other]) for k, other in pairs)

        grams, weight = weighted_grams(self.problem, self.rows, self.straight, curvatures)
        size = self.weights.shape[1]
        hessian = np.empty((outputs, size, outputs, size))
        for (k, other), gram in zip(pairs, grams, strict=True):
            hessian[k, :, other] = hessian[other, :, k] = gram / (weight if k == other else -weight)
        if outputs == classes and self.problem.intercept:
            # Adding one number to every intercept changes nothing, so give that direction a slope.
            hessian[:, 0, :, 0] += 1 / classes
        return hessian.reshape(outputs * size, -1)
