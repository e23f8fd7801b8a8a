"""Logistic regression on two classes: η is the log odds of the second, the positive one."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.families.classification import Classifier, pearson_residuals
from app.core.families.family import Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.reports import Metrics, finite
from app.core.table import Floats, Ints

# exp(η) is 2^(η·_BITS), which takes half the time. Powers of 2 overflow a little past _FAR.
_BITS, _FAR = math.log2(math.e), 1000


class Binomial(Classifier):
    most_curvature: ClassVar = 0.25

    kind: Literal["binomial"] = "binomial"
    # The least probability that picks the second class, if the model has one of its own.
    threshold: float | None = Field(
        default=None, ge=0, le=1, exclude_if=lambda given: given is None
    )

    @property
    def count(self) -> int:
        return 2

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """log(1 + the odds against the row's class). Its slope is P − y."""
        totals, beyond, slopes = _odds_against(y, eta)
        losses = np.log(totals, totals)
        return losses if beyond is None else losses + beyond, slopes

    def summed_loss(self, y: Floats, eta: Floats, weights: Floats | None) -> tuple[float, Floats]:
        """Logs are slow, so one is taken of the product of each 16 rows, if that is finite."""
        if weights is None and len(y) > 2_000:
            (totals, beyond, slopes), end = _odds_against(y, eta), len(y) // 16 * 16
            total = np.log(np.append(totals[:end].reshape(16, -1).prod(axis=0), totals[end:])).sum()
            if beyond is None and math.isfinite(total):
                return total, slopes
        return super().summed_loss(y, eta, weights)

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """P·(1 − P)."""
        odds = np.exp2(np.abs(eta[0]) * -_BITS)
        return [odds / (1 + odds) ** 2]

    @property
    def own_threshold(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    def positive(self, log_odds: Floats) -> Floats:
        """The second row of `probabilities`, to the last digit."""
        odds = np.exp(-np.abs(log_odds))
        return np.asarray(np.maximum(odds, log_odds >= 0) / (1 + odds))

    def choose(self, eta: Floats) -> Ints:
        chosen = eta[0] >= 0 if self.threshold is None else self.positive(eta[0]) >= self.threshold
        return np.asarray(chosen, np.intp)

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Ints, Floats]:
        probabilities = self.probabilities(eta)
        chosen = probabilities[1] >= (self.own_threshold if threshold is None else threshold)
        return chosen.astype(np.intp), probabilities

    def metrics(self, fitted: FittedValues) -> Metrics:
        """One that is undefined is NaN, which is written as null."""
        counted, brier, bias = self.counted_metrics(fitted)
        (_, false_positives), (false_negatives, found) = np.array(counted.confusion, float)
        auc, average_precision = fitted.ranking.areas(fitted.each)
        own = {
            "auc": finite(auc),
            "gini": finite(2 * auc - 1),
            "bias": bias,
            "brier": brier,
            "average_precision": average_precision,
            "precision": float(found / (found + false_positives)),
            "recall": float(found / (found + false_negatives)),
        }
        return counted.model_copy(update=own)

    def residuals(self, rows: Fitted) -> Residuals:
        return pearson_residuals(rows, rows.y, self.probabilities(rows.eta)[1])


def _odds_against(y: Floats, eta: Floats) -> tuple[Floats, Floats | None, Floats]:
    """1 + the odds against each row's class; any log odds too large to be in them; and P − y."""
    signs = y * (-2 * _BITS)
    signs += _BITS
    against, beyond = eta[0] * signs, None
    if not against.max(initial=0) <= _FAR:
        against, beyond = np.minimum(against, _FAR), np.maximum(against - _FAR, 0) / _BITS
    odds = np.exp2(against, against)
    totals = odds + 1
    return totals, beyond, np.copysign(np.divide(odds, totals, odds), signs, odds)[None]
