"""Huber's loss: squared for small errors and absolute for large ones."""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.errors import InvalidError
from app.core.families.family import Curvature, Family, Residuals
from app.core.families.fitted import Fitted, FittedValues, quantile_of
from app.core.families.noise_tests import NORMAL_MEDIAN, rank_spread
from app.core.families.regression import negligible_error, regression_metrics
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats

# In scales. Under normal noise the fit then has 95% of the efficiency of least squares.
CORNER = 1.345


class Huber(Family):
    """Robust to outliers. It predicts a centre that they do not move, of any number."""

    most_curvature: ClassVar = 1.0
    parameter: ClassVar = "scale"

    kind: Literal["huber"] = "huber"
    scale: Annotated[float, Field(gt=0)] | None = None
    """Default: the median absolute residual, over 0.6745."""

    @property
    def _corner(self) -> float:
        assert self.scale is not None
        return CORNER * self.scale

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        errors = eta - y
        slopes = errors.clip(-self._corner, self._corner)
        return slopes[0] * (errors[0] - slopes[0] / 2), slopes

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [(np.abs(eta[0] - y) <= self._corner) * 1.0]

    def step_curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """An outlier has none, so a level with only outliers would step without bound."""
        sizes = np.abs(eta[0] - y)
        return [np.where(sizes <= self._corner, 1, 0.1 * self._corner / sizes)]

    def start(self, rows: Fitted) -> float:
        return quantile_of(rows.y - rows.offset, rows.weights, 0.5)

    def estimate(self, scores: FittedValues, last: float | None) -> float:
        (sizes, y), weights = scores.gather(
            lambda rows: np.array([abs(rows.y - rows.eta[0]), rows.y])
        )
        scale = quantile_of(sizes, weights, 0.5) / NORMAL_MEDIAN
        if last is None and not scale:
            scale = float(sizes.mean())
        least = negligible_error(y)
        # Past 1e14 times the targets' spread, no step shows in the cost.
        if sizes.mean() > 1e24 * least:
            raise InvalidError(
                "extreme_row",
                f"A target of {y[sizes.argmax()]:g} lies so far out that the other rows are lost "
                "in its rounding. Correct it, leave it out with `filter`, or use `quantile`.",
            )
        # When most rows are fitted exactly the scale would shrink for ever, into the rounding.
        return max(scale, least)

    def metrics(self, scores: FittedValues) -> Metrics:
        return regression_metrics(self, scores, scale=self.scale)

    def root_dispersion(self, scores: FittedValues) -> float:
        """Huber's own formula, with his correction for few rows. NaN if most rows fit exactly."""
        corner = self._corner
        if corner < 10 * negligible_error(scores.gather(lambda rows: rows.y)[0]):
            return math.nan
        weight, squares, inside = scores.totals(
            lambda rows: [
                (self.loss(rows.y, rows.eta)[1][0] / corner) ** 2,
                *self.curvature(rows.y, rows.eta),
            ]
        )
        share = inside / weight
        correction = 1 + (scores.parameters or 0) / scores.rows * (1 - share) / share
        return float(
            corner * correction * (squares / (scores.residual_df or math.nan)) ** 0.5 / share
        )

    def information(self) -> None:
        return None

    def sensitivity(self, scores: FittedValues) -> Curvature:
        """With a trace of curvature in the outliers, for a level that has nothing else."""
        return lambda y, eta: [np.maximum(self.curvature(y, eta)[0], 1e-12)]

    def residuals(self, rows: Fitted) -> Residuals:
        return Residuals(rows.y, rows.eta[0], (rows.y - rows.eta[0]) * CORNER / self._corner)

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        return [rank_spread((rows.y - rows.eta[0]) * rows.root_weights, regressors)]
