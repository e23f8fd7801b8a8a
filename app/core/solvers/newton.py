"""Newton's method: step to the minimum of the cost's quadratic model, halving a step that fails."""

import math
from collections.abc import Callable

import numpy as np

from app.core.algebra.matrices import solve_damped
from app.core.losses import Objective
from app.core.solvers.coordinate_descent import improve, predicted_fall
from app.core.solvers.step import Stall, Step, Steps, backtrack
from app.core.table import Floats

# From θ, Newton's step and the Hessian: whether there is surely a minimum.
Proof = Callable[[Floats, Floats, Floats], bool]


def newton(
    objective: Objective,
    theta: Floats,
    head_start: tuple[Floats, Floats] | None = None,
    has_minimum: Proof | None = None,
    close: float = 0.0,
) -> Steps:
    """`head_start` is a guess at the minimum with the Hessian there.

    It is given where Hessians are dear, so each one is then kept, and corrected by the change in
    the gradient, for as long as it does well. The gap stays infinite until `has_minimum` is sure.
    That takes a true Hessian, which is got at the latest when the gap is `close` times the cost.
    """
    cost, gradient = objective.evaluate(theta)
    hessian, final, last_gap, stalled = None, None, math.inf, Stall(40)
    sure = has_minimum is None
    if head_start is not None and (found := objective.evaluate(head_start[0]))[0] < cost:
        yield Step(theta, cost, objective.steepness(theta, gradient), math.inf)
        (theta, hessian), (cost, gradient) = head_start, found
    # Both shares are below the 1/e by which the gap falls a step when the classes are separated.
    doing_well = 0.02 if len(theta) < 100 else 0.25
    while True:
        if hessian is not None:
            step, gap = _step(hessian, gradient, theta, objective)
        if hessian is None or gap > doing_well * last_gap or (not sure and gap <= close * cost):
            hessian = objective.hessian(theta)
            step, gap = _step(hessian, gradient, theta, objective)
            sure = sure or (has_minimum is not None and has_minimum(theta, step, hessian))
            final = hessian if gap <= close * cost else None
        steepness, last_gap = objective.steepness(theta, gradient), gap
        yield Step(theta, cost, steepness, gap if sure else math.inf, gradient, final)
        moved = None if stalled(cost, gap) else backtrack(objective, theta, cost, step, -gap)
        if moved is None:
            return
        hessian = _corrected(hessian, moved[0] - theta, moved[2] - gradient) if head_start else None
        theta, cost, gradient = moved


def _corrected(hessian: Floats, move: Floats, change: Floats) -> Floats | None:
    """The BFGS update: the least change that makes the Hessian foresee the last step."""
    foreseen = hessian @ move
    if min(move @ change, move @ foreseen) <= 0:
        return None
    both = np.array([change, foreseen])
    return np.asarray(hessian + (both.T / (both @ move) * [1, -1]) @ both)


def _step(
    hessian: Floats, gradient: Floats, theta: Floats, objective: Objective
) -> tuple[Floats, float]:
    """The move to the quadratic model's minimum, and how far the model falls."""
    if (l1 := objective.lasso) is None:
        step = -solve_damped(hessian, gradient)
        return step, -float(gradient @ step) / 2
    end = theta
    for _ in range(100):
        slopes = gradient + hessian @ (end - theta)
        start, end = end, improve(hessian, slopes, end, l1, objective.rank)
        if np.array_equal(np.sign(start), np.sign(end)):
            break
    return end - theta, predicted_fall(hessian, gradient, theta, end, l1)
