"""Mini-batch descent. An iteration is an epoch: every row once, in a fresh random order."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from app.core.data.shuffle import windows
from app.core.design.block import Linear
from app.core.design.model_matrix import ModelBlock, model_blocks
from app.core.fit.parametrization import Parametrization
from app.core.fit.steps import Stall, Step, Steps
from app.core.linalg.matrices import dense
from app.core.table import Floats


class MiniBatches:
    def __init__(self, form: Parametrization, size: int) -> None:
        self._problem = problem = form.problem
        self._family, self._size = form.family, size
        self._columns = problem.design.linear(dense(form.coordinates.to_shifted).T)
        self._windows = windows(problem.rows, problem.seed)

    def epoch(self) -> Iterator[list[ModelBlock]]:
        """Yields each batch as a list of pieces, because a batch may span several blocks."""
        batch: list[ModelBlock] = []
        room = self._size
        for block in self._blocks():
            start = 0
            while start < len(block.y):
                piece = slice(start, min(start + room, len(block.y)))
                batch.append(block.take(piece))
                room, start = room - (piece.stop - start), piece.stop
                if not room:
                    yield batch
                    batch, room = [], self._size
        if batch:
            yield batch

    def _blocks(self) -> Iterator[ModelBlock]:
        for window, is_last in self._windows:
            yield from model_blocks(self._problem.design, self._problem.response, window.batch())
            if is_last:
                return

    def gradient_sum(self, batch: list[ModelBlock], theta: Floats) -> Floats:
        """The sum of the rows' gradients, each weighted against the mean weight of all rows."""
        model = self._columns.combined(theta.reshape(-1, len(self._columns)))
        total: Floats = reduce(np.add, [self._sums(piece, model) for piece in batch])
        return np.ravel(self._columns.of_rows([total]))

    def _sums(self, piece: ModelBlock, model: Linear) -> Floats:
        slopes = self._family.for_rows(piece).slopes(piece.y, piece.eta(model))
        r_factor = self._problem.r_factor
        if piece.weights is not None:
            slopes *= piece.weights * (r_factor.rows / r_factor.weight)
        return piece.features.transposed_times(slopes)


def _rows(batch: list[ModelBlock]) -> int:
    return sum([len(piece.y) for piece in batch])


def minibatch_descent(
    form: Parametrization, theta: Floats, size: int, learning_rate: float
) -> Steps:
    """The textbook's rule, with each step's gradient taken from one batch."""
    objective, batches = form.objective, MiniBatches(form, size)
    while True:
        cost, gradient = objective.evaluate(theta)
        yield Step(theta, cost, objective.gradient_norm(theta, gradient))
        for batch in batches.epoch():
            gradient = batches.gradient_sum(batch, theta) / _rows(batch)
            if objective.ridge is not None:
                gradient += objective.ridge @ theta
            theta = theta - learning_rate * gradient


def svrg(form: Parametrization, theta: Floats, size: int) -> Steps:
    """Stochastic variance-reduced gradient descent (Johnson and Zhang, 2013).

    A step follows ∇batch(θ) − ∇batch(θ₀) + ∇J(θ₀), where θ₀ is the start of the epoch. The noise
    then vanishes as the steps do, so it reaches the minimum itself. An epoch that does no good is
    undone, and the rate is halved. The coordinates must be whitened.
    """
    objective, batches = form.objective, MiniBatches(form, size)
    rows, curvature = form.problem.r_factor.rows, form.problem.null.curvature
    noise = len(theta) / form.outputs / size
    rate = min(0.5 / (1 + noise), 10 * size / rows) / curvature
    cost, gradient = objective.evaluate(theta)
    stalled = Stall(200)
    while True:
        norm = objective.gradient_norm(theta, gradient)
        yield Step(theta, cost, norm, norm**2 / curvature / 2)
        if stalled(cost, norm):
            return
        trial = theta
        for batch in batches.epoch():
            share = _rows(batch) / size
            change = batches.gradient_sum(batch, trial) - batches.gradient_sum(batch, theta)
            if objective.ridge is not None:
                change += objective.ridge @ (trial - theta) * size * share
            trial = trial - rate * (change / size + gradient * share)
        trial_cost, trial_gradient = objective.evaluate(trial)
        trial_norm = objective.gradient_norm(trial, trial_gradient)
        if trial_cost < cost or (trial_cost <= cost * (1 + 1e-15) and trial_norm < norm):
            # Slow progress in an unchanged direction means that the steps are too short.
            if trial_gradient @ gradient > 0.2 * norm**2:
                rate *= 1.3
            theta, cost, gradient = trial, trial_cost, trial_gradient
        else:
            rate /= 2
