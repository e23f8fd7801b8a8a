"""The rows of two classes in the order of their scores, which every threshold is a cut of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.table import Floats, Ints, Mask


@dataclass(frozen=True)
class Ranked:
    """The rows of one class, the lowest score first."""

    eta: Floats
    weights: Floats | None

    @staticmethod
    def of(eta: Floats, weights: Floats | None, own: Mask) -> "Ranked":
        eta = eta.compress(own)
        if weights is None:
            eta.sort()
            return Ranked(eta, None)
        order = eta.argsort()
        return Ranked(eta[order], weights.compress(own)[order])

    @cached_property
    def _tails(self) -> Floats:
        assert self.weights is not None
        return np.append(self.weights[::-1].cumsum()[::-1], 0)

    def weight_from(self, places: Ints | int) -> Floats:
        """Of the row at each place and all that follow it."""
        if self.weights is None:
            return np.subtract(len(self.eta), places, dtype=float)
        return np.asarray(self._tails.take(places))


@dataclass(frozen=True)
class Ranking:
    negatives: Ranked
    positives: Ranked

    @staticmethod
    def of(eta: Floats, y: Floats, weights: Floats | None) -> "Ranking":
        return Ranking(Ranked.of(eta, weights, y == 0), Ranked.of(eta, weights, y == 1))

    @cached_property
    def _places(self) -> Ints:
        """For each positive row, how many negative ones score less."""
        return self.negatives.eta.searchsorted(self.positives.eta)

    def auc(self) -> float | None:
        """The chance that a positive row outscores a negative one; a tie is a half."""
        low, high = self.negatives, self.positives
        if not len(low.eta) or not len(high.eta):
            return None
        past, tied = self._places.copy(), low.eta.take(self._places, mode="clip") == high.eta
        past[tied] = low.eta.searchsorted(high.eta[tied], "right")
        lost = low.weight_from(self._places) + low.weight_from(past)
        return float(1 - np.average(lost, weights=high.weights) / low.weight_from(0) / 2)

    def average_precision(self) -> float:
        """The mean, over the positive rows, of the precision at a threshold of their own score."""
        high = self.positives
        if not len(high.eta):
            return np.nan
        first_of_ties = np.arange(len(high.eta))
        first_of_ties[1:] *= high.eta[1:] != high.eta[:-1]
        found = high.weight_from(np.maximum.accumulate(first_of_ties))
        precisions = found / (found + self.negatives.weight_from(self._places))
        return float(np.average(precisions, weights=high.weights))
