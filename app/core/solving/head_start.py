"""A guess at a large table's logistic fit, and at the Hessian there, from a sample of its rows."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from app.core.algebra.weighted import weighted_grams
from app.core.losses import Objective
from app.core.solvers.newton import newton
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solving.coordinates import whitened
from app.core.solving.logistic import LogLoss
from app.core.table import Floats

_ROWS_A_FEATURE = 800
_MAX_VALUES = 5_000_000


def head_start(objective: Objective, loss: LogLoss, theta: Floats) -> tuple[Floats, Floats] | None:
    """None when the table is too small for a sample to save anything."""
    problem, width = loss.problem, loss.weights.shape[1]
    wanted = max(20_000, _ROWS_A_FEATURE * width)
    size = min(wanted, problem.summary.rows // 4, _MAX_VALUES // len(problem.rows.columns))
    if size < 5_000:
        return None
    sample = loss.rows.sample(size, problem.population.counts, problem.seed)
    sampled = replace(loss, rows=loss.rows.over(sample))
    if objective.ridge is not None or objective.lasso is not None:
        return _fit(objective, sampled, theta)
    # Without a penalty to pin the coordinates, the sample is fitted in the easiest ones.
    summary = problem.summary
    to_white = summary.r[summary.kept] @ loss.weights / summary.weight**0.5
    guess, hessian = _fit(objective, replace(sampled, weights=whitened(problem).weights), theta)
    change = block_diag(*[to_white] * loss.outputs)
    return solve_triangular(change, guess), change.T @ hessian @ change


def _fit(objective: Objective, sampled: LogLoss, theta: Floats) -> tuple[Floats, Floats]:
    problem, size, width = sampled.problem, sampled.rows.table.rows, sampled.weights.shape[1]
    # A sample can be separable, or lack a level, where the table is not.
    guard = 0.1 / size
    penalty = 0 if objective.ridge is None else objective.ridge
    trial = Objective(sampled, guard * np.eye(len(theta)) + penalty, objective.lasso)
    steps = quasi_newton(trial, theta) if objective.lasso is None else newton(trial, theta)
    for step in islice(steps, 50):
        if step.gap * size < 0.002 * len(theta):
            break
    # Much of the sample's error is in its features' own cross-products, and the table's are known.
    [seen], weight = weighted_grams(
        problem,
        sampled.rows,
        sampled.weights,
        sampled.model(theta),
        lambda block, *_: [np.ones(block.size)],
    )
    r = problem.summary.r @ sampled.weights
    of_sample, of_table = (
        cholesky(gram + 5 * guard * np.eye(width))
        for gram in (seen / weight, r.T @ r / problem.summary.weight)
    )
    change = block_diag(*[solve_triangular(of_sample, of_table)] * sampled.outputs)
    hessian = sampled.hessian(step.theta) + guard * np.eye(len(theta))
    return step.theta, change.T @ hessian @ change + penalty
