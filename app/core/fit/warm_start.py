"""A start for IRLS near the minimum, with a system to reuse, for when XᵀWX is expensive."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeAlias

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from app.core.design.gram import Gram
from app.core.design.model_matrix import ModelMatrix
from app.core.fit.coordinates import whitened
from app.core.fit.descent import lbfgs
from app.core.fit.irls import MinimumProof, irls
from app.core.fit.objective import MeanLoss, Objective
from app.core.fit.parametrization import Parametrization
from app.core.fit.steps import Step, Steps
from app.core.fit.system import Secant, System, penalty_gradient
from app.core.linalg.matrices import repeated
from app.core.table import Floats

# The sample aims for this many rows for each feature, within these limits.
_ROWS_PER_FEATURE = 800
_MAX_VALUES = 5_000_000
_MIN_ROWS = 5_000
# The sample is drawn in runs of this many neighbouring rows, which share a line of the cache.
_RUN = 8
# With this many coefficients, one XᵀWX costs as much as a dozen gradients.
_WIDE = 300

# A warm start may change coordinates, so it takes the loss as a function of the parametrization.
_LossOf: TypeAlias = Callable[[Parametrization], MeanLoss]


@dataclass(frozen=True)
class WarmStart:
    theta: Floats
    system: System
    secants: Sequence[Secant] = ()
    # A start that costs more than expected may be worse than the null model, so both are compared.
    expected_cost: float = math.inf

    @staticmethod
    def at(step: Step) -> "WarmStart":
        assert step.system is not None
        return WarmStart(step.theta, step.system, step.secants)

    def under(self, objective: Objective) -> "WarmStart":
        """The same start for an objective whose ridge has another strength."""
        old, new = self.system.ridge, objective.ridge
        if old is None or new is None:
            return self
        secants = [Secant(m, c + penalty_gradient(new - old, m)) for m, c in self.secants]
        # A far stronger ridge leaves too few digits of the loss's own part of a secant.
        keeps = new.diagonal().sum() > 1e-6 * old.diagonal().sum()
        secants = [one for one in secants if keeps and one.curvature > 0]
        return replace(self, system=System(self.system.gram, new), secants=secants)


def irls_from(
    form: Parametrization,
    start: WarmStart | None,
    theta: Floats,
    has_minimum: MinimumProof | None = None,
    precision: float = 0.0,
) -> Steps:
    """Runs IRLS from the warm `start`, or from θ if there is none or if θ is better."""
    objective = form.objective
    run = partial(irls, objective, has_minimum=has_minimum, precision=precision)
    if start is None:
        return run(theta)
    cost = objective.evaluate(start.theta)[0]
    if cost <= start.expected_cost or cost < objective.evaluate(theta)[0]:
        return run(start.theta, start.system, start.secants)
    return run(theta)


def warm_start(form: Parametrization, theta: Floats) -> WarmStart | None:
    """Fits a sample of a long table, or uses gradients on a wide one. A small table needs none."""
    problem = form.problem
    if problem.absorption:
        return WarmStart(theta, form.objective.system(theta))
    wanted = max(40_000, _ROWS_PER_FEATURE * form.columns)
    size = min(wanted, problem.r_factor.rows // 4, _MAX_VALUES // len(problem.rows.columns))
    if size >= max(_MIN_ROWS, 20 * len(theta)):
        sample = problem.rows.over(problem.rows.sample(size, problem.seed, run=_RUN))
        on_sample = _over_rows(form, problem.matrix_of(problem.matrix.design, sample))
        # The sample's own minimum is off by far more than this share of the cost.
        share = 0.004 * len(theta) / size
        guess, cost = _near_minimum(form, on_sample, theta, _slight_ridge(form, size), share)
        gram = _sampled_gram(form, on_sample(form), guess, size)
        return WarmStart(guess, System(gram, form.objective.ridge), expected_cost=1.1 * cost)
    if len(theta) >= _WIDE and not form.penalty.l1:
        ridge = 0 if form.penalty.l2 else _slight_ridge(form, problem.r_factor.rows)
        guess, _ = _near_minimum(form, lambda other: other.mean_loss, theta, ridge, 2e-10)
        return WarmStart(guess, form.objective.system(guess))
    return None


def _over_rows(form: Parametrization, matrix: ModelMatrix) -> _LossOf:
    return lambda other: MeanLoss(
        form.family, matrix.over(other.coordinates.to_shifted), form.outputs
    )


def _slight_ridge(form: Parametrization, rows: int) -> float:
    """A slight ridge, as a sample can be separated, or lack a level, where the table is not."""
    return 0.1 / rows * form.problem.null.ridge_unit


@dataclass(frozen=True)
class _RidgedLoss:
    """A loss with a ridge that pulls towards the point where the solver started."""

    loss: MeanLoss
    start: Floats
    strength: float

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        (cost, gradient), move = self.loss.evaluate(theta), theta - self.start
        return cost + self.strength * float(move @ move) / 2, gradient + self.strength * move

    def gram(self, theta: Floats) -> Gram:
        return Gram([self.loss.gram(theta).dense[0] + self.strength * np.eye(len(theta))])


def _near_minimum(
    form: Parametrization, loss_of: _LossOf, theta: Floats, ridge: float, share: float
) -> tuple[Floats, float]:
    """A point whose ridged cost is about this `share` above its minimum, and that cost."""
    stepping, start = form, theta
    if not form.penalty.shrinks:
        # No penalty is tied to the coordinates, so the steps are taken in whitened ones.
        stepping = replace(form, coordinates=whitened(form.problem))
        start = stepping.coordinates.locate(form.shifted(theta))
    objective = replace(stepping.objective, loss=_RidgedLoss(loss_of(stepping), start, ridge))
    for step in islice((irls if form.penalty.l1 else lbfgs)(objective, start), 50):
        if step.is_within(share):
            break
    if stepping is form:
        return step.theta, step.cost
    return form.coordinates.locate(stepping.shifted(step.theta)), step.cost


def _sampled_gram(form: Parametrization, sampled: MeanLoss, theta: Floats, rows: int) -> Gram:
    """The sample's XᵀWX, corrected by the table's own XᵀX, which the R factor holds.

    With A and B the Cholesky factors of the sample's and the table's XᵀX, it is CᵀGC for C = A⁻¹B.
    """
    [sample_gram] = sampled.matrix.gram(lambda block: [np.ones(len(block.y))]).dense
    table_gram = form.squared_error.hessian
    unit = np.eye(len(table_gram)) if form.penalty.shrinks else table_gram
    of_sample, of_table = (cholesky(gram + 0.5 / rows * unit) for gram in (sample_gram, table_gram))
    change = repeated(solve_triangular(of_sample, of_table), form.outputs)
    ridged = sampled.gram(theta).dense[0] + repeated(_slight_ridge(form, rows) * unit, form.outputs)
    return Gram([np.asarray(change.T @ ridged @ change)])
