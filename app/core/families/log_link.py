"""What the families with a log link share: the mean is μ = exp(η), and J is half the deviance."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from app.core.errors import InvalidError
from app.core.families.family import Curvature, Family, Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.noise_tests import breusch_pagan
from app.core.families.regression import regression_metrics
from app.core.reports import Metrics, NoiseTest, finite
from app.core.table import Floats, Ints, Mask


class LogLink(Family):
    link: ClassVar = "log"
    separated: ClassVar[str | None] = "zeros"
    support: ClassVar[str] = "0 or more"

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """V(μ): a row's variance is φ·V(μ) over its weight."""

    def takes(self, y: Floats) -> Mask:
        return y >= 0

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Floats, None]:
        return np.exp(eta[0]), None

    def spread(self, eta: Floats) -> Floats:
        return np.sqrt(self.variance(np.maximum(np.exp(eta[0]), 1e-150)))

    def start(self, rows: Fitted) -> float:
        _check_offset(rows.offset)
        top = float(np.max(rows.offset))
        exposure = rows.total(np.exp(rows.offset - top) * np.ones(len(rows.y)))
        # A sample of a table that is mostly zeros may have nothing else.
        return math.log((rows.total(rows.y) or rows.weight / len(rows.y) / 2) / exposure) - top

    def typical_curvature(self, rows: Fitted) -> float:
        [expected] = self.expected_curvature(rows.y, rows.eta)
        return rows.mean(expected)

    def least_dispersion(self, rows: Fitted, total: float) -> float:
        """No finite η fits a zero, so a fit that found no noise would chase the zeros for ever.

        Targets with zeros are at best counts of their smallest amount, with the noise of counts.
        """
        zeros = rows.y == 0
        if zeros.all() or not zeros.any():
            return 0.0
        amounts = rows.take(~zeros)
        [units] = self.expected_curvature(amounts.y, np.log(amounts.y)[None])
        return float(min((units * amounts.root_weights**2).min() / 2, zeros.mean() * total / 4))

    def expected_curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """μ²/V(μ)."""
        return [*self.curvature(np.exp(eta[0]), eta)]

    def information(self) -> Curvature | None:
        return self.expected_curvature

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        """A zero gains as its mean falls, and any other row loses whichever way it moves."""
        change, zero = direction[0], y == 0
        return np.where(zero, change, np.abs(change)).max(), np.where(zero, -change, 0).max()

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        return (y > 0).astype(np.intp), 2

    def pearson(self, rows: Fitted) -> Floats:
        mean = positive_mean(rows)
        return np.asarray((rows.y - mean) / np.sqrt(self.variance(mean)))

    def pearson_dispersion(self, scores: FittedValues) -> float:
        squares = scores.totals(lambda rows: [self.pearson(rows) ** 2])[1]
        return squares / (
            scores.rows if scores.residual_df is None else scores.residual_df or math.nan
        )

    def root_dispersion(self, scores: FittedValues) -> float:
        return float(self.pearson_dispersion(scores) ** 0.5) if self.student else 1.0

    def metrics(self, scores: FittedValues) -> Metrics:
        own = {self.parameter: getattr(self, self.parameter)} if self.parameter else {}
        metrics = regression_metrics(self, scores, **own)
        weight, null = self._null_deviance(scores)
        deviance = 2 * weight * (math.nan if metrics.cost is None else metrics.cost)
        more = {
            "deviance": deviance,
            "null_deviance": null,
            "d2": 1 - deviance / null,
            "dispersion": self.root_dispersion(scores) ** 2,
        }
        return metrics.model_copy(update={name: finite(value) for name, value in more.items()})

    def _null_deviance(self, scores: FittedValues) -> tuple[float, float]:
        """The rows' weight; and the deviance of the offset and, if there is one, an intercept."""
        weight, total, exposure, offsets = scores.totals(
            lambda rows: [rows.y, np.exp(rows.offset), np.abs(rows.offset)]
        )
        # With no offset, the best constant is the mean. With one, Newton's method finds it.
        constant = np.log(total / exposure) if scores.intercept else 0.0
        searches = bool(scores.intercept and offsets)

        def at(rows: Fitted) -> list[Floats]:
            eta = np.full_like(rows.eta, constant) + rows.offset
            losses, slopes = self.loss(rows.y, eta)
            return [losses, slopes[0], *self.curvature(rows.y, eta)] if searches else [losses]

        for _ in range(100):
            _, loss, *derivatives = scores.totals(at)
            if not (searches and abs(derivatives[0]) > 1e-9 * derivatives[1]):
                break
            constant -= np.clip(derivatives[0] / derivatives[1], -1, 1)
        return weight, 2 * loss

    def residuals(self, rows: Fitted) -> Residuals:
        """Deviance residuals, which are nearer to normal than Pearson's."""
        mean, losses = np.exp(rows.eta[0]), np.maximum(self.loss(rows.y, rows.eta)[0], 0)
        dispersion = rows.total(self.pearson(rows) ** 2) / len(mean) if self.student else 1
        sizes = np.sqrt(2 * losses / dispersion) * rows.root_weights
        return Residuals(rows.y, mean, np.copysign(sizes, rows.y - mean))

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        assumption = "the variance follows the mean as the family has it"
        return [breusch_pagan(self.pearson(rows) * rows.root_weights, regressors, assumption)]


def _check_offset(offset: Floats | float) -> None:
    """No exposures differ by a factor of 10¹⁷ from row to row, so their log was forgotten."""
    low, high = np.quantile(offset, [0.1, 0.9])
    if high - low > 40:
        raise InvalidError(
            "invalid_offset",
            f"The offset is added to the log of the mean, but its usual values run from {low:.6g} "
            f"to {high:.6g}. For an exposure, give its log, as in `log(years)`.",
            "offset",
        )


def positive_mean(rows: Fitted) -> Floats:
    """To divide by: that of a far-out zero can underflow."""
    return np.asarray(np.maximum(np.exp(rows.eta[0]), 1e-150))


def log_ratio(y: Floats, eta: Floats) -> Floats:
    """log(μ/y), or η where y is 0. Deviances written in it keep their digits near a good fit."""
    return np.asarray(eta[0] - np.log(y + (y == 0)))


def with_digits(rough: Floats, ratio: Floats, y: Floats | None = None) -> Floats:
    """`rough` is y·(exp(`ratio`) − 1). Only the rows where that cancels take the slower expm1."""
    near = np.flatnonzero(np.abs(ratio) < 1 / 32)
    if y is None:
        rough[near] = np.expm1(ratio[near])
    else:
        near = near[y[near] > 0]
        rough[near] = y[near] * np.expm1(ratio[near])
    return rough
