"""What the classifiers share. Their cost J is the mean of −log P(the row's class)."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from app.core.families.family import Family, Residuals
from app.core.families.fitted import Fitted, FittedValues
from app.core.reports import ClassificationMetrics
from app.core.table import Floats, Ints


class Classifier(Family):
    link: ClassVar = "logit"
    separated: ClassVar = "classes"

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of classes."""

    @abstractmethod
    def choose(self, eta: Floats) -> Ints:
        """The index of each row's predicted class."""

    def logits(self, eta: Floats) -> Floats:
        """Every class's logit, less the row's largest. A reference class starts at 0."""
        logits = np.zeros((self.count, eta.shape[1]))
        logits[self.count - len(eta) :] = eta
        logits -= logits.max(axis=0)
        return logits

    def probabilities(self, eta: Floats) -> Floats:
        """The softmax of the logits, as (classes × rows). For two classes it is the sigmoid."""
        odds = np.exp(self.logits(eta))
        odds /= odds.sum(axis=0)
        return odds

    def margins(self, y: Floats, direction: Floats) -> tuple[float, float]:
        logits = self.logits(direction)
        return -logits[y.astype(np.intp), np.arange(len(y))].min(), -logits.min()

    def outcomes(self, y: Floats) -> tuple[Ints, int]:
        return y.astype(np.intp) + 1, self.count + 1

    def confusion_metrics(self, fitted: FittedValues) -> tuple[ClassificationMetrics, float, float]:
        """Returns the metrics that any classifier has, the Brier score and the bias.

        The last two are the means of (P − y)² and of P − y for the last class. P − y is the loss's
        slope in the last output, so they need no further pass.
        """

        def sums(rows: Fitted) -> Floats:
            loss, slopes = self.summed_loss(rows.y, rows.eta, rows.weights)
            cells = rows.y.astype(np.intp) * self.count + self.choose(rows.eta)
            confusion = np.bincount(cells, rows.weights, self.count**2)
            first = [loss, rows.total(slopes[-1] ** 2), rows.total(slopes[-1])]
            return np.append([*first, rows.weights is not None], confusion)

        totals = np.sum(fitted.map(sums), axis=0)
        loss, squares, errors, weighted = totals[:4]
        confusion = totals[4:].reshape(self.count, -1)
        weight = confusion.sum()
        metrics = ClassificationMetrics(
            rows=fitted.rows,
            cost=loss / weight,
            log_loss=loss / weight,
            accuracy=confusion.trace() / weight,
            confusion=confusion.astype(float if weighted else int).tolist(),
        )
        return metrics, float(squares / weight), float(errors / weight)


def pearson_residuals(rows: Fitted, actual: Floats, fitted: Floats) -> Residuals:
    """Pearson's residuals of an outcome of 0 or 1, (y − P)/√(P·(1 − P))."""
    spreads = np.sqrt(fitted * (1 - fitted))
    return Residuals(actual, fitted, (actual - fitted) * rows.root_precisions / spreads)
