"""What every solver yields, and the line search that the solvers share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from app.core.fit.objective import Objective
from app.core.fit.system import Secant, System
from app.core.table import Floats


class Step(NamedTuple):
    theta: Floats
    cost: float
    gradient_norm: float
    # The gap estimates how far the cost is above its minimum. Not every solver has one.
    gap: float | None = None
    # IRLS also gives the move that it would try next, and the system and secants behind that move.
    direction: Floats | None = None
    system: System | None = None
    secants: Sequence[Secant] = ()
    # A final system was computed so near the minimum that it can also give the standard errors.
    has_final_system: bool = False

    def is_within(self, share: float) -> bool:
        """Whether the cost is estimated to be at most this share above its minimum."""
        return self.gap is not None and self.gap <= share * self.cost

    @property
    def is_final(self) -> bool:
        """Whether the next move, which takes no pass over the rows, leaves only rounding."""
        return self.has_final_system and self.is_within(1e-15)


# A solver yields its start and then each update, and stops when it can get no further.
Steps: TypeAlias = Iterator[Step]


class Iterate(NamedTuple):
    theta: Floats
    cost: float
    gradient: Floats


def line_search(
    objective: Objective, theta: Floats, cost: float, direction: Floats, slope: float
) -> Iterate | None:
    """Backtracking: halves a step t until J(θ + t·direction) ≤ J(θ) + 10⁻⁴·t·slope (Armijo's rule).

    It gives the new θ with its cost and gradient, or None if no step lowers the cost.
    """
    # No cost falls below zero, so a step that promises far more than that is cut short at once.
    longest = min(1.0, 100 * cost / -slope) if slope < 0 < cost else 1.0
    for halvings in range(50):
        step_size = longest * 0.5**halvings
        trial = theta + step_size * direction
        trial_cost, gradient = objective.evaluate(trial)
        # Near the minimum the cost moves by less than its rounding, but the gradient still falls.
        if trial_cost <= cost + 1e-4 * step_size * slope + 1e-15 * cost:
            return Iterate(trial, trial_cost, gradient)
        # Large counts or targets round worse. The slope then tells whether the step overshot.
        is_within_rounding = (
            max(-slope, trial_cost - cost) <= 1e-10 * cost and objective.lasso is None
        )
        if is_within_rounding and gradient @ direction <= -slope / 2:
            return Iterate(trial, trial_cost, gradient)
    return None


class Stall:
    """Tells when neither the cost nor the distance from the minimum has fallen for some steps."""

    def __init__(self, patience: int) -> None:
        self._patience = self._left = patience
        self._cost = self._distance = float("inf")

    def __call__(self, cost: float, distance: float) -> bool:
        self._left -= 1
        if cost < self._cost * (1 - 1e-14) or distance < 0.999 * self._distance:
            self._cost, self._distance = min(cost, self._cost), min(distance, self._distance)
            self._left = self._patience
        return self._left <= 0 or distance <= 0
