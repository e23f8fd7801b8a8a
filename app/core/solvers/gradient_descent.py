"""Batch gradient descent, as the textbook has it."""

import numpy as np

from app.core.objective import Objective
from app.core.solvers.step import Step, Steps
from app.core.table import Floats


def gradient_descent(objective: Objective, theta: Floats, learning_rate: float) -> Steps:
    """w ← w − α·∂J/∂w and b ← b − α·∂J/∂b, both at once: θ holds b and w together."""
    while True:
        cost, gradient = objective.evaluate(theta)
        yield Step(theta, cost, objective.gradient_norm(theta, gradient))
        theta = theta - learning_rate * gradient


def largest_stable_rate(hessian: Floats) -> float:
    """2/L, for L the steepest curvature: past it, each step overshoots by more than it corrects."""
    if not np.isfinite(hessian).all():
        return 0.0
    return float(2 / np.linalg.eigvalsh(hessian)[-1])
