"""Mini-batch descent. An iteration is an epoch: every row once, in a fresh random order."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from app.core.algebra.problem import Problem
from app.core.features.block import Block
from app.core.losses import Objective, log_loss
from app.core.rows.shuffle import windows
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats, Ints

# Rows of H, with their responses or classes, and their weights.
_Piece = tuple[Block, Floats | Ints, Floats | None]


class MiniBatches:
    def __init__(self, problem: Problem, size: int, weights: Floats) -> None:
        """`weights` takes one output's θ to the shifted basis."""
        self.problem, self.size = problem, size
        self._by_slot = problem.design.to_slots(weights.T)
        self.width = weights.shape[1]
        self._windows = windows(problem.rows, problem.seed)

    def epoch(self) -> Iterator[list[_Piece]]:
        """A batch comes in pieces, as it may span blocks."""
        batch: list[_Piece] = []
        room = self.size
        for block, actual, weights in self._blocks():
            start = 0
            while start < len(actual):
                own = slice(start, min(start + room, len(actual)))
                batch.append(
                    (block.take(own), actual[own], None if weights is None else weights[own])
                )
                room, start = room - (own.stop - start), own.stop
                if not room:
                    yield batch
                    batch, room = [], self.size
        if batch:
            yield batch

    def _blocks(self) -> Iterator[_Piece]:
        design, goal = self.problem.design, self.problem.goal
        for window, is_last in self._windows:
            for part in window.batch().split(design.block_rows):
                yield design.block(part, part.size), goal.actual(part), goal.row_weights(part)
            if is_last:
                return

    def gradient_sum(self, batch: list[_Piece], theta: Floats) -> Floats:
        """The sum of the rows' gradients, each weighted against the mean weight of all rows."""
        model = theta.reshape(-1, len(self._by_slot)).dot(self._by_slot)
        total: Floats = reduce(np.add, [self._slot_sums(piece, model) for piece in batch])
        return np.ravel(total.dot(self._by_slot.T))

    def _slot_sums(self, piece: _Piece, model: Floats) -> Floats:
        block, actual, weights = piece
        slopes, classes = block.times(model), self.problem.goal.classes
        if classes is None:
            slopes -= actual
        else:
            slopes = log_loss(slopes, np.asarray(actual, np.intp), len(classes.levels))[1]
        if weights is not None:
            slopes *= weights * (self.problem.summary.rows / self.problem.summary.weight)
        return block.transposed_times(slopes)


def _rows(batch: list[_Piece]) -> int:
    return sum([len(actual) for _, actual, _ in batch])


def minibatch_descent(
    objective: Objective, theta: Floats, batches: MiniBatches, learning_rate: float
) -> Steps:
    """The textbook's rule, with each step's gradient taken from one batch."""
    while True:
        cost, gradient = objective.evaluate(theta)
        yield Step(theta, cost, objective.steepness(theta, gradient))
        for batch in batches.epoch():
            gradient = batches.gradient_sum(batch, theta) / _rows(batch)
            if objective.ridge is not None:
                gradient += objective.ridge @ theta
            theta = theta - learning_rate * gradient


def corrected_minibatch_descent(
    objective: Objective, theta: Floats, batches: MiniBatches, curvature: float
) -> Steps:
    """Reaches the minimum itself, which batches at a fixed rate only jitter about.

    Each batch's gradient is corrected by how far it was off at the epoch's start (SVRG), so the
    noise vanishes as the steps do. An epoch that does no good is undone and the rate is halved.
    `curvature` bounds the loss's, in these whitened coordinates.
    """
    rows = batches.problem.summary.rows
    size = min(batches.size, rows)
    noise = batches.width / size
    rate = min(0.5 / (1 + noise), 10 * size / rows) / curvature
    cost, gradient = objective.evaluate(theta)
    stalled = Stall(200)
    while True:
        steepness = objective.steepness(theta, gradient)
        yield Step(theta, cost, steepness, steepness**2 / curvature / 2)
        if stalled(cost, steepness):
            return
        trial = theta
        for batch in batches.epoch():
            share = _rows(batch) / size
            change = batches.gradient_sum(batch, trial) - batches.gradient_sum(batch, theta)
            if objective.ridge is not None:
                change += objective.ridge @ (trial - theta) * size * share
            trial = trial - rate * (change / size + gradient * share)
        trial_cost, trial_gradient = objective.evaluate(trial)
        trial_steepness = objective.steepness(trial, trial_gradient)
        if trial_cost < cost or (trial_cost <= cost * (1 + 1e-15) and trial_steepness < steepness):
            # Slow progress in an unchanged direction means that the steps are too short.
            if trial_gradient @ gradient > 0.2 * steepness**2:
                rate *= 1.3
            theta, cost, gradient = trial, trial_cost, trial_gradient
        else:
            rate /= 2
