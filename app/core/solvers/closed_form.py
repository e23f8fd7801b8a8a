"""Least squares and ridge, solved directly."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from app.core.design.r_factor import RFactor
from app.core.linalg.matrices import Matrix, dense, triangle_of
from app.core.objective import SquaredError
from app.core.table import Floats


def least_squares(summary: RFactor) -> Floats:
    """w = (HᵀH)⁻¹Hᵀy, which is R⁻¹z."""
    return summary.inverse @ summary.z


def ridge(loss: SquaredError, rows: Matrix) -> Floats:
    """The minimum of loss + ‖`rows`·θ‖²/2, which is least squares with those rows added."""
    size = rows.shape[1]
    r = triangle_of(np.column_stack([loss.a, loss.b]), np.pad(dense(rows), ((0, 1), (0, 1))))
    return np.asarray(solve_triangular(r[:size, :size], r[:size, size]))


def ridge_path(loss: SquaredError, intercept: bool, strengths: Sequence[float]) -> Floats:
    """θ for each strength, from one SVD. The features must be centred, and the intercept first."""
    start = int(intercept)
    left, singular, right = np.linalg.svd(loss.a[start:, start:], full_matrices=False)
    shrunk = singular / (singular**2 + np.array(strengths)[:, None]) * (loss.b[start:] @ left)
    means = np.tile(loss.b[:start] / loss.a[0, :start], (len(strengths), 1))
    return np.hstack([means, shrunk @ right])
