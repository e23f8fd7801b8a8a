"""The least sum of losses with one corner each, by Mehrotra's primal-dual interior point method.

Row i has the residual rᵢ = yᵢ − xᵢ·θ and the loss max(lowᵢ·rᵢ, highᵢ·rᵢ). An L1 penalty is one more
such row for each coefficient. At the minimum each row has a slope d between its low and its high
such that Xᵀd is the gradient of the ridge, and only a row with no residual has it strictly between.

The slopes are the dual variables. With their slacks d − low and high − d, and the residuals'
negative and positive parts, the duality gap is Σ slack·part, and the method drives it to zero.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from app.core.design.block import Block
from app.core.design.model_matrix import ModelMatrix
from app.core.fit.objective import Objective
from app.core.linalg.matrices import Matrix, factor_damped
from app.core.table import Floats, Ints

_MAX_ITERATIONS = 200
# A row is an outlier if its residual is this many times those of nine rows in ten.
_FAR = 1e4


class Pinballs(NamedTuple):
    residuals: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class LinearProgram:
    """X is the rows of `features`, then `extra`, and then the L1 penalty's."""

    # The `features` are some rows of the `matrix`, which maps them to the coordinates θ.
    matrix: ModelMatrix
    features: Block
    extra: Floats
    # `pinballs` holds the losses at the `start`, for all rows but the penalty's.
    pinballs: Pinballs
    # The objective supplies only the penalties, as the `pinballs` take the place of its loss.
    objective: Objective
    start: Floats

    @cached_property
    def penalized(self) -> Ints:
        return np.flatnonzero(self.objective.lasso if self.objective.lasso is not None else [])

    def all_pinballs(self) -> Pinballs:
        if self.objective.lasso is None:
            return self.pinballs
        strengths = self.objective.lasso[self.penalized]
        l1_rows = -self.start[self.penalized], -strengths, strengths
        return Pinballs(*map(np.append, self.pinballs, l1_rows))

    def ridge_gradient(self, theta: Floats) -> Floats:
        ridge = self.objective.ridge
        return np.zeros(len(theta)) if ridge is None else ridge @ theta

    def times(self, theta: Floats) -> Floats:
        main = self.matrix.linear(theta[None])(self.features)[0]
        return np.concatenate([main, self.extra @ theta, theta[self.penalized]])

    def transposed_times(self, values: Floats) -> Floats:
        main, extra, penalty = self._parts(values)
        [sums] = self.matrix.by_column(self.features.transposed_times(main[None]))
        result: Floats = sums + extra @ self.extra
        result[self.penalized] += penalty
        return result

    def solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        """The solver of (Xᵀ·diag(weights)·X + ridge)·θ = b."""
        (main, extra, penalty), change = self._parts(weights), cast(Matrix, self.matrix.coordinates)
        [gram] = self.matrix.design.grams(self.features.cross_products(main))
        matrix = change.T @ (gram @ change) + self.extra.T * extra @ self.extra
        matrix[self.penalized, self.penalized] += penalty
        ridge = self.objective.ridge
        return factor_damped(np.asarray(matrix if ridge is None else matrix + ridge))

    def _parts(self, values: Floats) -> list[Floats]:
        return np.split(values, [self.features.size, self.features.size + len(self.extra)])


class _Point(NamedTuple):
    theta: Floats
    # The slacks say how far each row's slope is above its low and below its high, as (2 × rows).
    slacks: Floats
    # `parts` holds each residual's negative and positive parts, as (2 × rows).
    parts: Floats


def solve_program(program: LinearProgram) -> list[tuple[Floats, float]]:
    """Gives each iterate with a lower bound on the minimum.

    A gross outlier's loss would hide the other rows' in its rounding. So it is brought nearer,
    which leaves the minimum where it is as long as the row stays on its side.
    """
    residuals, low, high = program.pinballs
    sizes = np.abs(residuals[residuals != 0])
    limit = _FAR * np.quantile(sizes, 0.9, method="lower") if len(sizes) else 0.0
    while True:
        near = residuals.clip(-limit, limit)
        iterates = [*_iterates(replace(program, pinballs=Pinballs(near, low, high)))]
        cut = residuals - near
        change = program.times(iterates[-1][0] - program.start)[: len(near)]
        if not (np.sign(cut) * change > limit / 2).any():
            rest = np.maximum(low * cut, high * cut).sum()
            return [(theta, lower + rest) for theta, lower in iterates]
        limit *= _FAR


def _iterates(program: LinearProgram) -> Iterator[tuple[Floats, float]]:
    residuals, low, high = program.all_pinballs()
    # A constraint's loss is 0 on one side and very steep on the other. Its slope starts small, and
    # the central path weighs it by that slope and not by its range.
    slopes = np.where(low < 0, 0, 1e-4 * high)
    widths = np.where(low < 0, high - low, slopes)
    size = float(np.abs(residuals) @ widths / widths.sum())
    parts = np.maximum([-residuals, residuals], 0) + size
    parts[1] *= np.where(low < 0, 1, 1e-4)
    point, floor = _Point(program.start, np.array([slopes - low, high - slopes]), parts), None
    for _ in range(_MAX_ITERATIONS):
        theta, slacks, parts = point
        loss = np.maximum(low * residuals, high * residuals).sum()
        cost = loss + theta @ program.ridge_gradient(theta) / 2
        gap = float(np.vdot(slacks, parts))
        floor = 1e-16 * cost if floor is None else floor
        if not gap > 1e-12 * cost + floor:
            break
        yield theta, cost - gap
        move, change = _step(program, point, residuals, low, widths)
        point, residuals = _Point(*map(np.add, point, move)), residuals - change
    # A coefficient whose slope is well inside its range is at its corner, which is zero.
    l1_rows = slice(len(widths) - len(program.penalized), None)
    least_slack = slacks[:, l1_rows].min(axis=0) / widths[l1_rows]
    inside = least_slack * size > 100 * np.abs(residuals[l1_rows])
    theta = theta.copy()
    theta[program.penalized[inside & (np.abs(residuals[l1_rows]) < 1e-7 * size)]] = 0
    yield theta, cost - gap


def _step(
    program: LinearProgram, point: _Point, residuals: Floats, low: Floats, widths: Floats
) -> tuple[_Point, Floats]:
    """Newton's move towards slacks·parts = target, and the change that it makes in X·θ."""
    theta, slacks, parts = point
    ratios = parts / slacks
    weights = 1 / (ratios[0] + ratios[1])
    solve, slopes = program.solver(weights), low + slacks[0]
    ridge_gradient = program.ridge_gradient(theta)

    def direction(targets: Floats | None) -> tuple[_Point, Floats, float, float]:
        aims = residuals if targets is None else residuals + targets[0] - targets[1]
        move = solve(program.transposed_times(weights * aims + slopes) - ridge_gradient)
        change = program.times(move)
        slack_moves = np.multiply.outer([1, -1], weights * (aims - change))
        part_moves = -parts - ratios * slack_moves
        if targets is not None:
            part_moves += targets
        # Each step length is the longest that keeps its variables positive.
        dual = 1 / max(-(slack_moves / slacks).min(), 1e-9)
        primal = 1 / max(-(part_moves / parts).min(), 1e-9)
        if program.objective.ridge is not None:
            dual = primal = min(dual, primal)
        moves = _Point(move, slack_moves, part_moves)
        return moves, change, min(0.9995 * dual, 1), min(0.9995 * primal, 1)

    # Mehrotra's predictor step aims at a gap of zero, and its success sets the corrector's target.
    affine, _, dual, primal = direction(None)
    gap = np.vdot(slacks, parts)
    gap_ratio = np.vdot(slacks + dual * affine.slacks, parts + primal * affine.parts) / gap
    target = gap_ratio**3 * gap / (2 * widths.sum()) * widths
    move, change, dual, primal = direction((target - affine.slacks * affine.parts) / slacks)
    return _Point(primal * move.theta, dual * move.slacks, primal * move.parts), primal * change
