"""Tweedie regression, for amounts that are often zero: sums of a Poisson number of claims."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.families.fitted import FittedValues
from app.core.families.log_link import LogLink, log_ratio
from app.core.table import Floats


class Tweedie(LogLink):
    """Amounts with zeros, and none below. It predicts the mean, by a log link."""

    estimates_dispersion: ClassVar = True

    kind: Literal["tweedie"] = "tweedie"
    power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    """The variance grows as this power of the mean, between 1 and 2."""

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is (μᵃ − yᵃ)/a − y·(μᵇ − yᵇ)/b, where a = 2 − power and b = 1 − power."""
        a, b, ratio, zero = 2 - self.power, 1 - self.power, log_ratio(y, eta), y == 0
        size, rising, falling = y**a, np.expm1(a * ratio), np.expm1(b * ratio)
        at_zero = np.exp(a * eta[0])
        losses = np.where(zero, at_zero / a, size * (rising / a - falling / b))
        return losses, np.where(zero, at_zero, size * (rising - falling))[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        a, b = 2 - self.power, 1 - self.power
        return [a * np.exp(a * eta[0]) - b * y * np.exp(b * eta[0] * (y > 0))]

    def rough_dispersion(self, null_cost: float, fitted: FittedValues) -> float:
        """Pearson's estimate. When claims are rare, a sample's deviance would be far too small."""
        weight, total, squares = fitted.totals(lambda rows: [rows.y, rows.y**2])
        mean = total / weight
        return max(2 * null_cost, (squares / weight - mean**2) / mean**self.power if mean else 0)

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power
