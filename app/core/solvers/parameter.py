"""A family's own parameter, such as Huber's scale, estimated in turn with the coefficients."""

from dataclasses import replace
from itertools import islice

from app.core.solvers.method import Method
from app.core.solvers.newton import newton
from app.core.solvers.step import Guess, Stall
from app.core.solvers.warm_start import warm_start
from app.core.table import Floats

_MAX_ROUNDS = 1_000


def with_parameter(method: Method, theta: Floats, precision: float) -> Method:
    """The method with the parameter estimated, and with the minimum under it as its guess."""
    guess, value, stalled = method.guess or warm_start(method, theta), None, Stall(20)
    for _ in range(_MAX_ROUNDS):
        guess, settled = _improved(method, theta, guess, precision)
        theta, loss = guess.theta, method.mean_loss
        scores = loss.matrix.scores(loss.to_slots(theta)).kept()
        last, value = value, method.family.estimate(scores, value)
        method = replace(method, family=method.family.with_parameter(value), guess=guess)
        change = abs(value - (last or 0))
        if (settled and change <= precision * value) or stalled(0, change or value):
            break
    return method


def _improved(
    method: Method, theta: Floats, guess: Guess | None, precision: float
) -> tuple[Guess, bool]:
    """Most of the way to a minimum that will move again, and whether that is all of it."""
    # The start has no Hessian if a guess follows it.
    steps = (one for one in newton(method.objective, theta, guess) if one.hessian is not None)
    first = last = next(steps)
    for last in islice(steps, 50):
        if last.is_within(precision**2) or (last.gap or 0) <= (first.gap or 0) / 100:
            break
    assert last.hessian is not None
    return Guess(last.theta, last.hessian), last.is_within(precision**2)
