"""Generalized linear models of a number. Their variance follows the mean, and J is half the mean
deviance."""

import math
from abc import abstractmethod

import numpy as np
from scipy import special

from app.core.families.family import Family, Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.noise_tests import breusch_pagan
from app.core.families.regression import regression_metrics
from app.core.reports import Metrics, NoiseTest, finite
from app.core.table import Floats

# Counts are called overdispersed if the test's z and Pearson's dispersion both exceed these.
_OVERDISPERSED_Z, _OVERDISPERSED_RATIO = 3, 1.1


class GeneralizedLinear(Family):
    """A row's variance is φ·V(μ) over its precision weight. `spread` gives √V(μ)."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse link, μ = g⁻¹(η)."""

    @abstractmethod
    def null_constant(self, fitted: FittedValues) -> tuple[float, bool]:
        """The best constant to add to the offset, and whether it is exact or only a start."""

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Floats, None]:
        return self.mean(eta), None

    def pearson(self, rows: Fitted) -> Floats:
        """Pearson's residuals, (y − μ)/√V(μ)."""
        return np.asarray((rows.y - self.mean(rows.eta)) / self.spread(rows.eta))

    def pearson_dispersion(self, fitted: FittedValues) -> float:
        """Pearson's estimate of φ: Σ w·(y − μ)²/V(μ) over the residual degrees of freedom."""
        return fitted.totals(lambda rows: [self.pearson(rows) ** 2])[1] / fitted.residual_weight

    def root_dispersion(self, fitted: FittedValues) -> float:
        return float(self.pearson_dispersion(fitted) ** 0.5) if self.estimates_dispersion else 1.0

    def metrics(self, fitted: FittedValues) -> Metrics:
        parameter = {self.parameter: getattr(self, self.parameter)} if self.parameter else {}
        metrics = regression_metrics(self, fitted, **parameter)
        weight, null_deviance = self._null_deviance(fitted)
        deviance = 2 * weight * (math.nan if metrics.cost is None else metrics.cost)
        deviance_metrics = {
            "deviance": deviance,
            "null_deviance": null_deviance,
            "d2": 1 - deviance / null_deviance,
            "dispersion": self.root_dispersion(fitted) ** 2,
        }
        return metrics.model_copy(
            update={name: finite(value) for name, value in deviance_metrics.items()}
        )

    def _null_deviance(self, fitted: FittedValues) -> tuple[float, float]:
        """The rows' total weight, and the deviance of the offset and any intercept alone."""
        constant, is_exact = self.null_constant(fitted) if fitted.intercept else (0.0, True)

        def at(rows: Fitted) -> list[Floats]:
            eta = np.full_like(rows.eta, constant) + rows.offset
            losses, slopes = self.loss(rows.y, eta)
            return [losses] if is_exact else [losses, slopes[0], *self.curvature(rows.y, eta)]

        # Newton's method finds the constant where there is no formula for it.
        for _ in range(100):
            weight, loss, *derivatives = fitted.totals(at)
            if is_exact or not abs(derivatives[0]) > 1e-9 * derivatives[1]:
                break
            constant -= np.clip(derivatives[0] / derivatives[1], -1, 1)
        return weight, 2 * loss

    def residuals(self, rows: Fitted) -> Residuals:
        """Deviance residuals, sign(y − μ)·√(2w·loss/φ), which are nearer normal than Pearson's."""
        mean, losses = self.mean(rows.eta), np.maximum(self.loss(rows.y, rows.eta)[0], 0)
        dispersion = rows.noise_variance(self.pearson(rows)) if self.estimates_dispersion else 1
        sizes = np.sqrt(2 * losses / dispersion) * rows.root_precisions
        return Residuals(rows.y, mean, np.copysign(sizes, rows.y - mean))

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        assumption = "the variance follows the mean as the family has it"
        return [breusch_pagan(self.pearson(rows) * rows.root_precisions, regressors, assumption)]


class Counts(GeneralizedLinear):
    """Poisson and binomial counts, whose mean determines their variance, so that φ is 1."""

    @abstractmethod
    def expected_square(self, rows: Fitted) -> Floats:
        """The term that the score test subtracts from each squared Pearson residual.

        Its mean is 1 if the family is right. For Poisson it is y/μ, so that the score is Σ
        ((y − μ)² − y)/μ.
        """

    def excess_variance(self, rows: Fitted) -> float:
        """The score for overdispersion (Dean and Lawless, 1989), summed over the cases.

        If the family is right, each case adds a mean of 0 and a variance of at most about 2.
        """
        excess = (self.pearson(rows) * rows.root_precisions) ** 2 - self.expected_square(rows)
        return float((excess * rows.counts).sum())

    def overdispersion(self, fitted: FittedValues) -> float | None:
        # Each fitted coefficient lowers the sum by about 1.
        excess = sum(fitted.map(self.excess_variance)) + (fitted.parameters or 0)
        if not excess > _OVERDISPERSED_Z * (2 * fitted.cases) ** 0.5:
            return None
        dispersion = self.pearson_dispersion(fitted)
        return dispersion if dispersion > _OVERDISPERSED_RATIO else None

    def tests(self, rows: Fitted, regressors: Floats) -> list[NoiseTest]:
        z = self.excess_variance(rows) / (2 * len(rows.y)) ** 0.5
        limit = "the mean" if self.link == "log" else "that of independent trials"
        dispersion = NoiseTest(
            name="overdispersion",
            assumption=f"the variance is no more than {limit}",
            statistic=finite(z),
            p_value=finite(special.ndtr(-z)),
        )
        return [dispersion, *super().tests(rows, regressors)]
