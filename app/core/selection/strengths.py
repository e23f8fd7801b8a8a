"""Derives penalty strengths from the data: the grid for "auto", and a network's own ridge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.core.fit.parametrization import parametrize
from app.core.fit.penalty import Penalty, TermPenalty, spline_priors
from app.core.fit.problem import Problem
from app.core.linalg.matrices import length
from app.core.request.monotone import constraints_of
from app.core.request.spec import Auto, Learned, RunSpec


def penalties_for(
    spec: RunSpec, strengths: Sequence[float | None], problem: Problem
) -> list[Penalty]:
    """Returns the penalty for each strength, with the run's spline priors and constraints."""
    priors = () if problem.absorption or problem.smooths else spline_priors(problem)
    monotone = constraints_of(spec, problem.basis.terms)
    return [replace(_penalty(spec, one, problem, priors), monotone=monotone) for one in strengths]


def _penalty(
    spec: RunSpec, strength: float | None, problem: Problem, priors: tuple[TermPenalty, ...]
) -> Penalty:
    if spec.penalty is not None:
        l1_share, l2_share = _shares(spec)
        l1, l2 = (strength or 0) * l1_share, (strength or 0) * l2_share
        # Under a weaker ridge, rounding would decide how collinear features share their effect.
        least = 1e-22 * problem.null.ridge_unit if l2 and not problem.reduced.kept.all() else 0
        return Penalty(l1, max(l2, least), priors)
    if not isinstance(spec.featurizer, Learned):
        return Penalty(splines=priors)
    # A network's units are nearly collinear, and can separate any classes.
    if not problem.family.quadratic:
        return Penalty(l2=problem.null.ridge_unit / problem.r_factor.rows)
    return Penalty(l2=_marginal_likelihood_ridge(problem))


def automatic_strengths(spec: RunSpec, problem: Problem) -> list[float]:
    """Returns a log-spaced grid, from a strength that removes nearly all effects to a tiny one."""
    (l1_share, l2_share), unit = _shares(spec), problem.null.ridge_unit
    strongest, weakest = 1e3 * unit, 1e-6 * unit
    if l1_share:
        form = parametrize(problem, Auto(), Penalty(l1=1))
        gradient = form.objective.evaluate(form.null() * problem.intercept)[1]
        # With centred features, an L1 penalty as strong as the steepest slope zeroes them all.
        slopes = np.abs(gradient.reshape(form.outputs, -1)[:, problem.intercept : form.columns])
        steepest = float(slopes.max(initial=0)) or 1.0
        # The L1 strength is in the target's units and the L2 strength is not, so the grid reaches
        # down until both are weak.
        strongest = 1.01 * steepest / l1_share
        weakest = min(1e-4 * steepest, 1e-4 * unit if l2_share else np.inf)
    if not problem.family.quadratic:
        strengths = np.geomspace(strongest, weakest, 20)
    else:
        # Powers of an input far from zero are nearly collinear, and may need far weaker penalties.
        strengths = np.append(
            np.geomspace(strongest, weakest, 95), weakest / 100.0 ** np.arange(1, 6)
        )
    return [*dict.fromkeys(float(f"{strength:.3g}") for strength in strengths)]


def _shares(spec: RunSpec) -> tuple[float, float]:
    l1_ratio = spec.penalty.l1_ratio if spec.penalty else 0.0
    return l1_ratio, 1 - l1_ratio


def _marginal_likelihood_ridge(problem: Problem) -> float:
    """Returns the ridge strength λ that maximizes the marginal likelihood (empirical Bayes).

    Let s be the features' singular values, b the target along their left singular vectors, and e
    the least-squares residual. With the noise variance profiled out, λ minimizes

        n·log(Σ b²/(1 + s²/λ) + ‖e‖²) + Σ log(1 + s²/λ).
    """
    loss, start = parametrize(problem, Auto(), Penalty(l2=1)).squared_error, int(problem.intercept)
    r_factor, strengths = problem.r_factor, np.geomspace(1e2, 1e-10, 49)[:, None]
    unit = r_factor.spread(problem.intercept) / r_factor.weight**0.5 or 1.0
    left, singular, _ = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    projections = loss.b[start:] @ left
    residual_norm = length(
        np.append(
            loss.b[start:] - left @ projections, r_factor.residual_norm / r_factor.weight**0.5
        )
    )
    inflation = 1 + singular**2 / strengths
    misfit = ((projections / unit) ** 2 / inflation).sum(axis=1) + (residual_norm / unit) ** 2
    criterion = (r_factor.rows - start) * np.log(misfit) + np.log(inflation).sum(axis=1)
    return float(strengths[np.nan_to_num(criterion).argmin(), 0])
