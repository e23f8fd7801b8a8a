"""Runs a solver: records its steps, decides when to stop, and says how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from app.core.design.finite import out_of_range
from app.core.errors import InvalidError, Note
from app.core.fit.descent import largest_stable_rate
from app.core.fit.parametrization import Parametrization
from app.core.fit.steps import Step, Steps
from app.core.history import History
from app.core.reports import Point
from app.core.request.spec import GradientDescent, Iterative
from app.core.table import Floats

# A cost that has grown to this many times its first value has diverged for good.
_EXPLODED = 1e12


class Minimum(NamedTuple):
    cost: float
    shifted: Floats


@dataclass(frozen=True)
class Descent:
    first: Step
    last: Step
    iterations: int
    met_tolerance: bool
    # A cost is `rising` if it rose in the last ten steps, and has `exploded` if it is not finite or
    # has passed _EXPLODED times its first value. Both are signs of too high a learning rate.
    rising: bool = False
    exploded: bool = False


def descend(
    steps: Steps, solver: Iterative, history: History, describe: Callable[[Step], Point]
) -> Descent:
    """Records steps until the tolerance is met, the cost diverges, or the steps run out."""
    first = last = next(steps)
    if not math.isfinite(first.cost + first.gradient_norm):
        raise out_of_range()
    tolerance, max_iterations = solver.precision, solver.max_iterations
    gradient_limit, ceiling = tolerance * first.gradient_norm, _EXPLODED * max(first.cost, 1e-300)
    rose_at = -math.inf
    if not solver.tolerance:
        steps = _endless(first, steps)
    for iteration, step in enumerate(chain([first], steps)):
        if not math.isfinite(step.cost + step.gradient_norm):
            history.flush()
            return Descent(first, last, iteration - 1, False, exploded=True)
        if step.cost > last.cost * (1 + 1e-9):
            rose_at = iteration
        last = step
        history.add(partial(describe, step))
        met = step.gradient_norm <= gradient_limit
        if step.gap is not None:
            # A solver that starts near the minimum has little gradient to lose.
            met = step.is_within(tolerance**2) and (met or step.is_final or step.is_within(1e-22))
        if (met and solver.tolerance) or iteration == max_iterations or step.cost > ceiling:
            break
        if iteration < 64 or iteration % 64 == 0:
            share_done = math.log(
                max(step.gradient_norm / (first.gradient_norm or 1), tolerance), tolerance
            )
            history.progress(max(iteration / max_iterations, share_done if solver.tolerance else 0))
    history.flush()
    return Descent(first, last, iteration, met, iteration - rose_at < 10, last.cost > ceiling)


def run_to_minimum(steps: Steps, solver: Iterative) -> Step:
    """Runs a self-tuning solver to its end, and records nothing."""
    for step in islice(steps, solver.max_iterations + 1):
        if step.is_within(solver.precision**2):
            break
    return step


def _endless(last: Step, steps: Steps) -> Steps:
    """Repeats the last step for ever, for a run that has asked for every iteration."""
    for last in steps:
        yield last
    while True:
        yield last


def check_divergence(
    form: Parametrization, solver: GradientDescent, descent: Descent, minimum: Callable[[], Minimum]
) -> None:
    if solver.learning_rate is None or (descent.met_tolerance and not descent.exploded):
        return
    stable, family = _stable_rate(form, minimum), form.family
    too_high, first, last = solver.learning_rate > stable, descent.first.cost, descent.last.cost
    if solver.batch_size is not None:
        diverged = last > 2 * first and (too_high or family.quadratic)
    else:
        # Other losses are flatter in places, so they may settle at a rate above the bound.
        diverged = too_high and (family.quadratic or descent.rising or last > first)
    if not diverged and not descent.exploded:
        return
    bound = "the largest stable rate"
    if math.isinf(family.max_curvature):
        bound += " near the minimum (on the way there it may be less)"
    elif not family.quadratic:
        bound = "the largest rate that is sure to be stable"
    batches = " for full batches (small ones need less)" if solver.batch_size else ""
    raw = ', or "standardize": true' if not solver.standardize else ""
    raise InvalidError(
        "diverged",
        f"Gradient descent diverged at the learning rate {solver.learning_rate:g}: "
        f"{bound}{batches} is {stable:.6g}. Use a lower `learning_rate`{raw}, or leave the rate "
        "out to have it tuned.",
        "solver.learning_rate",
    )


def _stable_rate(form: Parametrization, minimum: Callable[[], Minimum]) -> float:
    """The largest stable rate under the loss's greatest curvature, or else that at the minimum."""
    family, rows = form.family, form.ridge_rows
    if math.isfinite(family.max_curvature):
        hessian = family.max_curvature * form.squared_error.hessian
    else:
        linear = form.problem.matrix.linear(minimum().shifted)
        [hessian] = form.matrix.gram(
            lambda block: family.curvature(block.y, block.eta(linear))
        ).dense
    return largest_stable_rate(hessian if rows is None else hessian + rows.T @ rows)


def convergence_warning(
    form: Parametrization, solver: Iterative, descent: Descent, minimum: Callable[[], Minimum]
) -> Note | None:
    """The `not_converged` warning, unless the cost is as good as at its minimum."""
    cost, least = descent.last.cost, minimum().cost
    excess = cost - least
    if descent.last.gap == math.inf and descent.iterations < solver.max_iterations:
        return Note(
            "not_converged",
            f"The solver stopped at a cost of {cost:.9g}, unable to tell how far that is from the "
            "minimum, as some rows lie very far out. Leave them out with `filter`, take logs, or "
            "add a `penalty`.",
        )
    if descent.met_tolerance:
        # On unscaled features the gradient can fall by the tolerance with the minimum still far.
        if excess <= max(solver.tolerance, 1e-6) * _baseline(form, descent):
            return None
    elif excess <= 1e-13 * least + 1e-24 * descent.first.cost:
        return None
    share = f" ({100 * excess / least:.3g}%)" if least > excess else ""
    advice = "Lower `tolerance`" if descent.met_tolerance else "Raise `max_iterations`"
    if isinstance(solver, GradientDescent) and solver.learning_rate is not None:
        stable = _stable_rate(form, minimum)
        bound = f"(stable up to {stable:.6g}), or leave the rate out to have it tuned"
        if solver.learning_rate < stable / 4:
            advice = f"The `learning_rate` is too low. {advice}, raise the rate {bound}"
        else:
            advice += f", change `learning_rate` {bound}"
    return Note(
        "not_converged",
        f"After {descent.iterations:,} iterations the cost is {cost:.9g}, which is "
        f"{excess:.6g}{share} above its minimum of {least:.9g}. {advice}.",
    )


def _baseline(form: Parametrization, descent: Descent) -> float:
    """About the cost of a model that knows only the mean."""
    if not form.family.quadratic:
        return descent.last.cost
    return form.problem.r_factor.baseline_cost(form.problem.intercept) or descent.first.cost
