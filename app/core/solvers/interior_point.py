"""Quantile regression, to its exact minimum.

The pinball loss makes a linear program, which has a variable for each row. On a long table only
the rows near the fitted plane need one, as Portnoy and Koenker saw: the residuals of all the rows
above it may be summed into one, and so may those below. That never raises the cost, so a minimum
at which it has not lowered the cost either is the true one.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from app.core.design.block import Block, Coded
from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.solvers.linear_program import LinearProgram, Pinballs, solve_program
from app.core.solvers.method import Method
from app.core.solvers.step import Step, Steps
from app.core.table import Floats

_FEWEST_SAMPLED = 5_000
# A solution counts once it is proved to be this share or less above the minimum.
_PROVED = 1e-10


def interior_point(method: Method, theta: Floats) -> Steps:
    """Each step is the best point so far."""
    rows, width = method.problem.summary.rows, len(theta)
    size = max(int(width**0.5 * rows ** (2 / 3)), _FEWEST_SAMPLED)
    best = _step(method, theta)
    yield best
    found = _whole(method, theta) if rows < 4 * size else _reduced(method, theta, size)
    slack = 1e-15 * best.cost
    for step in found:
        best = step if step.cost < best.cost + slack else best._replace(gap=step.gap)
        if step.gap is not None and step.gap <= _PROVED * step.cost + slack:
            # At a minimum, the smallest subgradient is zero.
            yield best._replace(gradient_norm=0.0, gap=0.0)
            return
        yield best._replace(gap=math.inf)


def _step(method: Method, theta: Floats, lower: float = -math.inf) -> Step:
    cost, gradient = method.objective.evaluate(theta)
    return Step(theta, cost, method.objective.gradient_norm(theta, gradient), cost - lower)


def _whole(method: Method, theta: Floats) -> Steps:
    program = _program(method, method.problem.matrix.map(lambda block: block), theta)
    *early, (theta, lower) = solve_program(program)
    for point, _ in early[1:]:
        yield _step(method, point)
    yield _step(method, theta, lower)


def _reduced(method: Method, theta: Floats, size: int) -> Iterator[Step]:
    problem, loss = method.problem, method.mean_loss
    sample = problem.rows.over(problem.rows.sample(size, problem.seed))
    blocks = replace(loss.matrix, rows=sample, keeps=False).map(lambda block: block)
    *_, (theta, _) = solve_program(_program(method, blocks, theta))
    best = _step(method, theta)
    yield best
    # A row's fitted value is as uncertain as the root of its leverage, which this stands for.
    sizes = sum(_squared(one.features).transposed_times(np.ones((1, len(one.y)))) for one in blocks)
    leverage = 1 / np.maximum(sizes, 1e-300)
    by_slot, (_, high) = loss.to_slots(theta), _slopes(method)
    distances = np.hstack([np.abs(_distances(one, by_slot, leverage)) for one in blocks])
    share = min(7 * (high * (1 - high) * len(theta) / size) ** 0.5 + 10 * len(theta) / size, 1)
    reach = max(np.quantile(distances, share), 1e-6 * distances.mean()) or 1.0
    for _ in range(60):
        near, far = _split(loss.matrix, loss.to_slots(best.theta), leverage, reach)
        *_, (theta, lower) = solve_program(_program(method, near, best.theta, far))
        step = _step(method, theta, lower)
        yield step
        if not far[:, -1].any():
            return
        best, reach = min(best, step, key=lambda one: one.cost), 2 * reach


def _slopes(method: Method) -> tuple[float, float]:
    """The loss's, in the residual y − η: below zero and above it."""
    below, above = -method.family.slopes(np.array([-1.0, 1.0]), np.zeros((1, 2)))[0]
    return below, above


def _squared(block: Block) -> Block:
    coded = [
        Coded(one.slots, one.codes, None if one.values is None else one.values**2)
        for one in block.coded
    ]
    return Block(block.dense**2, coded)


def _distances(block: ModelBlock, by_slot: Floats, leverage: Floats) -> Floats:
    residuals = block.y - block.eta(by_slot)[0]
    return np.asarray(residuals / np.sqrt(_squared(block.features).times(leverage)[0]))


def _split(
    matrix: ModelMatrix, by_slot: Floats, leverage: Floats, reach: float
) -> tuple[list[ModelBlock], Floats]:
    """The near rows; and for those above and below, the weighted sums of [slots, residual, 1]."""

    def measure(block: ModelBlock) -> tuple[ModelBlock, Floats]:
        distances = _distances(block, by_slot, leverage)
        sides = np.array([distances > reach, distances < -reach])
        weights, residuals = block.weighted(sides * 1.0), block.y - block.eta(by_slot)[0]
        sums = [block.features.transposed_times(weights), weights @ residuals, weights.sum(axis=1)]
        return block.take(np.flatnonzero(~sides.any(axis=0))), np.column_stack(sums)

    near, far = zip(*matrix.map(measure), strict=True)
    return list(near), reduce(np.add, far)


def _program(
    method: Method, blocks: list[ModelBlock], theta: Floats, far: Floats | None = None
) -> LinearProgram:
    loss, objective, (below, above) = method.mean_loss, method.objective, _slopes(method)
    by_slot, design = loss.to_slots(theta), loss.matrix.design
    residuals = [block.y - block.eta(by_slot)[0] for block in blocks]
    weights = [block.weighted(np.ones(len(block.y))) for block in blocks]
    extra = [np.empty((0, len(theta)))]
    if far is not None:
        far = far[far[:, -1] > 0]
        means = far / far[:, -1:]
        extra.append(design.to_features(means[:, :-2]) @ loss.coordinates)
        residuals.append(means[:, -2])
        weights.append(far[:, -1])
    shares = np.hstack(weights) / sum(one.sum() for one in weights)
    pinballs = Pinballs(np.hstack(residuals), below * shares, above * shares)
    features = Block.joined([block.features for block in blocks])
    return LinearProgram(loss, features, np.vstack(extra), pinballs, objective, theta)
