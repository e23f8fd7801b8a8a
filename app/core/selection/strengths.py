"""Penalty strengths that come from the data: the range for "auto", and a network's own ridge."""

from collections.abc import Sequence

import numpy as np

from app.core.linalg.matrices import length
from app.core.penalties import Regularizer, TermPenalty, spline_priors
from app.core.problem.problem import Problem
from app.core.request.spec import Auto, Learned, RunSpec
from app.core.solvers.choice import choose


def regularizers_for(
    spec: RunSpec, strengths: Sequence[float | None], problem: Problem
) -> list[Regularizer]:
    priors = () if spec.absorb else spline_priors(problem)
    return [_regularizer(spec, strength, problem, priors) for strength in strengths]


def _regularizer(
    spec: RunSpec, strength: float | None, problem: Problem, priors: tuple[TermPenalty, ...]
) -> Regularizer:
    if spec.penalty is not None:
        l1_share, l2_share = _shares(spec)
        l1, l2 = (strength or 0) * l1_share, (strength or 0) * l2_share
        # Any less would leave it to rounding how collinear features share their effect.
        least = 1e-22 * problem.null.ridge_unit if l2 and not problem.summary.kept.all() else 0
        return Regularizer(l1, max(l2, least), priors)
    if not isinstance(spec.featurizer, Learned):
        return Regularizer(terms=priors)
    # A network's units are nearly collinear, and can separate any classes.
    if not problem.family.quadratic:
        return Regularizer(l2=problem.null.ridge_unit / problem.summary.rows)
    return Regularizer(l2=_likeliest_ridge(problem))


def automatic_strengths(spec: RunSpec, problem: Problem) -> list[float]:
    """Evenly on a log scale, from one that leaves next to nothing to one that barely acts."""
    (l1_share, l2_share), unit = _shares(spec), problem.null.ridge_unit
    strongest, weakest = 1e3 * unit, 1e-6 * unit
    if l1_share:
        method = choose(problem, Auto(), Regularizer(l1=1))
        gradient = method.objective.evaluate(method.null() * problem.intercept)[1]
        # With centred features, an L1 penalty as strong as the steepest slope zeroes them all.
        slopes = np.abs(gradient.reshape(method.outputs, -1)[:, problem.intercept :])
        steepest = float(slopes.max(initial=0)) or 1.0
        # That is in the target's units, but the L2 part has none.
        strongest = 1.01 * steepest / l1_share
        weakest = min(1e-4 * steepest, 1e-4 * unit if l2_share else np.inf)
    if not problem.family.quadratic:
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
    """The strength under which the targets are likeliest, if coefficients and noise are normal."""
    loss, start = choose(problem, Auto(), Regularizer(l2=1)).squared_error, int(problem.intercept)
    summary, strengths = problem.summary, np.geomspace(1e2, 1e-10, 49)[:, None]
    unit = summary.spread(problem.intercept) / summary.weight**0.5 or 1.0
    left, singular, _ = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    along = loss.b[start:] @ left
    rest = length(np.append(loss.b[start:] - left @ along, summary.rest / summary.weight**0.5))
    inflation = 1 + singular**2 / strengths
    misfit = ((along / unit) ** 2 / inflation).sum(axis=1) + (rest / unit) ** 2
    surprise = (summary.rows - start) * np.log(misfit) + np.log(inflation).sum(axis=1)
    return float(strengths[np.nan_to_num(surprise).argmin(), 0])
