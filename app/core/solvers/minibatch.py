"""Mini-batch descent. An iteration is an epoch: every row once, in a fresh random order."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from app.core.data.shuffle import windows
from app.core.design.model_matrix import ModelBlock, model_blocks
from app.core.linalg.matrices import dense
from app.core.solvers.method import Method
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats


class MiniBatches:
    def __init__(self, method: Method, size: int) -> None:
        self._problem = problem = method.problem
        self._family, self._size = method.family, size
        self._by_slot = problem.design.to_slots(dense(method.coordinates.to_shifted).T)
        self._windows = windows(problem.rows, problem.seed)

    def epoch(self) -> Iterator[list[ModelBlock]]:
        """A batch comes in pieces, as it may span blocks."""
        batch: list[ModelBlock] = []
        room = self._size
        for block in self._blocks():
            start = 0
            while start < len(block.y):
                own = slice(start, min(start + room, len(block.y)))
                batch.append(block.take(own))
                room, start = room - (own.stop - start), own.stop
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
        model = theta.reshape(-1, len(self._by_slot)).dot(self._by_slot)
        total: Floats = reduce(np.add, [self._slot_sums(piece, model) for piece in batch])
        return np.ravel(total.dot(self._by_slot.T))

    def _slot_sums(self, piece: ModelBlock, model: Floats) -> Floats:
        slopes, summary = self._family.slopes(piece.y, piece.eta(model)), self._problem.summary
        if piece.weights is not None:
            slopes *= piece.weights * (summary.rows / summary.weight)
        return piece.features.transposed_times(slopes)


def _rows(batch: list[ModelBlock]) -> int:
    return sum([len(piece.y) for piece in batch])


def minibatch_descent(method: Method, theta: Floats, size: int, learning_rate: float) -> Steps:
    """The textbook's rule, with each step's gradient taken from one batch."""
    objective, batches = method.objective, MiniBatches(method, size)
    while True:
        cost, gradient = objective.evaluate(theta)
        yield Step(theta, cost, objective.gradient_norm(theta, gradient))
        for batch in batches.epoch():
            gradient = batches.gradient_sum(batch, theta) / _rows(batch)
            if objective.ridge is not None:
                gradient += objective.ridge @ theta
            theta = theta - learning_rate * gradient


def corrected_minibatch_descent(method: Method, theta: Floats, size: int) -> Steps:
    """Reaches the minimum itself, which batches at a fixed rate only jitter about.

    Each batch's gradient is corrected by how far it was off at the epoch's start (SVRG), so the
    noise vanishes as the steps do. An epoch that does no good is undone and the rate is halved.
    The coordinates must be whitened.
    """
    objective, batches = method.objective, MiniBatches(method, size)
    rows, curvature = method.problem.summary.rows, method.problem.null.curvature
    noise = len(theta) / method.outputs / size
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
