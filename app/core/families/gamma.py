"""Gamma regression, for positive amounts whose spread is proportional to their mean."""

from typing import ClassVar, Literal

import numpy as np

from app.core.families.log_link import LogLink, refine_expm1
from app.core.table import Floats, Mask


class Gamma(LogLink):
    """Amounts above 0, such as costs. It predicts the mean, by a log link."""

    separated: ClassVar = None
    estimates_dispersion: ClassVar = True
    support: ClassVar = "above 0"

    kind: Literal["gamma"] = "gamma"

    def takes(self, y: Floats) -> Mask:
        return y > 0

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is y/μ − 1 − log(y/μ), and its slope is 1 − y/μ."""
        ratio = np.log(y) - eta[0]
        excess = refine_expm1(np.exp(ratio) - 1, ratio)
        return excess - ratio, -excess[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        return [y * np.exp(-eta[0])]

    def variance(self, mean: Floats) -> Floats:
        return mean**2

    def information(self) -> None:
        return None
