"""Least squares and ridge in closed form. Their W is constant, so one step of IRLS is exact."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from app.core.design.exact_residuals import normal_residual
from app.core.fit.objective import SquaredError
from app.core.fit.problem import Problem
from app.core.linalg.compensated import two_sum
from app.core.linalg.matrices import Matrix, dense, length, lengths_of, stacked_r_factor
from app.core.table import Floats

_EPSILON = float(np.finfo(float).eps)
_MAX_REFINEMENTS = 4


def least_squares(problem: Problem) -> tuple[Floats, Floats]:
    """w = (HᵀH)⁻¹Hᵀy, as the shifted and as the named coefficients.

    Iterative refinement (Björck, 1967) corrects w until no digit is uncertain: each correction
    solves the same equations for the residual Hᵀ(y − H·w), which is summed almost exactly.
    """
    r_factor, basis = problem.reduced, problem.basis
    shifted, remainders = r_factor.solution, np.zeros(basis.width)
    if not np.isfinite(shifted).all():
        return shifted, shifted
    if problem.absorption:
        # The iterative demeaning, and not this solve, limits the digits.
        return shifted, basis.named(shifted, remainders)
    inverse, unit_errors, sizes = r_factor.inverse, problem.unit_errors, lengths_of(r_factor.r, 0)
    # A solve is off by about this share of the terms that it adds up.
    accuracy = 2 * _EPSILON * (sizes * lengths_of(inverse, 1)).max()
    scale = length(np.append((sizes * shifted)[problem.intercept :], r_factor.residual_norm))
    error = accuracy * scale
    # On a large table, a pass is spent only if a coefficient may be off by more than both 1e-10 of
    # its own size and 1e-9 of its standard error.
    slack = 0 if r_factor.small else 10 * unit_errors * r_factor.residual_norm / r_factor.rows**0.5
    tolerance = 1e-15 if r_factor.small else 1e-10
    unit = float(np.ldexp(1.0, np.frexp(r_factor.spread(centred=False))[1]))
    for _ in range(_MAX_REFINEMENTS):
        wanted = tolerance * np.maximum(np.abs(basis.to_named @ shifted), slack)
        if error <= 1e-22 * scale or (error * unit_errors <= wanted).all():
            break
        parts = shifted, remainders
        residual = normal_residual(problem.design, problem.response, problem.rows, parts, unit)
        rotated = residual @ inverse * unit
        correction = inverse @ rotated
        shifted, remainders = two_sum(shifted, remainders + correction)
        # After re-orthogonalization, terms cancel by at most a thousandfold in any direction.
        error = accuracy * min(length(sizes * correction), 1e3 * length(rotated))
    return shifted, basis.named(shifted, remainders)


def ridge_factor(loss: SquaredError, rows: Matrix) -> Floats:
    """The R factor of [a b] with a penalty's `rows` added, whose target is 0."""
    return stacked_r_factor(
        np.column_stack([loss.a, loss.b]), np.pad(dense(rows), ((0, 1), (0, 1)))
    )


def ridge(r: Floats) -> Floats:
    """The minimum of loss + ‖rows·θ‖²/2, which is least squares on their `ridge_factor`."""
    return np.asarray(solve_triangular(r[:-1, :-1], r[:-1, -1]))


def ridge_path(loss: SquaredError, intercept: bool, strengths: Sequence[float]) -> Floats:
    """θ for each strength λ, from one SVD a = UΣVᵀ: θ = V·Σ/(Σ² + λ)·Uᵀb.

    The features must be centred, and the intercept must come first.
    """
    start = int(intercept)
    left, singular, right = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    shrunk = singular / (singular**2 + np.array(strengths)[:, None]) * (loss.b[start:] @ left)
    means = np.tile(loss.b[:start] / loss.a[0, :start], (len(strengths), 1))
    return np.hstack([means, shrunk @ right])
