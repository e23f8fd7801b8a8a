"""What every solver yields, and the line search that several share."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from app.core.objective import Objective
from app.core.table import Floats


class Step(NamedTuple):
    theta: Floats
    cost: float
    gradient_norm: float
    # How far the cost is above its minimum, from a solver that can reckon that.
    gap: float | None = None
    # Newton's method gives these too: for a last step and, once near the end, for standard errors.
    gradient: Floats | None = None
    hessian: Floats | None = None
    true_hessian: bool = False

    def is_within(self, share: float) -> bool:
        """Whether the cost is reckoned to be no more than this share above its minimum."""
        return self.gap is not None and self.gap <= share * self.cost

    @property
    def is_final(self) -> bool:
        """Whether one more of Newton's steps, which takes no pass, leaves only rounding."""
        return self.true_hessian and self.is_within(1e-15)


class Guess(NamedTuple):
    """At the minimum, and at the Hessian there."""

    theta: Floats
    hessian: Floats
    # If the cost there is no more than this, no other start need be tried.
    expected: float = -math.inf


# The start, and then the point after each update. A solver that can get no further stops.
Steps: TypeAlias = Iterator[Step]


def backtrack(
    objective: Objective, theta: Floats, cost: float, direction: Floats, slope: float
) -> tuple[Floats, float, Floats] | None:
    """Halves a step until the cost falls by a fair part of what `slope` promises."""
    # No cost falls below zero, so a step that promises far more than that is cut short at once.
    longest = min(1.0, 100 * cost / -slope) if slope < 0 < cost else 1.0
    for halvings in range(50):
        share = longest * 0.5**halvings
        trial = theta + share * direction
        trial_cost, gradient = objective.evaluate(trial)
        # Near the minimum the cost moves by less than its rounding, but the gradient still falls.
        if trial_cost <= cost + 1e-4 * share * slope + 1e-15 * cost:
            return trial, trial_cost, gradient
        # Large counts or targets round worse. The slope then tells whether the step overshot.
        blurred = max(-slope, trial_cost - cost) <= 1e-10 * cost and objective.lasso is None
        if blurred and gradient @ direction <= -slope / 2:
            return trial, trial_cost, gradient
    return None


class Stall:
    """Tells when neither the cost nor a measure of the distance left has fallen lately."""

    def __init__(self, patience: int) -> None:
        self._patience = self._left = patience
        self._cost = self._distance = float("inf")

    def __call__(self, cost: float, distance: float) -> bool:
        self._left -= 1
        if cost < self._cost * (1 - 1e-14) or distance < 0.999 * self._distance:
            self._cost, self._distance = min(cost, self._cost), min(distance, self._distance)
            self._left = self._patience
        return self._left <= 0 or distance <= 0
