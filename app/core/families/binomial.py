"""Logistic regression on two classes: η is the log odds of the second."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.families.classification import Classifier, pearson_residuals
from app.core.families.family import Residuals
from app.core.families.scores import Scored, Scores
from app.core.reports import Metrics
from app.core.table import Floats, Ints, Mask


class Binomial(Classifier):
    most_curvature: ClassVar = 0.25

    kind: Literal["binomial"] = "binomial"
    threshold: float | None = Field(default=None, exclude=True)

    @property
    def count(self) -> int:
        return 2

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """−log sigmoid(±η), written so that no exponent is positive. Its slope is P − y."""
        signs = 1 - 2 * y
        against = eta[0] * signs
        odds = np.exp(-np.abs(against))
        totals = odds + 1
        slopes = np.maximum(odds, against > 0, odds)
        slopes *= signs
        slopes /= totals
        return np.log(totals, totals) + np.maximum(against, 0), slopes[None]

    def curvature(self, y: Floats, eta: Floats) -> list[Floats]:
        """P·(1 − P)."""
        odds = np.exp(-np.abs(eta[0]))
        return [odds / (1 + odds) ** 2]

    def choose(self, eta: Floats) -> Ints:
        if self.threshold is not None:
            return self.predict(eta, self.threshold)[0]
        return np.asarray(eta[0] >= 0, np.intp)

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Ints, Floats]:
        probabilities = self.probabilities(eta)
        chosen = probabilities[1] >= (0.5 if threshold is None else threshold)
        return chosen.astype(np.intp), probabilities

    def metrics(self, scores: Scores) -> Metrics:
        (eta, y), weights = scores.gather(lambda rows: np.vstack([rows.eta, rows.y]))
        return self.counted_metrics(scores, auc=_auc(eta, y == 1, weights))

    def residuals(self, rows: Scored) -> Residuals:
        return pearson_residuals(rows, rows.y, self.probabilities(rows.eta)[1])


def _auc(eta: Floats, second: Mask, weights: Floats | None) -> float | None:
    """The chance that a row of the second class outscores one of the first; a tie is a half."""
    (low, low_weights), (high, high_weights) = (
        _sorted(eta.compress(own), None if weights is None else weights.compress(own))
        for own in (~second, second)
    )
    if not len(low) or not len(high):
        return None
    below = np.arange(len(low) + 1.0) if low_weights is None else np.append(0, low_weights.cumsum())
    first = low.searchsorted(high)
    last, tied = first.copy(), low.take(first, mode="clip") == high
    last[tied] = low.searchsorted(high[tied], "right")
    beaten = below.take(first) + below.take(last)
    return float(np.average(beaten, weights=high_weights) / below[-1] / 2)


def _sorted(eta: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
    if weights is None:
        return np.sort(eta), None
    order = eta.argsort()
    return eta[order], weights[order]
