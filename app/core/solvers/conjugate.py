"""Self-tuning descent for squared error: conjugate directions with an exact line search."""

import numpy as np

from app.core.linalg.matrices import dense
from app.core.objective import SquaredError
from app.core.solvers.method import Method
from app.core.solvers.step import Stall, Step, Steps
from app.core.table import Floats


def conjugate_descent(method: Method, theta: Floats) -> Steps:
    """Each step follows the gradient, less its parts along the earlier directions.

    No step then undoes another, and p of them reach the minimum. In theory only the last direction
    need be removed; with rounding, removing them all is what keeps that promise on polynomials.
    """
    loss = method.squared_error
    if (rows := method.ridge_rows) is not None:
        rows = dense(rows)
        loss = SquaredError(np.vstack([loss.a, rows]), np.pad(loss.b, (0, len(rows))), loss.floor)
    # A lower bound on the curvature, if one is known.
    convexity = min(method.regularizer.l2, 1)
    directions, images = np.empty((len(theta), len(theta))), np.empty((len(theta), len(loss.b)))
    count, stalled = 0, Stall(2 * len(theta) + 2)
    while True:
        cost, gradient = loss.evaluate(theta)
        errors, norm = loss.a @ theta - loss.b, float(np.linalg.norm(gradient))
        gap = float(errors @ errors) / 2
        if convexity:
            gap = min(gap, norm**2 / convexity / 2)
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
