"""Poisson regression, for counts whose variance equals their mean."""

from typing import Literal

import numpy as np

from app.core.families.family import Curvature
from app.core.families.fitted import Fitted
from app.core.families.glm import Counts
from app.core.families.log_link import LogLink, log_ratio, refine_expm1
from app.core.table import Floats


class Poisson(LogLink, Counts):
    """Counts and rates, 0 or more. It predicts the mean, by a log link."""

    kind: Literal["poisson"] = "poisson"

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is y·log(y/μ) − (y − μ), and its slope is μ − y."""
        ratio = log_ratio(y, eta)
        slopes = refine_expm1(np.exp(eta[0]) - y, ratio, y)
        return slopes - y * ratio, slopes[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [np.exp(eta[0])]

    def variance(self, mean: Floats) -> Floats:
        return mean

    def information(self) -> Curvature:
        return self.curvature

    def expected_square(self, rows: Fitted) -> Floats:
        return np.asarray(rows.y / self.spread(rows.eta) ** 2)
