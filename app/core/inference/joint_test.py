"""Wald's test that some coefficients are all zero, under whichever covariance the run has."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from app.core.inference.covariance import Covariance
from app.core.linalg.matrices import length, lengths_of
from app.core.table import Floats, Mask

# A coefficient is tied to the others if they leave it less than this share of its error.
_TIED = 1e-12


class JointTest(NamedTuple):
    # F, which is χ² over the number of coefficients where the degrees of freedom are infinite.
    statistic: float
    p_value: float


def joint_test(covariance: Covariance, shifted: Floats, tested: Mask) -> JointTest | None:
    """Of the `tested` features, which must be in use, in every output.

    None if the covariance cannot tell them apart, as with no more clusters than coefficients.
    """
    values = shifted[:, tested].ravel()
    root = covariance.root[:, tested].reshape(len(values), covariance.root.shape[2])
    sizes = lengths_of(root, 1)
    known = np.isfinite(covariance.errors[:, tested]).all() and sizes.all() and covariance.scale
    if not (known and 0 < len(values) <= root.shape[1]):
        return None
    r = np.asarray(np.linalg.qr(root.T / sizes, mode="r"))
    if np.abs(r.diagonal()).min() < _TIED:
        return None
    whitened = solve_triangular(r, values / covariance.scale / sizes, trans="T", check_finite=False)
    return f_test(length(whitened), len(values), covariance.degrees_of_freedom)


def shrunk_test(coefficients: Floats, root: Floats, freedom: float) -> float | None:
    """The p-value of an effect with smooths, from a `root` of its posterior covariance.

    Under a fixed penalty, the squared distance would average the effective degrees of freedom. The
    rows chose the penalty too, which is counted as one more.
    """
    if not freedom:
        return None
    sizes = lengths_of(root, 1)
    known = sizes > 0
    whitened = np.linalg.lstsq(root[known] / sizes[known, None], coefficients[known] / sizes[known])
    return float(special.chdtrc(freedom + 1, whitened[0] @ whitened[0]))


def f_test(distance: float, count: int, degrees: float) -> JointTest | None:
    """`distance` is how far so many coefficients lie from zero, in standard errors."""
    squares = np.float64(distance) ** 2
    if math.isinf(degrees):
        p_value = special.chdtrc(count, squares)
    else:
        p_value = special.fdtrc(count, degrees, squares / count)
    return JointTest(float(squares / count), float(p_value)) if np.isfinite(squares) else None
