"""Quadratic costs with an L1 penalty: coordinate descent, made exact on the nonzero weights."""

import numpy as np

from app.core.algebra.matrices import solve_damped
from app.core.losses import Objective
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats


def coordinate_descent(objective: Objective, theta: Floats) -> Steps:
    assert objective.lasso is not None
    hessian, stalled = objective.hessian(theta), Stall(30)
    while True:
        cost, gradient = objective.evaluate(theta)
        steepness = objective.steepness(theta, gradient)
        better = improve(hessian, gradient, theta, objective.lasso)
        gap = predicted_fall(hessian, gradient, theta, better, objective.lasso)
        yield Step(theta, cost, steepness, gap)
        if stalled(cost, gap):
            return
        theta = better


def predicted_fall(
    hessian: Floats, gradient: Floats, start: Floats, end: Floats, l1: Floats
) -> float:
    move = end - start
    corners = l1 * (np.abs(end) - np.abs(start))
    return -float((move * (gradient + hessian @ move / 2) + corners).sum())


def improve(hessian: Floats, gradient: Floats, theta: Floats, l1: Floats) -> Floats:
    """One sweep over the weights that should leave zero, then the best point with those signs."""
    theta, gradient = theta.copy(), gradient.copy()
    excess = np.where(theta == 0, np.abs(gradient) - l1, 0)
    for j in np.argsort(-excess)[: np.count_nonzero(excess > 0)].tolist():
        # The soft threshold: the exact minimum along this one coordinate.
        if (pull := abs(gradient[j]) - l1[j]) > 0 and hessian[j, j] > 0:
            theta[j] = -np.copysign(pull, gradient[j]) / hessian[j, j]
            gradient += hessian[j] * theta[j]
    while True:
        free = np.flatnonzero((theta != 0) | (l1 == 0))
        signs, target = np.sign(theta), theta.copy()
        target[free] -= solve_damped(hessian[free][:, free], (gradient + l1 * signs)[free])
        crossed = np.flatnonzero((target * signs < 0) & (l1 > 0))
        if not len(crossed):
            return target
        # Zero all that changed sign if that does better; else go only as far as the first.
        shares = theta[crossed] / (theta - target)[crossed]
        cautious = theta + shares.min() * (target - theta)
        cautious[crossed[shares == shares.min()]] = target[crossed] = 0
        best = max(
            target, cautious, key=lambda end: predicted_fall(hessian, gradient, theta, end, l1)
        )
        gradient += hessian @ (best - theta)
        theta = best
