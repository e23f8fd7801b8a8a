"""Minimizes a quadratic cost with an L1 penalty, by an active-set method.

A sweep of coordinate descent (Friedman, Hastie and Tibshirani, 2010) decides which coefficients
leave zero. With their signs fixed, the cost is a quadratic, whose minimum one solve gives exactly.
"""

import numpy as np

from app.core.fit.objective import Objective
from app.core.fit.steps import Stall, Step, Steps
from app.core.linalg.subsystems import Subsystems
from app.core.table import Floats


def lasso(objective: Objective, theta: Floats, systems: Subsystems) -> Steps:
    """Solves least squares with an L1 penalty. The fits along a path share their `systems`."""
    assert objective.lasso is not None
    hessian, stalled = objective.system(theta).matrix, Stall(30)
    while True:
        cost, gradient = objective.evaluate(theta)
        norm = objective.gradient_norm(theta, gradient)
        if norm**2 <= 1e-26 * cost:  # The remaining slope is rounding.
            yield Step(theta, cost, norm, 0.0)
            return
        better = _improve(hessian, gradient, theta, objective, systems)
        gap = _predicted_fall(hessian, gradient, theta, better, objective.lasso)
        yield Step(theta, cost, norm, gap)
        if stalled(cost, gap):
            return
        theta = better


def proximal_newton_step(
    objective: Objective, theta: Floats, gradient: Floats, hessian: Floats
) -> tuple[Floats, float]:
    """IRLS's step under an L1 penalty, and how far the cost's quadratic model falls along it.

    The step δ minimizes ∇ᵀδ + δᵀ·hessian·δ/2 + Σ λⱼ·|θⱼ + δⱼ|.
    """
    assert objective.lasso is not None
    end, systems = theta, Subsystems()
    for _ in range(100):
        slopes = gradient + hessian @ (end - theta)
        start, end = end, _improve(hessian, slopes, end, objective, systems)
        if np.array_equal(np.sign(start), np.sign(end)):
            break
    return end - theta, _predicted_fall(hessian, gradient, theta, end, objective.lasso)


def _predicted_fall(
    hessian: Floats, gradient: Floats, start: Floats, end: Floats, l1: Floats
) -> float:
    return _fall(start, gradient, end, gradient + _times(hessian, end - start), l1)


def _fall(start: Floats, before: Floats, end: Floats, after: Floats, l1: Floats) -> float:
    """How far the cost falls over a move, from the gradients `before` and `after` it.

    The smooth part is quadratic, so the trapezoid rule gives its change exactly.
    """
    l1_change = l1 * (np.abs(end) - np.abs(start))
    return -float(((end - start) * (before + after) / 2 + l1_change).sum())


def _times(hessian: Floats, move: Floats) -> Floats:
    """hessian·move, which skips the move's zeros if they are most of it."""
    few = len(move) > 300 and len(moved := np.flatnonzero(move)) < len(move) / 4
    return move[moved] @ hessian[moved] if few else hessian @ move


def _improve(
    hessian: Floats, gradient: Floats, theta: Floats, objective: Objective, systems: Subsystems
) -> Floats:
    """Sweeps over the coefficients that should leave zero, and then solves with those signs."""
    theta, gradient, l1 = theta.copy(), gradient.copy(), objective.lasso
    assert l1 is not None
    signs = np.broadcast_to(objective.signs, len(theta))
    # A zero coefficient violates the optimality (KKT) conditions if |∂loss/∂θⱼ| exceeds λⱼ.
    violations = np.where((theta == 0) & (signs * gradient <= 0), np.abs(gradient) - l1, 0)
    max_entering = _max_entering(int(np.count_nonzero(theta)), objective.rank)
    count = min(np.count_nonzero(violations > 0), max_entering)
    for j in np.argsort(-violations)[:count].tolist():
        # Soft thresholding gives the exact minimum along this one coordinate.
        excess_slope = abs(gradient[j]) - l1[j]
        if excess_slope > 0 and hessian[j, j] > 0 and signs[j] * gradient[j] <= 0:
            theta[j] = -np.copysign(excess_slope, gradient[j]) / hessian[j, j]
            gradient += hessian[j] * theta[j]
    return _with_signs(hessian, gradient, theta, l1, systems)


def _max_entering(active: int, rank: float) -> int:
    """How many coefficients may leave zero at once. Each that has to return costs a solve."""
    # A lasso keeps at most `rank` coefficients, so near that most would return. An elastic net can
    # keep more, and does so more easily the further it is past the rank.
    likely = rank - active if active <= rank else (active - rank) / 4
    doubling = max(active, 100)
    return int(max(min(likely, doubling), 3))


def _with_signs(
    hessian: Floats, gradient: Floats, theta: Floats, l1: Floats, systems: Subsystems
) -> Floats:
    """The point of least cost at which each coefficient keeps its sign or is zero."""
    while True:
        signs, free = np.sign(theta), (theta != 0) | (l1 == 0)
        target = theta - systems.solve(hessian, free, gradient + l1 * signs)
        crossed = (target * signs < 0) & (l1 > 0)
        if not np.count_nonzero(crossed):
            return target
        # Two points are compared: the target with every crossed coefficient set to zero, and the
        # point on the way there at which the first one reaches zero.
        shares = theta[crossed] / (theta - target)[crossed]
        first_zero = theta + shares.min() * (target - theta)
        change, undone = _times(hessian, target - theta), target[crossed] @ hessian[crossed]
        first_zero[np.flatnonzero(crossed)[shares == shares.min()]] = target[crossed] = 0
        ends = (target, gradient + change - undone), (first_zero, gradient + shares.min() * change)
        theta, gradient = max(ends, key=lambda end: _fall(theta, gradient, end[0], end[1], l1))
