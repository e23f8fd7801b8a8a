"""Self-tuning descent for any smooth cost: L-BFGS, which reads curvature off recent gradients."""

from collections import deque

from app.core.objective import Objective
from app.core.solvers.step import Stall, Step, Steps, backtrack
from app.core.table import Floats

_MEMORY = 20


def quasi_newton(objective: Objective, theta: Floats) -> Steps:
    cost, gradient = objective.evaluate(theta)
    # Recent moves, each with the change in the gradient that it made, and their product.
    memory: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    stalled = Stall(50)
    while True:
        direction = -_divided_by_curvature(gradient, memory)
        slope = float(gradient @ direction)
        norm = objective.gradient_norm(theta, gradient)
        yield Step(theta, cost, norm, -slope / 2, gradient)
        if stalled(cost, norm):
            return
        found = backtrack(objective, theta, cost, direction, slope)
        if found is None:
            return
        move, change = found[0] - theta, found[2] - gradient
        if (curvature := float(move @ change)) > 1e-10 * float(change @ change):
            memory.append((move, change, curvature))
        theta, cost, gradient = found


def _divided_by_curvature(gradient: Floats, memory: deque[tuple[Floats, Floats, float]]) -> Floats:
    result, shares = gradient.copy(), []
    for move, change, curvature in reversed(memory):
        shares.append(move.dot(result) / curvature)
        result -= shares[-1] * change
    if memory:
        _, change, curvature = memory[-1]
        result *= curvature / change.dot(change)
    for move, change, curvature in memory:
        result += (shares.pop() - change.dot(result) / curvature) * move
    return result
