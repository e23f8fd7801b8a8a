"""Evaluates the cost of a two-coefficient least-squares fit on a grid, for drawing its contours."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.linalg.matrices import lengths_of
from app.core.reports import Bowl, Point, Surface, finite
from app.core.table import Floats

GRID = 61
# A diverging path is shown only up to this many times its first excess cost, as the minimum would
# otherwise shrink to a dot.
_HIGHEST = 100


def bowl_of(problem: Problem, penalty: Penalty) -> Bowl | None:
    r_factor = problem.r_factor
    is_plain = not (penalty.terms or problem.smooths or problem.absorption)
    if not (problem.family.quadratic and is_plain) or r_factor.kept.tolist() != [True, True]:
        return None
    slopes = r_factor.r @ problem.basis.from_named.toarray() / r_factor.weight**0.5
    centre = problem.basis.to_named @ r_factor.solution
    spreads = problem.penalty_scales * [not problem.intercept, 1] if penalty else np.zeros(2)
    l1, l2 = penalty.l1 * spreads, penalty.l2 * spreads**2
    if not np.isfinite([*slopes, centre, l1, l2]).all() or not np.isfinite(r_factor.least_cost):
        return None
    return Bowl(
        names=problem.names,
        centre=centre.tolist(),
        slopes=slopes.tolist(),
        floor=r_factor.least_cost,
        l1=l1.tolist(),
        l2=l2.tolist(),
    )


def surface(bowl: Bowl, points: Sequence[Point]) -> Surface:
    centre, slopes = np.array(bowl.centre), np.array(bowl.slopes)
    path = [[x for x in point.get("coefficients", []) if x is not None] for point in points]
    path = [pair for pair in path if len(pair) == 2]
    with np.errstate(all="ignore"):
        minimum = _minimum(bowl)
        # The grid reaches the start's mirror image, so that any run's overshoot is in sight.
        mirrored = [2 * minimum - path[0]] if path else []
        visited = np.array([*path, *mirrored, centre, minimum])
        heights = lengths_of((visited - centre) @ slopes.T, 1)
        shown = visited[heights <= _HIGHEST**0.5 * heights[0]]
        # Even if the path never moves along an axis, the grid shows the cost's shape along it.
        height = heights[0] if heights[0] > 1e-6 * bowl.floor**0.5 else (2 * bowl.floor) ** 0.5
        reach = min(height, (2 * bowl.floor) ** 0.5) / lengths_of(slopes, 0)
        low, high = (
            np.minimum(shown.min(axis=0), centre - reach),
            np.maximum(shown.max(axis=0), centre + reach),
        )
        margin = np.where(high > low, 0.15 * (high - low), np.maximum(np.abs(centre), 1))
        x, y = np.linspace(low - margin, high + margin, GRID).T
        cost = _cost(bowl, np.stack(np.meshgrid(x, y), axis=-1))
    costs = [[*map(finite, row)] for row in cost.tolist()]
    return Surface(
        names=bowl.names,
        x=x.tolist(),
        y=y.tolist(),
        cost=costs,
        minimum=minimum.tolist(),
        path=path,
    )


def _cost(bowl: Bowl, theta: Floats) -> Floats:
    cost: Floats = (((theta - bowl.centre) @ np.array(bowl.slopes).T) ** 2).sum(axis=-1) / 2
    if any(bowl.l1) or any(bowl.l2):
        cost += np.abs(theta) @ bowl.l1 + theta**2 @ bowl.l2 / 2
    return cost + bowl.floor


def _minimum(bowl: Bowl) -> Floats:
    """Minimizes the cost. It is quadratic for each choice of signs, so all nine are tried."""
    centre, slopes = np.array(bowl.centre), np.array(bowl.slopes)
    candidates = [centre]
    if any(bowl.l1) or any(bowl.l2):
        rows = np.vstack([slopes, np.diag(np.sqrt(bowl.l2))])
        lengths = lengths_of(rows, 0)
        for signs in map(np.array, product([-1, 0, 1], repeat=2)):
            inverse = np.linalg.pinv(rows / lengths * abs(signs)) * (abs(signs) / lengths)[:, None]
            candidates.append(
                inverse @ (np.r_[slopes @ centre, 0, 0] - inverse.T @ (signs * bowl.l1))
            )
    return min(candidates, key=lambda theta: float(_cost(bowl, theta)))
