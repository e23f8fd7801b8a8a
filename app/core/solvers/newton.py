"""Newton's method: step to the minimum of the cost's quadratic model, halving a step that fails."""

import math
from collections.abc import Callable

import numpy as np

from app.core.linalg.matrices import solve_damped
from app.core.linalg.subsystems import Subsystems
from app.core.objective import Objective
from app.core.solvers.coordinate_descent import improve, predicted_fall
from app.core.solvers.step import Guess, Stall, Step, Steps, backtrack
from app.core.table import Floats

# From θ, Newton's step and the Hessian: whether there is surely a minimum.
Proof = Callable[[Floats, Floats, Floats], bool]


def newton(
    objective: Objective,
    theta: Floats,
    guess: Guess | None = None,
    has_minimum: Proof | None = None,
    close: float = 0.0,
) -> Steps:
    """It starts from the `guess`, unless `theta` is better. One is given where Hessians are dear,
    so each is then kept, and corrected by the change in the gradient, for as long as it does well.

    The gap stays infinite until `has_minimum` is sure.
    That takes a true Hessian, which is got at the latest when the gap is `close` times the cost.
    """
    hessian, is_true, last_gap, stalled = None, False, math.inf, Stall(40)
    sure = has_minimum is None
    cost, gradient = objective.evaluate(theta if guess is None else guess.theta)
    if guess is not None and (guess.theta is theta or cost <= guess.expected):
        theta, hessian = guess.theta, guess.hessian
    elif guess is not None:
        first = objective.evaluate(theta)
        if cost < first[0]:
            yield Step(theta, first[0], objective.gradient_norm(theta, first[1]), math.inf)
            theta, hessian = guess.theta, guess.hessian
        else:
            cost, gradient = first
    # Both shares are below the 1/e by which the gap falls a step when the classes are separated.
    doing_well = 0.02 if len(theta) < 100 else 0.25
    while True:
        near = max(close * cost, objective.rounding)
        if hessian is not None:
            step, gap = _step(hessian, gradient, theta, objective)
        # A kept Hessian that no longer factors gives no step, which must not pass for the end.
        if hessian is None or not 0 < gap <= doing_well * last_gap or (not sure and gap <= near):
            hessian = objective.hessian(theta)
            step, gap = _step(hessian, gradient, theta, objective)
            sure = sure or (has_minimum is not None and has_minimum(theta, step, hessian))
            is_true = gap <= near
        norm, last_gap = objective.gradient_norm(theta, gradient), gap
        reckoned = math.inf if not sure else gap if gap > objective.rounding else 0.0
        yield Step(theta, cost, norm, reckoned, gradient, hessian, is_true)
        moved = None if stalled(cost, gap) else backtrack(objective, theta, cost, step, -gap)
        if moved is None:
            return
        if not (is_true and guess):
            hessian = _corrected(hessian, moved[0] - theta, moved[2] - gradient) if guess else None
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
    end, systems = theta, Subsystems()
    for _ in range(100):
        slopes = gradient + hessian @ (end - theta)
        start, end = end, improve(hessian, slopes, end, objective, systems)
        if np.array_equal(np.sign(start), np.sign(end)):
            break
    return end - theta, predicted_fall(hessian, gradient, theta, end, l1)
