"""Logistic regression on two classes. η is the log odds of the second, or positive, class."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.families.classification import Classifier, pearson_residuals
from app.core.families.family import Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.reports import Metrics, finite
from app.core.table import Floats, Ints

# exp(η) is computed as 2^(η·log₂e), which takes half the time. The exponent is capped just below
# the point where that overflows.
_LOG2_E, _MAX_EXPONENT = math.log2(math.e), 1000


class Binomial(Classifier):
    max_curvature: ClassVar = 0.25

    kind: Literal["binomial"] = "binomial"
    # The second class is predicted from the probability `threshold` up. It is stored only if the
    # run stated one.
    threshold: float | None = Field(
        default=None, ge=0, le=1, exclude_if=lambda given: given is None
    )

    @property
    def count(self) -> int:
        return 2

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is log(1 + the odds against the row's class), and its slope is P − y."""
        totals, excess, slopes = _odds_against(y, eta)
        losses = np.log(totals, totals)
        return losses if excess is None else losses + excess, slopes

    def summed_loss(self, y: Floats, eta: Floats, weights: Floats | None) -> tuple[float, Floats]:
        """Logs are slow, so this takes one log of the product of every 16 rows, if it is finite."""
        if weights is None and len(y) > 2_000:
            (totals, excess, slopes), end = _odds_against(y, eta), len(y) // 16 * 16
            total = np.log(np.append(totals[:end].reshape(16, -1).prod(axis=0), totals[end:])).sum()
            if excess is None and math.isfinite(total):
                return total, slopes
        return super().summed_loss(y, eta, weights)

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """The curvature is P·(1 − P)."""
        odds = np.exp2(np.abs(eta[0]) * -_LOG2_E)
        return [odds / (1 + odds) ** 2]

    @property
    def effective_threshold(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    def positive(self, log_odds: Floats) -> Floats:
        """The positive class's probability. It equals that of `probabilities` to the last digit."""
        odds = np.exp(-np.abs(log_odds))
        return np.asarray(np.maximum(odds, log_odds >= 0) / (1 + odds))

    def choose(self, eta: Floats) -> Ints:
        chosen = eta[0] >= 0 if self.threshold is None else self.positive(eta[0]) >= self.threshold
        return np.asarray(chosen, np.intp)

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Ints, Floats]:
        probabilities = self.probabilities(eta)
        chosen = probabilities[1] >= (self.effective_threshold if threshold is None else threshold)
        return chosen.astype(np.intp), probabilities

    def metrics(self, fitted: FittedValues) -> Metrics:
        """A metric that is undefined is NaN, which JSON shows as null."""
        metrics, brier, bias = self.confusion_metrics(fitted)
        (_, false_positives), (false_negatives, true_positives) = np.array(metrics.confusion, float)
        auc, average_precision = fitted.ranking.areas(fitted.each)
        two_class_metrics = {
            "auc": finite(auc),
            "gini": finite(2 * auc - 1),
            "bias": bias,
            "brier": brier,
            "average_precision": average_precision,
            "precision": float(true_positives / (true_positives + false_positives)),
            "recall": float(true_positives / (true_positives + false_negatives)),
        }
        return metrics.model_copy(update=two_class_metrics)

    def residuals(self, rows: Fitted) -> Residuals:
        return pearson_residuals(rows, rows.y, self.probabilities(rows.eta)[1])


def _odds_against(y: Floats, eta: Floats) -> tuple[Floats, Floats | None, Floats]:
    """Returns 1 + the odds against each row's class, the excess log odds, and the slopes P − y.

    The excess is what the cap on the exponent cut off, and is None if the cap was not reached.
    """
    signs = y * (-2 * _LOG2_E)
    signs += _LOG2_E
    exponents, excess = eta[0] * signs, None
    if not exponents.max(initial=0) <= _MAX_EXPONENT:
        excess = np.maximum(exponents - _MAX_EXPONENT, 0) / _LOG2_E
        exponents = np.minimum(exponents, _MAX_EXPONENT)
    odds = np.exp2(exponents, exponents)
    totals = odds + 1
    return totals, excess, np.copysign(np.divide(odds, totals, odds), signs, odds)[None]
