"""Tests of a family's assumptions about the noise."""

import numpy as np
from scipy import special
from scipy.linalg import lapack

from app.core.linalg.matrices import lengths_of
from app.core.reports import NoiseTest, finite
from app.core.table import Floats

# The median absolute value of normal noise is this many standard deviations.
NORMAL_MEDIAN = 0.6745
CONSTANT_VARIANCE = "the noise has constant variance"


def jarque_bera(residuals: Floats) -> NoiseTest:
    """Jarque and Bera's test of normality: n/6·(skewness² + (kurtosis − 3)²/4) follows χ²(2)."""
    standardized = (residuals - residuals.mean()) / residuals.std()
    squares = standardized * standardized
    skew, kurtosis = (squares * standardized).mean(), (squares * squares).mean()
    statistic = len(standardized) / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    return _chi_squared("jarque_bera", "the noise is normal", statistic, 2)


def breusch_pagan(residuals: Floats, regressors: Floats, assumption: str) -> NoiseTest:
    """Koenker's form of the test, which is n·R² of the squared residuals on the regressors."""
    return _chi_squared("breusch_pagan", assumption, *_n_r_squared(residuals**2, regressors))


def rank_spread(residuals: Floats, regressors: Floats) -> NoiseTest:
    """The Breusch–Pagan test on the ranks of the absolute residuals, which resist outliers."""
    sizes = np.abs(residuals - np.median(residuals))
    ranks = np.sort(sizes).searchsorted(sizes).astype(float)
    return _chi_squared("rank_spread", "the noise has one spread", *_n_r_squared(ranks, regressors))


def _n_r_squared(values: Floats, regressors: Floats) -> tuple[float, int]:
    """Regresses the values on the regressors, and returns n·R² with its degrees of freedom."""
    centred = regressors - regressors.mean(axis=1, keepdims=True)
    sizes = lengths_of(centred, 1)
    if not sizes.any():
        return 0.0, 0
    unit, values = centred[sizes > 0] / sizes[sizes > 0, None], values - values.mean()
    # A pivoted Cholesky factorization drops collinear regressors, and gives the degrees of freedom.
    factor, order, rank, _ = lapack.dpstrf(unit @ unit.T, tol=1e-12)
    projection = lapack.dtrtrs(factor[:rank, :rank], (unit @ values)[order[:rank] - 1], trans=1)[0]
    return len(values) * (projection @ projection) / (values @ values), rank


def _chi_squared(name: str, assumption: str, statistic: float, degrees: int) -> NoiseTest:
    p_value = finite(float(special.chdtrc(degrees, statistic))) if degrees else None
    return NoiseTest(name=name, assumption=assumption, statistic=finite(statistic), p_value=p_value)
