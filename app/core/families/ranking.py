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
        if not (weights := [of_piece for _, of_piece in pieces if of_piece is not None]):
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
        return _tie_tolerance(max(self.negatives.eta, self.positives.eta, key=len))

    def areas(self, each: Each = map) -> tuple[float, float]:
        """Returns the AUC and the average precision.

        The AUC is the chance that a positive row ranks above a negative one, with ties as half
        (the Mann–Whitney statistic).
        The average precision is the mean over the positive rows, each at its own threshold.
        """
        negatives, positives = self.negatives, self.positives
        discordant, precision = sum(
            each(self._area_sums, even_slices(len(positives.eta), 65_536)), np.zeros(2)
        )
        weight = positives.weight_from(0)
        return float(1 - discordant / weight / negatives.weight_from(0)), float(precision / weight)

    def _area_sums(self, rows: slice) -> Floats:
        """Sums two terms over these positive `rows`, each with its own η as the threshold.

        The first is the weight of the negative rows that rank above it, with ties as half. The
        second is the precision, TP/(TP + FP).
        """
        negatives, positives = self.negatives, self.positives
        lower = positives.eta[rows] - self.slack
        upper = positives.eta[rows] + self.slack
        below = _search_sorted_keys(negatives.eta, lower)
        tied = negatives.eta.take(below, mode="clip") <= upper if len(negatives.eta) else below < 0
        false_positives = negatives.weight_from(below)
        discordant = false_positives.copy()
        strictly_above = negatives.weight_from(negatives.eta.searchsorted(upper[tied], "right"))
        discordant[tied] = (false_positives[tied] + strictly_above) / 2
        # Tied positive rows share a threshold, so each counts from the first row of its tie.
        first_tied = np.arange(rows.start, rows.stop)
        first_tied[0] = positives.eta.searchsorted(lower[0])
        first_tied[1:] *= lower[1:] > positives.eta[rows][:-1]
        true_positives = positives.weight_from(np.maximum.accumulate(first_tied))
        both = np.array([discordant, true_positives / (true_positives + false_positives)])
        return np.asarray(
            both.sum(axis=1) if positives.weights is None else both @ positives.weights[rows]
        )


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
    if not (rises := ordered[1:] - ordered[:-1] > _tie_tolerance(ordered)).all():
        ties = np.append(0, rises.cumsum())
        ordered_weights = np.ones(len(y)) if weights is None else weights[order]
        mid_ranks = np.bincount(ties, ordered_weights * ranks) / np.bincount(ties, ordered_weights)
        ranks = mid_ranks[ties]
    return float(centred.take(order) @ ranks / best)


def _tie_tolerance(ordered: Floats) -> float:
    """The rounding error of sorted values of η. Their outer deciles set it, and not outliers."""
    tenth = len(ordered) // 10
    return 1e-11 * float(max(-ordered[tenth], ordered[-1 - tenth]))


def by_class(eta: Floats, y: Floats, weights: Floats | None) -> list[Piece]:
    masks = y == 0, y == 1
    return [
        (eta.compress(mask), None if weights is None else weights.compress(mask)) for mask in masks
    ]


def _search_sorted_keys(ordered: Floats, keys: Floats) -> Ints:
    """A quicker `searchsorted` for sorted keys, as a stable sort merges the two in one pass."""
    start, stop = ordered.searchsorted(keys[[0, -1]])
    merged = np.concatenate([keys, ordered[start:stop]]).argsort(kind="stable")
    return np.asarray(np.flatnonzero(merged < len(keys)) - np.arange(-start, len(keys) - start))
