"""Negative binomial regression, for counts whose variance exceeds their mean."""

import math
from functools import cache
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import special

from app.core.families.fitted import Fitted, FittedValues
from app.core.families.log_link import LogLink
from app.core.table import Floats

# Once theta is this many times the mean, the family cannot be told from Poisson.
_POISSON_LIMIT = 1e8


class NegativeBinomial(LogLink):
    """Wide counts, 0 or more, of variance μ + μ²/theta. It predicts the mean, by a log link."""

    parameter: ClassVar = "theta"

    kind: Literal["negative_binomial"] = "negative_binomial"
    theta: Annotated[float, Field(gt=0)] | None = None
    """Default: its maximum-likelihood estimate."""

    @property
    def _theta(self) -> float:
        assert self.theta is not None
        return self.theta

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is y·log(y/μ) − (y + θ)·log((y + θ)/(μ + θ)), with slope θ·(μ − y)/(μ + θ)."""
        theta, mean = self._theta, np.maximum(np.exp(eta[0]), 1e-200)
        errors, low, high = mean - y, np.minimum(y, mean), np.maximum(y, mean)
        # The loss is computed as θ·log((μ + θ)/(y + θ)) − y·log((1 + θ/y)/(1 + θ/μ)), which does
        # not cancel for huge counts. Each ratio is inverted if it is below 1, to suit log1p.
        first_log = np.log1p((high - low) / (low + theta))
        second_log = np.log1p((high - low) / (high + theta) * theta / (low + (y == 0)))
        losses = np.sign(errors) * (theta * first_log - y * second_log)
        return losses, (theta * errors / (mean + theta))[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        theta, mean = self._theta, np.exp(eta[0])
        return [mean / (mean + theta) * theta / (mean + theta) * (y + theta)]

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self._theta

    def estimate(self, fitted: FittedValues, last: float | None) -> float:
        """The maximum-likelihood θ, as the root of the score in log θ.

        The search starts from `last`, or else from the moment estimate Σ μ² / Σ ((y − μ)² − y). It
        takes growing steps until the score changes sign, and Brent's method then finds the root.
        """
        from scipy.optimize import brentq  # It is slow to import, and few models need it.

        def moments(rows: Fitted) -> list[Floats]:
            mean = np.exp(rows.eta[0])
            return [mean**2, (rows.y - mean) ** 2 - rows.y, rows.y]

        @cache
        def slope(log_theta: float) -> float:
            theta = math.exp(log_theta)
            return fitted.totals(lambda rows: [_likelihood_slope(rows, theta)])[1] * theta

        weight, squares, excess, total = fitted.totals(moments)
        if self.theta and not math.isfinite(squares):  # A rare level's mean has overflowed.
            return self.theta
        max_log_theta = math.log(_POISSON_LIMIT * max(total / weight, 1))
        # The slope has the sign of −excess for a large θ, and is positive for a small one.
        # A fold may hold only zeros, which say nothing about θ.
        if not (0 < excess < math.inf and total):
            return math.exp(max_log_theta)
        near, step = min(math.log(last or squares / excess), max_log_theta), 0.01 if last else 0.5
        while slope(near) * slope(far := near + math.copysign(step, slope(near))) > 0:
            if not -50 < far < max_log_theta:
                return math.exp(min(max(far, -50), max_log_theta))
            near, step = far, 4 * step if step < 1 else step
        return math.exp(brentq(slope, near, far, xtol=1e-11))


def _likelihood_slope(rows: Fitted, theta: float) -> Floats:
    """Each row's score in θ: ψ(y + θ) − ψ(θ) − log(1 + μ/θ) + (μ − y)/(μ + θ)."""
    y, mean = rows.y, np.exp(rows.eta[0])
    counts = y.astype(np.intp)
    # Counts are mostly a few small numbers, and each digamma is slow.
    are_small_counts = (counts == y).all() and counts.max() < len(y)
    difference = (
        _digamma_difference(np.arange(counts.max() + 1.0), theta).take(counts)
        if are_small_counts
        else _digamma_difference(y, theta)
    )
    return np.asarray(difference - np.log1p(mean / theta) + (mean - y) / (mean + theta))


def _digamma_difference(y: Floats, theta: float) -> Floats:
    """ψ(y + θ) − ψ(θ), where ψ is the digamma function."""
    if theta <= 1e3:
        return np.asarray(special.digamma(y + theta) - special.digamma(theta))
    # For a large θ the two digammas would cancel, so their asymptotic series is used.
    share = y / (y + theta)
    return np.asarray(np.log1p(y / theta) + share / theta / 2 + share * (2 - share) / theta**2 / 12)
