"""A guess at a logistic fit, and at the Hessian there, for when Newton's own steps are dear."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from app.core.algebra.matrices import compact, repeated
from app.core.algebra.weighted import weighted_grams
from app.core.losses import Objective
from app.core.solvers.newton import newton
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solving.coordinates import whitened
from app.core.solving.logistic import LogLoss
from app.core.table import Floats

_ROWS_A_FEATURE = 800
_MAX_VALUES = 5_000_000
_FEWEST_ROWS = 5_000
# With this many coefficients, a Hessian costs as much as a dozen gradients.
_WIDE = 300


def head_start(objective: Objective, loss: LogLoss, theta: Floats) -> tuple[Floats, Floats] | None:
    """From a sample of a long table, or from gradients on a wide one. None for a small one."""
    problem, width = loss.problem, loss.weights.shape[1]
    wanted = max(20_000, _ROWS_A_FEATURE * width)
    size = min(wanted, problem.summary.rows // 4, _MAX_VALUES // len(problem.rows.columns))
    if size >= max(_FEWEST_ROWS, 20 * len(theta)):
        sample = loss.rows.sample(size, problem.population.counts, problem.seed)
        sampled = replace(loss, rows=loss.rows.over(sample))
        # The sample's own minimum is off by far more than this.
        guess = _guess(objective, sampled, theta, _guard(size), 0.002 * len(theta) / size)
        return guess, _sampled_hessian(objective, sampled, guess, size)
    if len(theta) >= _WIDE and objective.lasso is None:
        guard = _guard(problem.summary.rows) if objective.ridge is None else 0
        guess = _guess(objective, loss, theta, guard, 1e-10)
        return guess, objective.hessian(guess)
    return None


def _guard(rows: int) -> float:
    """A slight ridge, as a sample can be separable, or lack a level, where the table is not."""
    return 0.1 / rows


def _guess(objective: Objective, loss: LogLoss, theta: Floats, guard: float, gap: float) -> Floats:
    """A point whose cost is about `gap` above its minimum."""
    problem, ridge, lasso = loss.problem, objective.ridge, objective.lasso
    # Without a penalty to pin the coordinates, the steps are taken in the easiest ones.
    easy = loss if objective.penalized else replace(loss, weights=whitened(problem).weights)
    if guard:
        ridge = compact(guard * np.eye(len(theta))) + (0 if ridge is None else ridge)
    trial = Objective(easy, ridge, lasso, objective.rank)
    for step in islice((quasi_newton if lasso is None else newton)(trial, theta), 50):
        if step.gap < gap:
            break
    return step.theta if objective.penalized else loss.theta(easy.model(step.theta))


def _sampled_hessian(objective: Objective, sampled: LogLoss, theta: Floats, rows: int) -> Floats:
    """Much of a sample's error is in its features' cross-products, and the table's are known."""
    problem, outputs = sampled.problem, sampled.outputs
    [seen], weight = weighted_grams(
        problem, sampled.rows, sampled.straight, lambda block, _: [np.ones(block.size)]
    )
    r = problem.summary.rows_in(sampled.weights)
    known = r.T @ r / problem.summary.weight
    guard = _guard(rows) * (np.eye(len(known)) if objective.penalized else known)
    of_sample, of_table = (cholesky(gram + 5 * guard) for gram in (seen / weight, known))
    change = repeated(solve_triangular(of_sample, of_table), outputs)
    hessian = change.T @ (sampled.hessian(theta) + repeated(guard, outputs)) @ change
    return np.asarray(hessian if objective.ridge is None else hessian + objective.ridge)
