"""Least squares and ridge, solved directly."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from app.core.algebra.exact import normal_residual, two_sum
from app.core.algebra.matrices import length, lengths_of, with_diagonal
from app.core.algebra.problem import Problem
from app.core.algebra.summary import Summary
from app.core.losses import SquaredError
from app.core.table import Floats

_EPSILON = float(np.finfo(float).eps)
_MAX_REFINEMENTS = 4


def least_squares(summary: Summary) -> Floats:
    """w = (HᵀH)⁻¹Hᵀy, which is R⁻¹z."""
    return summary.inverse @ summary.z


def refined_least_squares(problem: Problem) -> tuple[Floats, Floats]:
    """The weights and the named coefficients, corrected by passes until no digit is in doubt.

    A correction solves the same equations for the residuals, which are summed almost exactly.
    """
    summary, inverse, unit_errors = problem.summary, problem.summary.inverse, problem.unit_errors
    weights, remainders = least_squares(summary), np.zeros(len(inverse))
    if not np.isfinite(weights).all():
        return weights, weights
    sizes = lengths_of(summary.r, 0)
    # A solve is off by about this share of the terms that it adds up.
    accuracy = 2 * _EPSILON * (sizes * lengths_of(inverse, 1)).max()
    start = int(problem.intercept)
    scale = length(np.append((sizes * weights)[start:], summary.rest))
    doubt = accuracy * scale
    # On a large table a pass is spent only if a coefficient is in doubt past both 1e-10 of its
    # own size and 1e-9 of its standard error.
    slack = 0 if summary.small else 10 * unit_errors * summary.rest / summary.rows**0.5
    tolerance = 1e-15 if summary.small else 1e-10
    unit = float(np.ldexp(1.0, np.frexp(summary.spread(centred=False))[1]))
    for _ in range(_MAX_REFINEMENTS):
        wanted = tolerance * np.maximum(np.abs(problem.basis.to_named @ weights), slack)
        if doubt <= 1e-22 * scale or (doubt * unit_errors <= wanted).all():
            break
        rotated = normal_residual(problem, weights, remainders, unit) @ inverse * unit
        correction = inverse @ rotated
        weights, remainders = two_sum(weights, remainders + correction)
        # Straightening left no direction in which terms cancel by more than a thousandfold.
        doubt = accuracy * min(length(sizes * correction), 1e3 * length(rotated))
    return weights, problem.basis.coefficients(weights, remainders)


def ridge(loss: SquaredError, pulls: Floats) -> Floats:
    """The minimum of loss + Σ `pulls`·θ²/2: least squares with one more row for each weight."""
    size = len(pulls)
    r = with_diagonal(np.column_stack([loss.a, loss.b]), np.append(pulls**0.5, 0))
    return np.asarray(solve_triangular(r[:size, :size], r[:size, size]))


def ridge_path(loss: SquaredError, intercept: bool, strengths: Sequence[float]) -> Floats:
    """θ for each strength, from one SVD. The features must be centred, and the intercept first."""
    start = int(intercept)
    left, singular, right = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    shrunk = singular / (singular**2 + np.array(strengths)[:, None]) * (loss.b[start:] @ left)
    means = np.tile(loss.b[:start] / loss.a[0, :start], (len(strengths), 1))
    return np.hstack([means, shrunk @ right])
