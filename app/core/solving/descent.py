"""Runs a solver: records its steps, decides when to stop, and says how it went."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from app.core.errors import InvalidError, Note
from app.core.reports import Point
from app.core.solvers.gradient_descent import largest_stable_rate
from app.core.solvers.step import Step, Steps
from app.core.solving.formulation import Formulation
from app.core.solving.history import History
from app.core.spec import Auto, GradientDescent, Iterative

# A cost this many times its first has shown its shape, and will not come back.
_EXPLODED = 1e12


@dataclass(frozen=True)
class Descent:
    first: Step
    last: Step
    iterations: int
    met_tolerance: bool
    # Whether the cost rose in the last few steps, and whether it ran away.
    rising: bool = False
    exploded: bool = False


def descend(
    steps: Steps, solver: Iterative, history: History, describe: Callable[[Step], Point]
) -> Descent:
    first = last = next(steps)
    if not math.isfinite(first.cost + first.gradient_norm):
        raise out_of_range()
    tolerance, most = solver.precision, solver.max_iterations
    flat, ceiling = tolerance * first.gradient_norm, _EXPLODED * max(first.cost, 1e-300)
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
        met = step.gradient_norm <= flat and step.gap <= tolerance**2 * step.cost
        if (met and solver.tolerance) or iteration == most or step.cost > ceiling:
            break
        if iteration < 64 or iteration % 64 == 0:
            fallen = math.log(
                max(step.gradient_norm / (first.gradient_norm or 1), tolerance), tolerance
            )
            history.progress(max(iteration / most, fallen if solver.tolerance else 0))
    history.flush()
    return Descent(first, last, iteration, met, iteration - rose_at < 10, last.cost > ceiling)


def settle(steps: Steps, solver: Iterative) -> Step:
    """Where a self-tuning solver ends, with no record kept."""
    for step in islice(steps, solver.max_iterations + 1):
        if step.gap <= solver.precision**2 * step.cost:
            break
    return step


def _endless(last: Step, steps: Steps) -> Steps:
    """A solver that can get no further stays where it is."""
    for last in steps:
        yield last
    while True:
        yield last


def out_of_range() -> InvalidError:
    return InvalidError(
        "non_finite_feature",
        "The target, a feature or `initial` is so large or so small that the cost cannot be held "
        "in a floating-point number. Change the units.",
    )


def check_divergence(formulation: Formulation, solver: GradientDescent, descent: Descent) -> None:
    if solver.learning_rate is None or (descent.met_tolerance and not descent.exploded):
        return
    stable = _stable_rate(formulation)
    too_high = solver.learning_rate > stable
    classifies = formulation.problem.goal.classes is not None
    if solver.batch_size is not None:
        diverged = descent.last.cost > 2 * descent.first.cost and (too_high or not classifies)
    else:
        # Log loss flattens away from zero, so it may settle at a rate above the bound.
        diverged = too_high and (
            not classifies or descent.rising or descent.last.cost > descent.first.cost
        )
    if not diverged and not descent.exploded:
        return
    bound = (
        "the largest rate that is sure to be stable" if classifies else "the largest stable rate"
    )
    batches = " for full batches (small ones need less)" if solver.batch_size else ""
    raw = ', or "standardize": true' if not solver.standardize else ""
    raise InvalidError(
        "diverged",
        f"Gradient descent diverged at the learning rate {solver.learning_rate:g}: "
        f"{bound}{batches} is {stable:.6g}. Use a lower `learning_rate`{raw}, or leave the rate "
        "out to have it tuned.",
        "solver.learning_rate",
    )


def _stable_rate(formulation: Formulation) -> float:
    """Log loss curves most where every score is zero; squared error curves alike everywhere."""
    hessian = formulation.objective.hessian(formulation.start(Auto()))
    classes = len(formulation.problem.goal.labels)
    return largest_stable_rate(hessian) / max(classes / 2, 1)


def shortfall(
    formulation: Formulation, solver: Iterative, descent: Descent, minimum: float
) -> Note | None:
    """The `not_converged` warning, unless the cost is as good as at its minimum."""
    excess = descent.last.cost - minimum
    if math.isinf(descent.last.gap) and descent.iterations < solver.max_iterations:
        return Note(
            "not_converged",
            f"The solver stopped at a cost of {descent.last.cost:.9g}, unable to tell how far that "
            "is from the minimum, as some rows lie very far out. Leave them out with `filter`, "
            "take logs, or add a `penalty`.",
        )
    if descent.met_tolerance:
        # On unscaled features the gradient can fall by the tolerance with the minimum still far.
        if excess <= max(solver.tolerance, 1e-6) * _baseline(formulation, descent):
            return None
    elif excess <= 1e-13 * minimum + 1e-24 * descent.first.cost:
        return None
    share = f" ({100 * excess / minimum:.3g}%)" if minimum > excess else ""
    advice = "Lower `tolerance`" if descent.met_tolerance else "Raise `max_iterations`"
    if isinstance(solver, GradientDescent) and solver.learning_rate is not None:
        advice += (
            f", change `learning_rate` (stable up to {_stable_rate(formulation):.6g}), or leave "
            "the rate out to have it tuned"
        )
    return Note(
        "not_converged",
        f"After {descent.iterations:,} iterations the cost is {descent.last.cost:.9g}, which is "
        f"{excess:.6g}{share} above its minimum of {minimum:.9g}. {advice}.",
    )


def _baseline(formulation: Formulation, descent: Descent) -> float:
    """About the cost of a model that knows only the mean."""
    problem = formulation.problem
    if problem.goal.classes is not None:
        return descent.last.cost
    return problem.summary.baseline_cost(problem.intercept) or descent.first.cost
