"""Quantile regression, to its exact minimum.

The pinball loss makes a linear program, which has a variable for each row. On a long table only
the rows near the fitted plane need one (Portnoy and Koenker, 1997): all the rows far above it may
be summed into one row, and so may those far below. The loss of a sum is at most the sum of the
losses, so the smaller program's minimum is a lower bound. A point whose full cost meets that bound
is the true minimum.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from app.core.design.block import Block, Linear
from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.fit.linear_program import LinearProgram, Pinballs, solve_program
from app.core.fit.parametrization import Parametrization
from app.core.fit.steps import Step, Steps
from app.core.linalg.matrices import dense, lengths_of
from app.core.table import Floats

_FEWEST_SAMPLED = 5_000
# A solution counts once it is proved to be this share or less above the minimum.
_PROVED = 1e-10
# A broken constraint's loss must outweigh the mean loss, whose slope is at most 1 in each θ.
_STEEP = 100.0


def monotone_interior_point(form: Parametrization, theta: Floats) -> Steps:
    """Solves again with each constraint that a solution breaks, until one breaks no more.

    A constraint enters the program as one more row, whose loss is steep on its wrong side.
    """
    constraint, start = form.constraint, _step(form, theta)
    assert constraint is not None
    yield start._replace(gap=math.inf)
    while True:
        *_, last = interior_point(form, theta)
        known = constraint.active
        constraint.active = np.unique(np.vstack([known, constraint.violated(last.theta)]), axis=0)
        if len(constraint.active) == len(known):
            break
    constraint.active = known[_constraint_rows(form) @ last.theta < 1e-8 * start.cost]
    constraint.rounding = 1e-10 * start.cost * lengths_of(dense(constraint.selection), 1)
    yield last


def _constraint_rows(form: Parametrization) -> Floats:
    """The constraints that are in the program, as rows of unit length over θ."""
    if form.constraint is None:
        return np.empty((0, form.columns))
    rows: Floats = form.constraint.active @ form.constraint.selection
    return rows / lengths_of(rows, 1)[:, None]


def interior_point(form: Parametrization, theta: Floats) -> Steps:
    """Yields the best point so far, until it is proved to be the minimum."""
    rows, width = form.problem.r_factor.rows, len(theta)
    size = max(int(width**0.5 * rows ** (2 / 3)), _FEWEST_SAMPLED)
    best = _step(form, theta)
    yield best
    steps = _solve_all_rows(form, theta) if rows < 4 * size else _solve_near_rows(form, theta, size)
    slack = 1e-15 * best.cost
    for step in steps:
        best = step if step.cost < best.cost + slack else best._replace(gap=step.gap)
        if step.gap is not None and step.gap <= _PROVED * step.cost + slack:
            # At a minimum, the smallest subgradient is zero.
            yield best._replace(gradient_norm=0.0, gap=0.0)
            return
        yield best._replace(gap=math.inf)


def _step(form: Parametrization, theta: Floats, lower: float = -math.inf) -> Step:
    cost, gradient = form.objective.evaluate(theta)
    cost -= _STEEP * float((_constraint_rows(form) @ theta).clip(max=0).sum())
    return Step(theta, cost, form.objective.gradient_norm(theta, gradient), cost - lower)


def _solve_all_rows(form: Parametrization, theta: Floats) -> Steps:
    program = _program(form, form.problem.matrix.map(lambda block: block), theta)
    *early, (theta, lower) = solve_program(program)
    for point, _ in early[1:]:
        yield _step(form, point)
    yield _step(form, theta, lower)


def _solve_near_rows(form: Parametrization, theta: Floats, size: int) -> Iterator[Step]:
    """Solves a sample, and then the rows near its plane, more of them until that is the minimum."""
    problem, loss = form.problem, form.mean_loss
    sample = problem.rows.over(problem.rows.sample(size, problem.seed))
    blocks = ModelMatrix(problem.matrix.design, problem.response, sample).map(lambda block: block)
    *_, (theta, _) = solve_program(_program(form, blocks, theta))
    best = _step(form, theta)
    yield best
    # A row's fitted value is as uncertain as the root of its leverage, taken here as if
    # the features were uncorrelated.
    sizes = sum(one.features.squared().transposed_times(np.ones((1, len(one.y)))) for one in blocks)
    leverage = Linear(1 / np.maximum(sizes, 1e-300))
    linear, (_, high) = loss.linear(theta), _slopes(form)
    distances = np.hstack([np.abs(_distances(one, linear, leverage)) for one in blocks])
    share = min(7 * (high * (1 - high) * len(theta) / size) ** 0.5 + 10 * len(theta) / size, 1)
    half_width = max(np.quantile(distances, share), 1e-6 * distances.mean()) or 1.0
    for _ in range(60):
        near, far = _split(problem.matrix, loss.linear(best.theta), leverage, half_width)
        *_, (theta, lower) = solve_program(_program(form, near, best.theta, far))
        step = _step(form, theta, lower)
        yield step
        if not far[:, -1].any():
            return
        best, half_width = min(best, step, key=lambda one: one.cost), 2 * half_width


def _slopes(form: Parametrization) -> tuple[float, float]:
    """The loss's slopes in the residual y − η, below zero and above it."""
    below, above = -form.family.slopes(np.array([-1.0, 1.0]), np.zeros((1, 2)))[0]
    return below, above


def _distances(block: ModelBlock, linear: Linear, leverage: Linear) -> Floats:
    residuals = block.y - block.eta(linear)[0]
    return np.asarray(residuals / np.sqrt(leverage(block.features.squared())[0]))


def _split(
    matrix: ModelMatrix, linear: Linear, leverage: Linear, half_width: float
) -> tuple[list[ModelBlock], Floats]:
    """The near rows, and the weighted sums of [x, residual, 1] over those above and those below."""

    def measure(block: ModelBlock) -> tuple[ModelBlock, Floats]:
        distances = _distances(block, linear, leverage)
        sides = np.array([distances > half_width, distances < -half_width])
        weights, residuals = block.weighted(sides * 1.0), block.y - block.eta(linear)[0]
        sums = [block.features.transposed_times(weights), weights @ residuals, weights.sum(axis=1)]
        return block.take(np.flatnonzero(~sides.any(axis=0))), np.column_stack(sums)

    near, far = zip(*matrix.map(measure), strict=True)
    return list(near), reduce(np.add, far)


def _program(
    form: Parametrization, blocks: list[ModelBlock], theta: Floats, far: Floats | None = None
) -> LinearProgram:
    """The program of these blocks' rows, plus one row for each sum of `far` rows."""
    matrix = form.problem.matrix.over(form.coordinates.to_shifted)
    linear, (below, above) = matrix.linear(theta[None]), _slopes(form)
    residuals = [block.y - block.eta(linear)[0] for block in blocks]
    weights = [block.weighted(np.ones(len(block.y))) for block in blocks]
    extra = [np.empty((0, len(theta)))]
    if far is not None:
        far = far[far[:, -1] > 0]
        means = far / far[:, -1:]
        extra.append(matrix.by_column(means[:, :-2]))
        residuals.append(means[:, -2])
        weights.append(far[:, -1])
    shares = np.hstack(weights) / sum(one.sum() for one in weights)
    pinballs = Pinballs(np.hstack(residuals), below * shares, above * shares)
    extra.append(constraints := _constraint_rows(form))
    constraint_losses = (
        -constraints @ theta,
        np.zeros(len(constraints)),
        np.full(len(constraints), _STEEP),
    )
    pinballs = Pinballs(*map(np.append, pinballs, constraint_losses))
    features = Block.joined([block.features for block in blocks])
    return LinearProgram(matrix, features, np.vstack(extra), pinballs, form.objective, theta)
