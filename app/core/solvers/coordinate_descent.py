"""Quadratic costs with an L1 penalty: coordinate descent, made exact on those not zero."""

import numpy as np

from app.core.linalg.subsystems import Subsystems
from app.core.objective import Objective
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats


def coordinate_descent(objective: Objective, theta: Floats, systems: Subsystems) -> Steps:
    """The fits along a path of strengths share their `systems`."""
    assert objective.lasso is not None
    hessian, stalled = objective.hessian(theta), Stall(30)
    while True:
        cost, gradient = objective.evaluate(theta)
        norm = objective.gradient_norm(theta, gradient)
        if norm**2 <= 1e-26 * cost:  # No slope is left but rounding.
            yield Step(theta, cost, norm, 0.0)
            return
        better = improve(hessian, gradient, theta, objective, systems)
        gap = predicted_fall(hessian, gradient, theta, better, objective.lasso)
        yield Step(theta, cost, norm, gap)
        if stalled(cost, gap):
            return
        theta = better


def predicted_fall(
    hessian: Floats, gradient: Floats, start: Floats, end: Floats, l1: Floats
) -> float:
    return _fall(start, gradient, end, gradient + _curved(hessian, end - start), l1)


def _fall(start: Floats, before: Floats, end: Floats, after: Floats, l1: Floats) -> float:
    """From the gradients `before` and `after` the move."""
    corners = l1 * (np.abs(end) - np.abs(start))
    return -float(((end - start) * (before + after) / 2 + corners).sum())


def _curved(hessian: Floats, move: Floats) -> Floats:
    # Of many coefficients, most stay at zero.
    few = len(move) > 300 and len(moved := np.flatnonzero(move)) < len(move) / 4
    return move[moved] @ hessian[moved] if few else hessian @ move


def improve(
    hessian: Floats, gradient: Floats, theta: Floats, objective: Objective, systems: Subsystems
) -> Floats:
    """One sweep over coefficients that should leave zero, then the best point with those signs."""
    theta, gradient, l1 = theta.copy(), gradient.copy(), objective.lasso
    assert l1 is not None
    excess = np.where(theta == 0, np.abs(gradient) - l1, 0)
    room = _room(int(np.count_nonzero(theta)), objective.rank)
    for j in np.argsort(-excess)[: min(np.count_nonzero(excess > 0), room)].tolist():
        # The soft threshold: the exact minimum along this one coordinate.
        if (pull := abs(gradient[j]) - l1[j]) > 0 and hessian[j, j] > 0:
            theta[j] = -np.copysign(pull, gradient[j]) / hessian[j, j]
            gradient += hessian[j] * theta[j]
    return _with_signs(hessian, gradient, theta, l1, systems)


def _room(held: int, rank: float) -> int:
    """How many coefficients may enter at once. Each that does so in vain costs a solve to drop."""
    # Near the rank most would. Only a ridge holds more than that, and then ever more easily.
    likely = rank - held if held <= rank else (held - rank) / 4
    doubling = max(held, 100)
    return int(max(min(likely, doubling), 3))


def _with_signs(
    hessian: Floats, gradient: Floats, theta: Floats, l1: Floats, systems: Subsystems
) -> Floats:
    """The least cost when each coefficient keeps its sign or goes to zero."""
    while True:
        signs, free = np.sign(theta), (theta != 0) | (l1 == 0)
        target = theta - systems.solve(hessian, free, gradient + l1 * signs)
        crossed = (target * signs < 0) & (l1 > 0)
        if not np.count_nonzero(crossed):
            return target
        # Zero all that changed sign if that does better; else go only as far as the first.
        shares = theta[crossed] / (theta - target)[crossed]
        cautious = theta + shares.min() * (target - theta)
        change, undone = _curved(hessian, target - theta), target[crossed] @ hessian[crossed]
        cautious[np.flatnonzero(crossed)[shares == shares.min()]] = target[crossed] = 0
        ends = (target, gradient + change - undone), (cautious, gradient + shares.min() * change)
        theta, gradient = max(ends, key=lambda end: _fall(theta, gradient, end[0], end[1], l1))
