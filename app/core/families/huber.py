"""Huber's M-estimator, whose loss is squared for small errors and absolute for large ones.

With the residual r and the cutoff k = 1.345·scale, the loss is r²/2 for |r| ≤ k, and k·(|r| − k/2)
beyond that.

Under precision weights, the loss is that of the standardized residual √w·(y − η), as in R's `rlm`.
That equals w times the loss with the cutoff k/√w, which is how it is computed.
"""

import math
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from app.core.errors import InvalidError
from app.core.families.family import Family, Residuals, RowCurvature
from app.core.families.fitted import Fitted, FittedValues, WeightedRows, quantile_of
from app.core.families.noise_tests import NORMAL_MEDIAN, rank_spread
from app.core.families.regression import negligible_error, regression_metrics
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats

# Huber's usual cutoff of 1.345 scales keeps 95% efficiency under normal noise.
_TUNING_CONSTANT = 1.345


class Huber(Family):
    """Robust to outliers. It predicts a centre that they do not move, of any number."""

    max_curvature: ClassVar = 1.0
    parameter: ClassVar = "scale"

    kind: Literal["huber"] = "huber"
    scale: Annotated[float, Field(gt=0)] | None = None
    """Default: the median absolute residual, over 0.6745."""

    @property
    def _cutoff(self) -> float:
        assert self.scale is not None
        return _TUNING_CONSTANT * self.scale

    def for_rows(self, rows: WeightedRows) -> Self:
        if rows.precisions is None or self.scale is None:
            return self
        return self.model_copy(update={"scale": self.scale / rows.root_precisions})

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        errors = eta - y
        slopes = errors.clip(-self._cutoff, self._cutoff)
        return slopes[0] * (errors[0] - slopes[0] / 2), slopes

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [(np.abs(eta[0] - y) <= self._cutoff) * 1.0]

    def step_curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """Outliers get some curvature, or a level that has only outliers would step to infinity."""
        sizes = np.abs(eta[0] - y)
        return [np.where(sizes <= self._cutoff, 1, 0.1 * self._cutoff / sizes)]

    def start(self, rows: Fitted) -> float:
        return quantile_of(rows.y - rows.offset, rows.weights, 0.5)

    def estimate(self, fitted: FittedValues, last: float | None) -> float:
        """The median absolute standardized residual, as a normal standard deviation."""

        def measure(rows: Fitted) -> Floats:
            sizes = np.abs(rows.weighted_residuals)
            return np.vstack([sizes, _targets_and_root_precisions(rows)])

        (sizes, y, root_precisions), weights = fitted.gather(measure, by_case=True)
        scale = quantile_of(sizes, weights, 0.5) / NORMAL_MEDIAN
        if last is None and not scale:
            scale = float(sizes.mean())
        least = negligible_error(y) * float(np.median(root_precisions))
        # Once an error is 1e14 times the targets' spread, its rounding hides every step's gain.
        if sizes.mean() > 1e24 * least:
            raise InvalidError(
                "extreme_row",
                f"A target of {y[sizes.argmax()]:g} lies so far out that the other rows are lost "
                "in its rounding. Correct it, leave it out with `filter`, or use `quantile`.",
            )
        # When most rows are fitted exactly the scale would shrink for ever, into the rounding.
        return max(scale, least)

    def metrics(self, fitted: FittedValues) -> Metrics:
        return regression_metrics(self, fitted, scale=self.scale)

    def root_dispersion(self, fitted: FittedValues) -> float:
        """Huber's (1981) estimate, or NaN if most rows are fitted exactly.

        It is κ·√(Σψ²/(n − p)) / m. Here ψ is the clipped standardized residual, m is the share of
        cases inside the cutoff, and κ = 1 + p/n·(1 − m)/m corrects for a small sample.
        """
        cutoff, (y, root_precisions) = self._cutoff, fitted.gather(_targets_and_root_precisions)[0]
        if cutoff < 10 * negligible_error(y) * np.median(root_precisions):
            return math.nan

        def sums(rows: Fitted) -> list[float]:
            sizes = np.abs(rows.weighted_residuals) / cutoff
            summands = np.minimum(sizes, 1) ** 2, sizes <= 1, np.ones(len(sizes))
            return [rows.total(summand / rows.root_precisions**2) for summand in summands]

        squares, inside, cases = np.sum(fitted.map(sums), axis=0)
        share = inside / cases
        correction = 1 + (fitted.parameters or 0) / fitted.cases * (1 - share) / share
        return float(cutoff * correction * (squares / fitted.residual_weight) ** 0.5 / share)

    def information(self) -> None:
        return None

    def sensitivity(self, fitted: FittedValues) -> RowCurvature:
        """Outliers keep a trace of curvature, so that a level of only outliers is not singular."""
        return lambda rows: [np.maximum(one, 1e-12) for one in self.row_curvature(rows)]

    def residuals(self, rows: Fitted) -> Residuals:
        errors = rows.weighted_residuals
        return Residuals(rows.y, rows.eta[0], errors * _TUNING_CONSTANT / self._cutoff)

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        return [rank_spread(rows.weighted_residuals, regressors)]


def _targets_and_root_precisions(rows: Fitted) -> Floats:
    return np.array(np.broadcast_arrays(rows.y, rows.root_precisions))
