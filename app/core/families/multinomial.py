"""Softmax regression on three classes or more."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from app.core.families.classification import Classifier, pearson_residuals
from app.core.families.family import Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.reports import Metrics
from app.core.table import Floats, Ints


class Multinomial(Classifier):
    max_curvature: ClassVar = 0.5

    kind: Literal["multinomial"] = "multinomial"
    classes: Annotated[int, Field(ge=3)]

    @property
    def count(self) -> int:
        return self.classes

    def outputs(self, penalized: bool = False) -> int:
        """The first class is the reference, except under a penalty, which treats all alike."""
        return self.classes - (not penalized)

    def loss(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The loss is −log P(the row's class). Its slopes are Pₖ, less 1 for that class."""
        logits = self.logits(eta)
        observed_cells = y.astype(np.intp) * len(y) + np.arange(len(y))
        losses = -logits.take(observed_cells)
        slopes = np.exp(logits, logits)
        totals = slopes.sum(axis=0)
        losses += np.log(totals)
        slopes /= totals
        slopes.reshape(-1)[observed_cells] -= 1
        return losses, slopes[self.classes - len(eta) :]

    def curvature(self, y: Floats, eta: Floats) -> Iterator[Floats]:
        """The curvature between the outputs k and l is Pₖ·(δₖₗ − Pₗ)."""
        p = self.probabilities(eta)[-len(eta) :]
        pairs = combinations_with_replacement(range(len(eta)), 2)
        return (p[k] * ((k == other) - p[other]) for k, other in pairs)

    def choose(self, eta: Floats) -> Ints:
        return np.asarray(self.logits(eta).argmax(axis=0))

    def predict(self, eta: Floats, threshold: float | None = None) -> tuple[Ints, Floats]:
        probabilities = self.probabilities(eta)
        return probabilities.argmax(axis=0), probabilities

    def metrics(self, fitted: FittedValues) -> Metrics:
        return self.confusion_metrics(fitted)[0]

    def residuals(self, rows: Fitted) -> Residuals:
        # Each row is treated as a success of its own class, so that it has just one residual.
        probabilities = self.probabilities(rows.eta)[rows.y.astype(np.intp), np.arange(len(rows.y))]
        return pearson_residuals(rows, np.ones(len(probabilities)), probabilities)
