"""How well predictions rank the rows: the areas under two classes' curves, and the Gini index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from app.core.data.batches import even_slices
from app.core.data.rows import Each
from app.core.table import Floats, Ints

# A piece has the linear predictors of some rows of one class, and their weights if they have any.
Piece: TypeAlias = tuple[Floats, Floats | None]


@dataclass(frozen=True)
class Ranked:
    """The rows of one class, in rising order of η."""

    eta: Floats
    weights: Floats | None

    @staticmethod
    def of(pieces: Sequence[Piece]) -> "Ranked":
        eta = np.concatenate([eta for eta, _ in pieces])
        if not (weights := [own for _, own in pieces if own is not None]):
            eta.sort()
            return Ranked(eta, None)
        order = eta.argsort()
        return Ranked(eta[order], np.concatenate(weights)[order])

    @cached_property
    def _tails(self) -> Floats:
        assert self.weights is not None
        return np.append(self.weights[::-1].cumsum()[::-1], 0)

    def weight_from(self, places: Ints | int) -> Floats:
        """The total weight of the row at each place and of all the rows after it."""
        if self.weights is None:
            return np.subtract(len(self.eta), places, dtype=float)
        return np.asarray(self._tails.take(places))


@dataclass(frozen=True)
class Ranking:
    negatives: Ranked
    positives: Ranked

    @staticmethod
    def of(blocks: Sequence[list[Piece]], each: Each = map) -> "Ranking":
        """Sorts the pieces that `by_class` gave for each block."""
        return Ranking(*each(Ranked.of, [*zip(*blocks, strict=True)]))

    @cached_property
    def slack(self) -> float:
        """Values of η this close count as tied, because equal rows can be rounded differently."""
        eta = max(self.negatives.eta, self.positives.eta, key=len)
        return 1e-11 * float(max(-eta[len(eta) // 10], eta[-1 - len(eta) // 10]))

    def areas(self, each: Each = map) -> tuple[float, float]:
        """Returns the AUC and the average precision.

        The AUC is the chance that a positive row ranks above a negative one, with ties as half.
        The average precision is the mean over the positive rows, each at its own threshold.
        """
        low, high = self.negatives, self.positives
        lost, precision = sum(each(self._sums, even_slices(len(high.eta), 65_536)), np.zeros(2))
        weight = high.weight_from(0)
        return float(1 - lost / weight / low.weight_from(0)), float(precision / weight)

    def _sums(self, own: slice) -> Floats:
        """For some positive rows, sums the negative weight above them and their precisions."""
        low, high = self.negatives, self.positives
        least, most = high.eta[own] - self.slack, high.eta[own] + self.slack
        beaten = _places(low.eta, least)
        tied = low.eta.take(beaten, mode="clip") <= most if len(low.eta) else beaten < 0
        false = low.weight_from(beaten)
        lost = false.copy()
        lost[tied] = (false[tied] + low.weight_from(low.eta.searchsorted(most[tied], "right"))) / 2
        firsts = np.arange(own.start, own.stop)
        firsts[0] = high.eta.searchsorted(least[0])
        firsts[1:] *= least[1:] > high.eta[own][:-1]
        found = high.weight_from(np.maximum.accumulate(firsts))
        both = np.array([lost, found / (found + false)])
        return np.asarray(both.sum(axis=1) if high.weights is None else both @ high.weights[own])


def normalized_gini(y: Floats, eta: Floats, weights: Floats | None) -> float:
    """The index is cov(y, F(η)) / cov(y, F(y)), where F is a row's weighted mid-rank.

    It is the area between the diagonal and the Lorenz curve of y in the order of η, as a share of
    that area in the order of y itself. Rows with equal predictions share one rank.
    The index is NaN if y is constant.
    """
    centred = y - y[0]
    centred -= np.average(centred, weights=weights)
    order = eta.argsort()
    if weights is None:
        ranks = np.arange(len(y), dtype=float)
        best = np.sort(centred) @ ranks
    else:
        ranks, by_y = weights[order].cumsum() - weights[order] / 2, centred.argsort()
        centred *= weights
        best = centred[by_y] @ (weights[by_y].cumsum() - weights[by_y] / 2)
    ordered = eta.take(order)
    slack = 1e-11 * max(-ordered[len(y) // 10], ordered[-1 - len(y) // 10])
    if not (rises := ordered[1:] - ordered[:-1] > slack).all():
        ties = np.append(0, rises.cumsum())
        own = np.ones(len(y)) if weights is None else weights[order]
        ranks = (np.bincount(ties, own * ranks) / np.bincount(ties, own))[ties]
    return float(centred.take(order) @ ranks / best)


def by_class(eta: Floats, y: Floats, weights: Floats | None) -> list[Piece]:
    masks = y == 0, y == 1
    return [
        (eta.compress(own), None if weights is None else weights.compress(own)) for own in masks
    ]


def _places(ordered: Floats, keys: Floats) -> Ints:
    """A quicker `searchsorted` for sorted keys, as a stable sort merges the two in one pass."""
    start, stop = ordered.searchsorted(keys[[0, -1]])
    merged = np.concatenate([keys, ordered[start:stop]]).argsort(kind="stable")
    return np.asarray(np.flatnonzero(merged < len(keys)) - np.arange(-start, len(keys) - start))
