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
_POISSON = 1e8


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
        pooled = np.log1p((high - low) / (low + theta))
        own = np.log1p((high - low) / (high + theta) * theta / (low + (y == 0)))
        losses = np.sign(errors) * (theta * pooled - y * own)
        return losses, (theta * errors / (mean + theta))[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        theta, mean = self._theta, np.exp(eta[0])
        return [mean / (mean + theta) * theta / (mean + theta) * (y + theta)]

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self._theta

    def estimate(self, fitted: FittedValues, last: float | None) -> float:
        """The maximum-likelihood θ, as the root of the log likelihood's derivative."""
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
        most = math.log(_POISSON * max(total / weight, 1))
        # The slope has the sign of −excess for a large θ, and is positive for a small one.
        # A fold may hold only zeros, which say nothing about θ.
        if not (0 < excess < math.inf and total):
            return math.exp(most)
        near, step = min(math.log(last or squares / excess), most), 0.01 if last else 0.5
        while slope(near) * slope(far := near + math.copysign(step, slope(near))) > 0:
            if not -50 < far < most:
                return math.exp(min(max(far, -50), most))
            near, step = far, 4 * step if step < 1 else step
        return math.exp(brentq(slope, near, far, xtol=1e-11))


def _likelihood_slope(rows: Fitted, theta: float) -> Floats:
    y, mean = rows.y, np.exp(rows.eta[0])
    counts = y.astype(np.intp)
    # Counts are mostly a few small numbers, and each digamma is slow.
    few = (counts == y).all() and counts.max() < len(y)
    difference = (
        _digamma_difference(np.arange(counts.max() + 1.0), theta).take(counts)
        if few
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
