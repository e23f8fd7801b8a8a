"""The binomial family of a regression: the target is a share of trials, and η is its log odds."""

from typing import ClassVar, Literal

import numpy as np
from scipy import special

from app.core.families.family import EVERY_OUTCOME
from app.core.families.fitted import Fitted, FittedValues
from app.core.families.glm import Counts
from app.core.table import Floats, Ints, Mask


class Proportion(Counts):
    """Proportions, from 0 to 1. It predicts the mean, by a logit link. `weights` are the trials."""

    link: ClassVar = "logit"
    max_curvature: ClassVar = 0.25
    separated: ClassVar = "zeros or ones"
    support: ClassVar = "between 0 and 1"

    kind: Literal["binomial"] = "binomial"

    def takes(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= 1)

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(special.expit(eta[0]))

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is y·log(y/μ) + (1 − y)·log((1 − y)/(1 − μ)), and its slope is μ − y."""
        losses = y * np.logaddexp(0, -eta[0]) + (1 - y) * np.logaddexp(0, eta[0])
        losses -= special.entr(y) + special.entr(1 - y)
        # The logs above cancel near a good fit. With d = η − logit(y), the same loss is
        # log(1 + y·(exp(d) − 1)) − y·d, which keeps its digits for a small d.
        errors = eta[0] - special.logit(y)
        near = np.flatnonzero(np.abs(errors) < 1 / 32)
        losses[near] = np.log1p(y[near] * np.expm1(errors[near])) - y[near] * errors[near]
        return losses, (1 - y) * special.expit(eta) - y * special.expit(-eta)

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """The curvature is μ·(1 − μ), which is also the variance function."""
        odds = np.exp(-np.abs(eta[0]))
        return [odds / (1 + odds) ** 2]

    def spread(self, eta: Floats) -> Floats:
        return np.sqrt(np.maximum(self.curvature(eta[0], eta)[0], 1e-150))

    def start(self, rows: Fitted) -> float:
        # Half a row of each outcome keeps the log odds finite.
        mean = (len(rows.y) * rows.mean(rows.y) + 0.5) / (len(rows.y) + 1)
        return float(special.logit(mean) - np.mean(rows.offset))

    def null_constant(self, fitted: FittedValues) -> tuple[float, bool]:
        weight, total, offset, size = fitted.totals(
            lambda rows: [rows.y, rows.offset, np.abs(rows.offset)]
        )
        return special.logit(total / weight).clip(-700, 700) - offset / weight, not size

    def typical_curvature(self, rows: Fitted) -> float:
        return rows.mean(self.curvature(rows.y, rows.eta)[0])

    def rough_dispersion(self, null_cost: float, fitted: FittedValues) -> float:
        """A row of many trials says as much as that many rows of one trial."""
        weight, inverse = fitted.totals(lambda rows: [rows.root_precisions**-2])
        return inverse / weight

    def least_dispersion(self, rows: Fitted, total: float) -> float:
        """No finite η fits a 0 or a 1, so such targets are at least as noisy as single trials."""
        distances = rows.case_weighted(np.minimum(rows.y, 1 - rows.y))
        at_ends = distances == 0
        return float((distances[~at_ends] / 2).min(initial=at_ends.mean() * total / 4))

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        """A 0 is fitted better as η falls, and a 1 as it rises. Other rows are fitted worse."""
        change = direction[0]
        worsening = np.where(y == 0, change, np.where(y == 1, -change, np.abs(change)))
        return worsening.max(), -worsening.min()

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        return np.where(y == 0, 1, np.where(y == 1, 2, EVERY_OUTCOME)), 3

    def expected_square(self, rows: Fitted) -> Floats:
        mean = self.mean(rows.eta)
        return np.asarray(
            (rows.y * (1 - mean) ** 2 + (1 - rows.y) * mean**2) / self.spread(rows.eta) ** 2
        )
