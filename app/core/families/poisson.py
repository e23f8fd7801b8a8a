"""Counts whose variance is their mean."""

from typing import Literal

import numpy as np
from scipy import special

from app.core.errors import Note
from app.core.families.family import Curvature
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.log_link import LogLink, log_ratio, positive_mean, with_digits
from app.core.reports import NoiseTest, finite
from app.core.table import Floats


class Poisson(LogLink):
    """Counts and rates, 0 or more. It predicts the mean, by a log link."""

    kind: Literal["poisson"] = "poisson"

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """y·log(y/μ) − (y − μ), whose slope is μ − y."""
        ratio = log_ratio(y, eta)
        slopes = with_digits(np.exp(eta[0]) - y, ratio, y)
        return slopes - y * ratio, slopes[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [np.exp(eta[0])]

    def variance(self, mean: Floats) -> Floats:
        return mean

    def information(self) -> Curvature:
        return self.curvature

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        z = _excess(rows) / (2 * len(rows.y)) ** 0.5
        dispersion = NoiseTest(
            name="overdispersion",
            assumption="the variance is no more than the mean",
            statistic=finite(z),
            p_value=finite(special.ndtr(-z)),
        )
        return [dispersion, *super().tests(rows, regressors)]

    def doubts(self, scores: FittedValues) -> list[Note]:
        # Each coefficient that is fitted takes about 1 off the excess.
        z = (sum(scores.map(_excess)) + (scores.parameters or 0)) / (2 * scores.rows) ** 0.5
        if not (z > 3 and (dispersion := self.pearson_dispersion(scores)) > 1.1):
            return []
        detail = (
            f"The counts vary {dispersion:.3g} times as much as Poisson's do, so classical "
            f"standard errors are about {dispersion**0.5:.3g} times too small. Use the family "
            '`negative_binomial`, or keep this fit with "standard_errors": "hc3" or `cluster`.'
        )
        return [Note("overdispersed", detail)]


def _excess(rows: Fitted) -> float:
    """Cameron and Trivedi's sum. Under Poisson, each row adds a mean of 0 and a variance of 2."""
    mean = positive_mean(rows)
    return rows.total((rows.y - mean) ** 2 / mean) - float((rows.y / mean).sum())
