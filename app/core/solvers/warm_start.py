"""A guess at the minimum, and at the Hessian there, for when Newton's own steps are dear."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from app.core.linalg.matrices import repeated
from app.core.objective import MeanLoss
from app.core.problem.coordinates import whitened
from app.core.solvers.method import Method
from app.core.solvers.newton import newton
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solvers.step import Guess
from app.core.table import Floats

_ROWS_A_FEATURE = 800
_MAX_VALUES = 5_000_000
_FEWEST_ROWS = 5_000
# Memory is read this many values at a time, so neighbouring rows come free.
_RUN = 8
# With this many coefficients, a Hessian costs as much as a dozen gradients.
_WIDE = 300


def warm_start(method: Method, theta: Floats) -> Guess | None:
    """From a sample of a long table, or from gradients on a wide one. None for a small one."""
    problem, loss = method.problem, method.mean_loss
    wanted = max(40_000, _ROWS_A_FEATURE * loss.coordinates.shape[1])
    size = min(wanted, problem.summary.rows // 4, _MAX_VALUES // len(problem.rows.columns))
    if size >= max(_FEWEST_ROWS, 20 * len(theta)):
        sample = problem.rows.over(problem.rows.sample(size, problem.seed, run=_RUN))
        sampled = replace(loss, matrix=problem.matrix_of(loss.matrix.design, sample))
        guard = _guard(method, size)
        # The sample's own minimum is off by far more than this.
        guess, cost = _near_minimum(method, sampled, theta, guard, 0.004 * len(theta) / size)
        return Guess(guess, _sampled_hessian(method, sampled, guess, size), 1.1 * cost)
    if len(theta) >= _WIDE and not method.regularizer.l1:
        guard = 0 if method.regularizer.l2 else _guard(method, problem.summary.rows)
        guess, _ = _near_minimum(method, loss, theta, guard, 2e-10)
        return Guess(guess, method.objective.hessian(guess))
    return None


def _guard(method: Method, rows: int) -> float:
    """A slight ridge, as a sample can be separable, or lack a level, where the table is not."""
    return 0.1 / rows * method.problem.null.ridge_unit


@dataclass(frozen=True)
class _Guarded:
    """A loss with a ridge that pulls towards where the solver started."""

    loss: MeanLoss
    start: Floats
    strength: float

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        (cost, gradient), move = self.loss.evaluate(theta), theta - self.start
        return cost + self.strength * float(move @ move) / 2, gradient + self.strength * move

    def hessian(self, theta: Floats) -> Floats:
        return self.loss.hessian(theta) + self.strength * np.eye(len(theta))


def _near_minimum(
    method: Method, loss: MeanLoss, theta: Floats, guard: float, share: float
) -> tuple[Floats, float]:
    """A point, and its cost, which is about this `share` above the minimum."""
    easy, start = method, theta
    if not method.regularizer.shrinks:
        # With no penalty to pin the coordinates, the steps are taken in the easiest ones.
        easy = replace(method, coordinates=whitened(method.problem))
        start = easy.coordinates.locate(method.shifted(theta))
    guarded = _Guarded(replace(easy.mean_loss, matrix=loss.matrix), start, guard)
    solver = newton if method.regularizer.l1 else quasi_newton
    for step in islice(solver(replace(easy.objective, loss=guarded), start), 50):
        if step.is_within(share):
            break
    found = step.theta if easy is method else method.coordinates.locate(easy.shifted(step.theta))
    return found, step.cost


def _sampled_hessian(method: Method, sampled: MeanLoss, theta: Floats, rows: int) -> Floats:
    """Much of a sample's error is in its features' cross-products, and the table's are known."""
    [seen] = sampled.matrix.cross_products(sampled.coordinates, lambda one: [np.ones(len(one.y))])
    known = method.squared_error.hessian(theta)
    unit = np.eye(len(known)) if method.regularizer.shrinks else known
    of_sample, of_table = (cholesky(gram + 0.5 / rows * unit) for gram in (seen, known))
    change = repeated(solve_triangular(of_sample, of_table), method.outputs)
    guarded = sampled.hessian(theta) + repeated(_guard(method, rows) * unit, method.outputs)
    hessian, ridge = change.T @ guarded @ change, method.objective.ridge
    return np.asarray(hessian if ridge is None else hessian + ridge)
