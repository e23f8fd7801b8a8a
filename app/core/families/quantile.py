"""Quantile regression (Koenker and Bassett, 1978), which minimizes the weighted pinball loss.

With the residual r = y − η and the quantile q, the loss is q·r for r ≥ 0, and (q − 1)·r for r < 0.
"""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import special

from app.core.families.family import Family, Residuals, RowCurvature
from app.core.families.fitted import Fitted, FittedValues, quantile_of
from app.core.families.noise_tests import NORMAL_MEDIAN, rank_spread
from app.core.families.regression import negligible_error, regression_metrics
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats

# The density at a quantile cannot be measured with fewer than this many rows beyond it.
_TAIL_ROWS = 5


class Quantile(Family):
    """Such as the median. It predicts a quantile of any number."""

    smooth: ClassVar = False
    estimates_dispersion: ClassVar = True

    kind: Literal["quantile"] = "quantile"
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of targets that lie below the prediction."""

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        errors = eta - y
        slopes = (errors > 0).astype(float) - self.quantile
        return errors[0] * slopes[0], slopes

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [np.zeros(len(y))]

    def start(self, rows: Fitted) -> float:
        return quantile_of(rows.y - rows.offset, rows.weights, self.quantile)

    def typical_curvature(self, rows: Fitted) -> float:
        """The expected curvature is the noise's density, which is roughly 1 / mean |y − η|."""
        return 1 / (rows.mean(np.abs(rows.y - rows.eta[0])) or 1)

    def rough_dispersion(self, null_cost: float, fitted: FittedValues) -> float:
        """Roughly the noise's density, because the loss is linear in the noise and not squared."""
        return 2 * self.quantile * (1 - self.quantile) / (null_cost or 1)

    def smoothed(self, rows: int) -> Family:
        tail = min(_TAIL_ROWS / rows, 0.5)
        return _SmoothedQuantile(quantile=min(max(self.quantile, tail), 1 - tail))

    def metrics(self, fitted: FittedValues) -> Metrics:
        y, weights = fitted.gather(lambda rows: rows.y - rows.offset)
        constant = quantile_of(y, weights, self.quantile) if fitted.intercept else 0.0
        _, loss, null = fitted.totals(
            lambda rows: [
                self.loss(rows.y, rows.eta)[0],
                self.loss(rows.y - rows.offset, np.array([[constant]]))[0],
            ]
        )
        return regression_metrics(self, fitted, d2=1 - loss / null)

    def root_dispersion(self, fitted: FittedValues) -> float:
        """√(q·(1 − q)) over the noise's density at the quantile, by Epanechnikov's kernel."""
        width = self._bandwidth(fitted)

        def sums(rows: Fitted) -> list[float]:
            kernel = 0.75 * np.maximum(1 - (rows.weighted_residuals / width) ** 2, 0) / width
            return [rows.total(one / rows.root_precisions**2) for one in (kernel, 1.0)]

        densities, cases = np.sum(fitted.map(sums), axis=0)
        spread = (self.quantile * (1 - self.quantile) * cases / fitted.cases) ** 0.5
        return float(spread * cases / densities) if fitted.residual_df else math.nan

    def information(self) -> None:
        return None

    def sensitivity(self, fitted: FittedValues) -> RowCurvature:
        """Powell's (1991) estimate of each row's density at its quantile, by a normal kernel.

        At half the bandwidth, that kernel is about as wide as Epanechnikov's. At the full one, the
        standard errors of a median were 24% too large on 300 rows.
        """
        width = self._bandwidth(fitted) / 2
        return lambda rows: [
            _normal_density(rows.weighted_residuals / width) / width * rows.root_precisions
        ]

    def residuals(self, rows: Fitted) -> Residuals:
        errors = rows.weighted_residuals
        spread = np.median(np.abs(errors - np.median(errors))) / NORMAL_MEDIAN
        return Residuals(rows.y, rows.eta[0], errors / spread)

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        return [rank_spread(rows.weighted_residuals, regressors)]

    def _bandwidth(self, fitted: FittedValues) -> float:
        """Hall and Sheather's (1988) bandwidth, or NaN if most rows are fitted exactly.

        With z = Φ⁻¹(q), the bandwidth in probability is
        h = (1.96²·1.5·φ(z)² / ((2z² + 1)·n))^(1/3). In the units of the standardized residuals it
        is s·(Φ⁻¹(q + h) − Φ⁻¹(q − h)), where s is a robust estimate of their standard deviation.
        """
        q, z = self.quantile, np.asarray(special.ndtri(self.quantile))
        shape = 1.5 * _normal_density(z) ** 2 / (2 * z**2 + 1)
        h = (special.ndtri(0.975) ** 2 * shape / fitted.cases) ** (1 / 3)
        while h >= min(q, 1 - q):
            h /= 2
        (errors, y), weights = fitted.gather(
            lambda rows: np.array([rows.weighted_residuals, rows.y * rows.root_precisions]), True
        )
        if weights is None:
            lower, upper = np.quantile(errors, [0.25, 0.75])
        else:
            lower, upper = (quantile_of(errors, weights, one) for one in (0.25, 0.75))
        spread = min(y.std(), (upper - lower) / 1.34)
        width = spread * (special.ndtri(q + h) - special.ndtri(q - h))
        return float(width) if spread > negligible_error(y) else math.nan


class _SmoothedQuantile(Quantile):
    """The pinball loss, smoothed by convolution with a logistic kernel of this `width`.

    With e = (η − y)/width, the loss is width·(log(1 + exp(e)) − q·e). It has the curvature that
    IRLS needs, which the pinball loss lacks.
    """

    smooth: ClassVar = True
    parameter: ClassVar = "width"

    width: float | None = None

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        assert self.width is not None
        errors = (eta - y) / self.width
        losses = self.width * (np.logaddexp(0, errors[0]) - self.quantile * errors[0])
        return losses, special.expit(errors) - self.quantile

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        below = self.slopes(y, eta)[0] + self.quantile
        return [below * (1 - below) / self.width]

    def estimate(self, fitted: FittedValues, last: float | None) -> float:
        """A tenth of the range of the errors around the quantile, which keeps the bias small."""
        errors, weights = fitted.gather(lambda rows: rows.y - rows.eta[0])
        q, half_window = self.quantile, min(self.quantile, 1 - self.quantile) / 2
        lower, upper = (quantile_of(errors, weights, q + side * half_window) for side in (-1, 1))
        # Tied errors have no range. Their mean size is then used, capped in case of outliers.
        y = fitted.gather(lambda rows: rows.y - rows.offset)[0]
        deviations = np.abs(y - quantile_of(y, weights, q))
        median_deviation = np.median(deviations[deviations > 0]) if deviations.any() else 0
        mean_size = float(min(np.abs(errors).mean(), median_deviation))
        return max((upper - lower) / 10, mean_size / 100) or 1.0


def _normal_density(z: Floats) -> Floats:
    return np.asarray(np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
