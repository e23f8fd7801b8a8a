"""Least squares: J = (1/2m) Σ (f(x) − y)²."""

from typing import ClassVar, Literal

import numpy as np

from app.core.families.family import Family, Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.noise_tests import CONSTANT_VARIANCE, breusch_pagan, jarque_bera
from app.core.families.regression import regression_metrics
from app.core.linalg.matrices import length
from app.core.reports import Metrics, NoiseTest
from app.core.table import Floats


class Gaussian(Family):
    """Least squares, which predicts the mean of any number."""

    quadratic: ClassVar = True
    max_curvature: ClassVar = 1.0
    estimates_dispersion: ClassVar = True

    kind: Literal["gaussian"] = "gaussian"

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        errors = self.slopes(y, eta)
        return errors[0] ** 2 / 2, errors

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return eta - y

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [np.ones(len(y))]

    def metrics(self, fitted: FittedValues) -> Metrics:
        return regression_metrics(self, fitted)

    def root_dispersion(self, fitted: FittedValues) -> float:
        if fitted.squares is None:
            error = fitted.totals(lambda rows: [(rows.y - rows.eta[0]) ** 2])[1] ** 0.5
        else:
            error = fitted.squares.error
        return float(error / fitted.residual_weight**0.5)

    def information(self) -> None:
        return None

    def residuals(self, rows: Fitted) -> Residuals:
        errors = rows.weighted_residuals
        return Residuals(rows.y, rows.eta[0], errors / (length(errors) / len(errors) ** 0.5))

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        errors = self.residuals(rows).standardized
        return [jarque_bera(errors), breusch_pagan(errors, regressors, CONSTANT_VARIANCE)]
