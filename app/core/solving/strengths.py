"""Penalty strengths that come from the data: the range for "auto", and a network's own ridge."""

import numpy as np

from app.core.algebra.matrices import length
from app.core.algebra.problem import Problem
from app.core.losses import SquaredError
from app.core.solving.formulation import Shrinkage, formulate
from app.core.spec import Auto, Learned, RunSpec


def shrinkage_for(spec: RunSpec, strength: float | None, problem: Problem) -> Shrinkage:
    if spec.penalty is not None:
        return Shrinkage(*((strength or 0) * share for share in _shares(spec)))
    if not isinstance(spec.featurizer, Learned):
        return Shrinkage()
    # A network's units are nearly collinear, and can separate any classes.
    if problem.goal.classes is not None:
        return Shrinkage(l2=1 / problem.summary.rows)
    return Shrinkage(l2=_likeliest_ridge(problem))


def automatic_strengths(spec: RunSpec, problem: Problem) -> list[float]:
    """Evenly on a log scale, from one that leaves next to nothing to one that barely acts."""
    l1_share, l2_share = _shares(spec)
    strongest, weakest = 1e3, 1e-6
    if l1_share:
        formulation = formulate(problem, Auto(), Shrinkage(l1=1))
        gradient = formulation.loss.evaluate(formulation.start(Auto()))[1]
        # With centred features, an L1 penalty as strong as the steepest slope zeroes every weight.
        slopes = np.abs(gradient.reshape(formulation.outputs, -1)[:, problem.intercept :])
        steepest = float(slopes.max(initial=0)) or 1.0
        # That is in the target's units, but the L2 part has none.
        strongest = 1.01 * steepest / l1_share
        weakest = min(1e-4 * steepest, 1e-4 if l2_share else np.inf)
    if problem.goal.classes is not None:
        strengths = np.geomspace(strongest, weakest, 20)
    else:
        # Powers of an input far from zero are so alike that they may want far less still.
        strengths = np.append(
            np.geomspace(strongest, weakest, 95), weakest / 100.0 ** np.arange(1, 6)
        )
    return [*dict.fromkeys(float(f"{strength:.3g}") for strength in strengths)]


def _shares(spec: RunSpec) -> tuple[float, float]:
    l1_ratio = spec.penalty.l1_ratio if spec.penalty else 0.0
    return l1_ratio, 1 - l1_ratio


def _likeliest_ridge(problem: Problem) -> float:
    """The strength under which the targets are likeliest, if weights and noise are both normal."""
    loss, start = formulate(problem, Auto(), Shrinkage(l2=1)).loss, int(problem.intercept)
    assert isinstance(loss, SquaredError)
    summary, strengths = problem.summary, np.geomspace(1e2, 1e-10, 49)[:, None]
    unit = summary.spread(problem.intercept) / summary.weight**0.5 or 1.0
    left, singular, _ = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    along = loss.b[start:] @ left
    rest = length(np.append(loss.b[start:] - left @ along, summary.rest / summary.weight**0.5))
    inflation = 1 + singular**2 / strengths
    misfit = ((along / unit) ** 2 / inflation).sum(axis=1) + (rest / unit) ** 2
    surprise = (summary.rows - start) * np.log(misfit) + np.log(inflation).sum(axis=1)
    return float(strengths[np.nan_to_num(surprise).argmin(), 0])
