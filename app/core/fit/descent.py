"""Descent on all the rows at once: the textbook's rule, and two ways that tune their own steps."""

from collections import deque
from functools import partial

import numpy as np

from app.core.fit.objective import Objective, SquaredError
from app.core.fit.steps import Stall, Step, Steps, line_search
from app.core.fit.system import Secant, solve_with_secants
from app.core.linalg.matrices import Matrix, dense
from app.core.table import Floats


def gradient_descent(objective: Objective, theta: Floats, learning_rate: float) -> Steps:
    """w ← w − α·∂J/∂w and b ← b − α·∂J/∂b, both at once: θ holds b and w together."""
    while True:
        cost, gradient = objective.evaluate(theta)
        yield Step(theta, cost, objective.gradient_norm(theta, gradient))
        theta = theta - learning_rate * gradient


def largest_stable_rate(hessian: Floats) -> float:
    """2/L, for L the Hessian's largest eigenvalue. At a higher rate, the steps grow for ever."""
    if not np.isfinite(hessian).all():
        return 0.0
    return float(2 / np.linalg.eigvalsh(hessian)[-1])


def lbfgs(objective: Objective, theta: Floats) -> Steps:
    """L-BFGS (Nocedal, 1980), which learns a smooth cost's curvature from its last 20 gradients."""
    cost, gradient = objective.evaluate(theta)
    secants: deque[Secant] = deque(maxlen=20)
    scale, stalled = 1.0, Stall(50)
    while True:
        direction = -solve_with_secants(partial(np.multiply, scale), secants, gradient)
        slope = float(gradient @ direction)
        norm = objective.gradient_norm(theta, gradient)
        yield Step(theta, cost, norm, -slope / 2)
        moved = (
            None if stalled(cost, norm) else line_search(objective, theta, cost, direction, slope)
        )
        if moved is None:
            return
        secant = Secant(moved.theta - theta, moved.gradient - gradient)
        if secant.curvature > 1e-10 * (squares := float(secant.change @ secant.change)):
            secants.append(secant)
            scale = secant.curvature / squares
        theta, cost, gradient = moved


def conjugate_descent(
    loss: SquaredError, ridge_rows: Matrix | None, least_curvature: float, theta: Floats
) -> Steps:
    """Conjugate gradients (Hestenes and Stiefel, 1952) for least squares and ridge.

    Each step follows the gradient less its parts along the earlier directions, with an exact line
    search. No step then undoes another, and p steps reach the minimum. In exact arithmetic only the
    last direction need be removed. Under rounding, polynomials need all of them removed.
    """
    if ridge_rows is not None:
        rows = dense(ridge_rows)
        loss = SquaredError(np.vstack([loss.a, rows]), np.pad(loss.b, (0, len(rows))), loss.floor)
    directions, images = np.empty((len(theta), len(theta))), np.empty((len(theta), len(loss.b)))
    count, stalled = 0, Stall(2 * len(theta) + 2)
    while True:
        cost, gradient = loss.evaluate(theta)
        errors, norm = loss.a @ theta - loss.b, float(np.linalg.norm(gradient))
        gap = float(errors @ errors) / 2
        if least_curvature:
            gap = min(gap, norm**2 / least_curvature / 2)
        yield Step(theta, cost, norm, gap)
        if not norm or stalled(cost, gap):
            return
        direction = -gradient / norm
        for _ in range(2):
            direction = direction - images[:count] @ (loss.a @ direction) @ directions[:count]
        if count == len(theta) or np.linalg.norm(direction) < 1e-13:
            count, direction = 0, -gradient / norm
        image = loss.a @ direction
        size = np.linalg.norm(image)
        directions[count], images[count] = direction / size, image / size
        theta = theta - (images[count] @ errors) * directions[count]
        count += 1
