"""Quadratic costs with an L1 penalty: coordinate descent, made exact on those not zero."""

import numpy as np

from app.core.linalg.matrices import corner_of, solve_damped
from app.core.objective import Objective
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats


def coordinate_descent(objective: Objective, theta: Floats) -> Steps:
    assert objective.lasso is not None
    hessian, stalled = objective.hessian(theta), Stall(30)
    while True:
        cost, gradient = objective.evaluate(theta)
        norm = objective.gradient_norm(theta, gradient)
        if norm**2 <= 1e-26 * cost:  # No slope is left but rounding.
            yield Step(theta, cost, norm, 0.0)
            return
        better = improve(hessian, gradient, theta, objective.lasso, objective.rank)
        gap = predicted_fall(hessian, gradient, theta, better, objective.lasso)
        yield Step(theta, cost, norm, gap)
        if stalled(cost, gap):
            return
        theta = better


def predicted_fall(
    hessian: Floats, gradient: Floats, start: Floats, end: Floats, l1: Floats
) -> float:
    move = end - start
    corners = l1 * (np.abs(end) - np.abs(start))
    # Of many coefficients, most stay at zero.
    few = len(move) > 300 and len(moved := np.flatnonzero(move)) < len(move) / 4
    curved = move[moved] @ hessian[moved] if few else hessian @ move
    return -float((move * (gradient + curved / 2) + corners).sum())


def improve(hessian: Floats, gradient: Floats, theta: Floats, l1: Floats, rank: float) -> Floats:
    """One sweep over coefficients that should leave zero, then the best point with those signs."""
    theta, gradient = theta.copy(), gradient.copy()
    excess = np.where(theta == 0, np.abs(gradient) - l1, 0)
    room = _room(int(np.count_nonzero(theta)), rank)
    for j in np.argsort(-excess)[: min(np.count_nonzero(excess > 0), room)].tolist():
        # The soft threshold: the exact minimum along this one coordinate.
        if (pull := abs(gradient[j]) - l1[j]) > 0 and hessian[j, j] > 0:
            theta[j] = -np.copysign(pull, gradient[j]) / hessian[j, j]
            gradient += hessian[j] * theta[j]
    free = (theta != 0) | (l1 == 0)
    theta[free] = _with_signs(corner_of(hessian, free), gradient[free], theta[free], l1[free])
    return theta


def _room(held: int, rank: float) -> int:
    """How many coefficients may enter at once. Each that does so in vain costs a solve to drop."""
    # Near the rank most would. Only a ridge holds more than that, and then ever more easily.
    likely = rank - held if held <= rank else (held - rank) / 4
    doubling = max(held, 100)
    return int(max(min(likely, doubling), 3))


def _with_signs(hessian: Floats, gradient: Floats, theta: Floats, l1: Floats) -> Floats:
    """The least cost when each coefficient keeps its sign or goes to zero."""
    free = np.ones(len(theta), np.bool_)
    while True:
        signs, target = np.sign(theta), theta.copy()
        target[free] -= solve_damped(corner_of(hessian, free), (gradient + l1 * signs)[free])
        crossed = (target * signs < 0) & (l1 > 0)
        if not np.count_nonzero(crossed):
            return target
        # Zero all that changed sign if that does better; else go only as far as the first.
        shares = theta[crossed] / (theta - target)[crossed]
        cautious = theta + shares.min() * (target - theta)
        cautious[np.flatnonzero(crossed)[shares == shares.min()]] = target[crossed] = 0
        best = max(
            target, cautious, key=lambda end: predicted_fall(hessian, gradient, theta, end, l1)
        )
        gradient = gradient + hessian @ (best - theta)
        theta, free = best, (best != 0) | (l1 == 0)
