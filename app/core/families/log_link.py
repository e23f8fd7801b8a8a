"""What the families with a log link share. Their mean is μ = exp(η)."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from app.core.errors import InvalidError
from app.core.families.family import Curvature
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.glm import GeneralizedLinear
from app.core.table import Floats, Ints, Mask


class LogLink(GeneralizedLinear):
    link: ClassVar = "log"
    separated: ClassVar[str | None] = "zeros"
    support: ClassVar[str] = "0 or more"

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance function V(μ)."""

    def takes(self, y: Floats) -> Mask:
        return y >= 0

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(np.exp(eta[0]))

    def spread(self, eta: Floats) -> Floats:
        # Residuals are divided by the spread, so a mean that underflows must not make it 0.
        return np.sqrt(self.variance(np.maximum(self.mean(eta), 1e-150)))

    def start(self, rows: Fitted) -> float:
        """The Poisson estimate of the intercept alone, log(Σ w·y / Σ w·exp(offset))."""
        _check_offset(rows.offset)
        largest_offset = float(np.max(rows.offset))
        exposure = rows.total(np.exp(rows.offset - largest_offset) * np.ones(len(rows.y)))
        # A sample of a table that is mostly zeros may hold only zeros.
        total = rows.total(rows.y) or rows.weight / len(rows.y) / 2
        return math.log(total / exposure) - largest_offset

    def null_constant(self, fitted: FittedValues) -> tuple[float, bool]:
        _, total, exposure, offsets = fitted.totals(
            lambda rows: [rows.y, np.exp(rows.offset), np.abs(rows.offset)]
        )
        return np.log(total / exposure), not offsets

    def typical_curvature(self, rows: Fitted) -> float:
        [expected] = self.expected_curvature(rows.y, rows.eta)
        return rows.mean(expected)

    def least_dispersion(self, rows: Fitted, total: float) -> float:
        """No finite η fits a zero, so a fit that found no noise would chase the zeros for ever.

        Targets that include zeros are taken to be at least as noisy as counts of their smallest
        positive amount.
        """
        zeros = rows.y == 0
        if zeros.all() or not zeros.any():
            return 0.0
        amounts = rows.take(~zeros)
        [units] = self.expected_curvature(amounts.y, np.log(amounts.y)[None])
        return float(min(amounts.case_weighted(units).min() / 2, zeros.mean() * total / 4))

    def expected_curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """The Fisher information under a log link, μ²/V(μ)."""
        return [*self.curvature(np.exp(eta[0]), eta)]

    def information(self) -> Curvature | None:
        return self.expected_curvature

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        """A zero is fitted better as its mean falls. Any other row is fitted worse either way."""
        change, zero = direction[0], y == 0
        return np.where(zero, change, np.abs(change)).max(), np.where(zero, -change, 0).max()

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        return (y > 0).astype(np.intp), 2


def _check_offset(offset: Floats | float) -> None:
    """Real exposures do not differ by a factor of 10¹⁷, so such an offset lacks its log."""
    low, high = np.quantile(offset, [0.1, 0.9])
    if high - low > 40:
        raise InvalidError(
            "invalid_offset",
            f"The offset is added to the log of the mean, but its usual values run from {low:.6g} "
            f"to {high:.6g}. For an exposure, give its log, as in `log(years)`.",
            "offset",
        )


def log_ratio(y: Floats, eta: Floats) -> Floats:
    """log(μ/y), or η where y is 0. A deviance written with it stays accurate near a good fit."""
    return np.asarray(eta[0] - np.log(y + (y == 0)))


def refine_expm1(rough: Floats, ratio: Floats, y: Floats | None = None) -> Floats:
    """Recomputes `rough` = y·(exp(`ratio`) − 1) by the slower expm1, where it has lost digits."""
    near = np.flatnonzero(np.abs(ratio) < 1 / 32)
    if y is None:
        rough[near] = np.expm1(ratio[near])
    else:
        near = near[y[near] > 0]
        rough[near] = y[near] * np.expm1(ratio[near])
    return rough
