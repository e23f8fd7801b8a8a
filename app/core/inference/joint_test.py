"""Wald's test that several coefficients are all zero, under whichever covariance the run has."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from app.core.inference.few_clusters import MAX_SIZE
from app.core.linalg.matrices import length, lengths_of
from app.core.table import Floats

# A coefficient is a combination of the others if they leave it less than this share of its error.
_COLLINEAR = 1e-12


class JointTest(NamedTuple):
    # The statistic is F. With infinite degrees of freedom, it is χ² over the number of
    # coefficients.
    statistic: float
    p_value: float


def joint_test(
    values: Floats, root: Floats, degrees: float, clusters: int | None
) -> JointTest | None:
    """Tests estimates θ whose covariance is V = root·rootᵀ, by F = θᵀV⁻¹θ / q for q of them.

    It gives None if V is singular, as it is when there are no more `clusters` than estimates.
    """
    sizes = lengths_of(root, 1)
    if not (sizes.all() and 0 < len(values) <= root.shape[1]):
        return None
    r = np.asarray(np.linalg.qr(root.T / sizes, mode="r"))
    if np.abs(r.diagonal()).min() < _COLLINEAR:
        return None
    whitened = solve_triangular(r, values / sizes, trans="T", check_finite=False)
    return f_test(np.float64(length(whitened)) ** 2, len(values), degrees, clusters)


def smooth_p_value(
    coefficients: Floats, root: Floats, edf: float, clusters: int | None
) -> float | None:
    """The p-value of an effect with smooths, from a `root` of its posterior covariance.

    Under a fixed penalty, the mean of the Wald statistic would be the effective degrees of freedom.
    The rows chose the penalty too, which is counted as one more degree.
    """
    if not edf:
        return None
    sizes = lengths_of(root, 1)
    known = sizes > 0
    whitened = np.linalg.lstsq(root[known] / sizes[known, None], coefficients[known] / sizes[known])
    test = f_test(float(whitened[0] @ whitened[0]), edf + 1, math.inf, clusters)
    return test.p_value if test else None


def f_test(
    squares: float, count: float, degrees: float, clusters: int | None = None
) -> JointTest | None:
    """Tests `count` estimates whose squared Mahalanobis distance from zero is `squares`.

    A covariance from G clusters is about a Wishart matrix with η ≤ G − 1 degrees of freedom. Then
    F·(η − q + 1)/η follows F(q, η − q + 1), as Hotelling's T² does. That gives the p-value wherever
    the usual test would reject too often.
    """
    if not math.isfinite(statistic := squares / count):
        return None
    if math.isinf(degrees):
        p_value, critical = special.chdtrc(count, squares), special.chdtri(count, 0.05) / count
    else:
        p_value = special.fdtrc(count, degrees, statistic)
        critical = special.fdtri(count, degrees, 0.95)
    if clusters and count > 1:
        wishart_df = min(degrees, clusters - 1)
        if (denominator_df := wishart_df - count + 1) <= 0:
            return None
        if special.fdtrc(count, denominator_df, critical * denominator_df / wishart_df) > MAX_SIZE:
            p_value = special.fdtrc(count, denominator_df, statistic * denominator_df / wishart_df)
    return JointTest(float(statistic), float(p_value))
