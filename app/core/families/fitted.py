"""Rows as a family sees them: each one's target, linear predictor and weight."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Each, Rows, remembered
from app.core.families.ranking import Piece, Ranking, by_class
from app.core.table import Floats, Ints, Mask

# Ranks and quantiles need their values in memory, so past this many they take evenly spaced rows.
MAX_RANKED_ROWS = 10_000_000
# Intervals are checked and calibrated on about this many rows, at most.
SAMPLED_ROWS = 30_000
Result = TypeVar("Result")


@dataclass(slots=True)
class Fitted:
    """One block of rows. For classes, `y` is the place of each row's class."""

    y: Floats
    # The linear predictor η = Hw + offset: (outputs × rows).
    eta: Floats
    weights: Floats | None = None
    offset: Floats | float = 0.0

    @property
    def weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @property
    def root_weights(self) -> Floats | float:
        return 1.0 if self.weights is None else np.sqrt(self.weights)

    def total(self, values: Floats | float) -> float:
        if not isinstance(values, np.ndarray):
            return values * self.weight
        return float(values.sum() if self.weights is None else values @ self.weights)

    def mean(self, values: Floats) -> float:
        return self.total(values) / self.weight

    def take(self, rows: Ints | Mask | slice) -> "Fitted":
        weights = None if self.weights is None else self.weights[rows]
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return Fitted(self.y[rows], self.eta[:, rows], weights, offset)


# A batch's rows, a block at a time.
Scorer: TypeAlias = Callable[[Batch], Iterable[Fitted]]


def joined(pieces: Sequence[Fitted]) -> Fitted:
    offsets = [one.offset for one in pieces if isinstance(one.offset, np.ndarray)]
    weights = [one.weights for one in pieces if one.weights is not None]
    return Fitted(
        np.concatenate([one.y for one in pieces]),
        np.concatenate([one.eta for one in pieces], axis=1),
        np.concatenate(weights) if weights else None,
        np.concatenate(offsets) if offsets else 0.0,
    )


@lru_cache(64)
def spread_places(size: int, share: float) -> Ints:
    """That share of the rows, from all along them, but out of step with any cycle in them."""
    count = min(math.ceil(size * share), size)
    edges = np.arange(count + 1) * size // max(count, 1)
    return np.random.default_rng(size).integers(edges[:-1], edges[1:])


class Squares(NamedTuple):
    """The square roots of the residual and total sums of squares, which do not overflow."""

    error: float
    spread: float


@dataclass(frozen=True)
class FittedValues:
    """Passes over scored rows. They may come from several models, as those of folds do."""

    sources: Sequence[tuple[Rows, Scorer]]
    rows: int
    intercept: bool
    # How many coefficients were fitted to these very rows, if any were.
    parameters: int | None = None
    # Where a summary has them more exactly than a pass would.
    squares: Squares | None = None
    # Whether `y` and η are logs of the target and of its prediction.
    log_target: bool = False
    # Whether metrics that sort the rows take all of them, even where a sample would be quicker.
    sorts_all: bool = False
    # If every row is in this one block, no pass is needed.
    block: Fitted | None = None

    @staticmethod
    def of(
        scored: Fitted, rows: Rows, intercept: bool = True, log_target: bool = False
    ) -> "FittedValues":
        """Wraps one block that is in memory. `rows` only lend their workers."""
        sources = [(rows, lambda _: [scored])]
        size = len(scored.y)
        return FittedValues(
            sources, size, intercept, log_target=log_target, sorts_all=True, block=scored
        )

    @property
    def residual_df(self) -> int | None:
        """The residual degrees of freedom."""
        return None if self.parameters is None else max(self.rows - self.parameters, 0)

    @cached_property
    def survey(self) -> tuple[float, float, list[Fitted], float]:
        """The rows' weight, their summed |η − y|, the `sample`, and their summed η − y."""
        share = SAMPLED_ROWS / self.rows

        def measure(rows: Fitted) -> tuple[float, float, Fitted, float]:
            some = rows.take(spread_places(len(rows.y), share))
            errors = rows.eta[0] - rows.y
            signed = rows.total(errors)
            return rows.weight, rows.total(np.abs(errors, errors)), some, signed

        weights, absolute, sample, signed = zip(*self.map(measure), strict=True)
        return np.sum(weights), np.sum(absolute), [*sample], np.sum(signed)

    @property
    def sample(self) -> list[Fitted]:
        """Some rows of each block. No block has rows of two folds."""
        return self.survey[2]

    @cached_property
    def ranking(self) -> Ranking:
        """For two classes: the one sort that their metrics and tables share."""
        every = self._every

        def split(rows: Fitted) -> list[Piece]:
            weights = None if rows.weights is None else rows.weights[every]
            return by_class(rows.eta[0, every], rows.y[every], weights)

        return Ranking.of(self.map(split), self.each)

    @property
    def each(self) -> Each:
        return self.sources[0][0].workers.each(self.rows)

    @property
    def _every(self) -> slice:
        return slice(None, None, 1 + self.rows // MAX_RANKED_ROWS)

    def kept(self, outputs: int = 1) -> "FittedValues":
        """For many passes: if they are few enough, the rows are scored only once."""
        if not self.sources[0][0].can_keep(self.rows * outputs):
            return self

        def once(score: Scorer) -> Scorer:
            return remembered(lambda batch: [*score(batch)])

        return replace(self, sources=[(rows, once(score)) for rows, score in self.sources])

    def map(self, measure: Callable[[Fitted], Result]) -> list[Result]:
        """What `measure` gives for each block that has rows."""
        if self.block is not None:
            with np.errstate(all="ignore"):
                return [measure(self.block)]

        def measures(score: Scorer) -> Callable[[Batch], list[Result]]:
            return lambda batch: [measure(one) for one in score(batch) if len(one.y)]

        return [one for rows, score in self.sources for one in rows.flat_map(measures(score))]

    def totals(self, measure: Callable[[Fitted], Sequence[Floats | float]]) -> list[float]:
        """The rows' weight, and then the weighted sum of each thing measured."""
        each = self.map(lambda rows: [rows.weight, *map(rows.total, measure(rows))])
        return list(np.sum(each, axis=0))

    def gather(self, measure: Callable[[Fitted], Floats]) -> tuple[Floats, Floats | None]:
        """Each row's values (the last axis runs over the rows), with the rows' weights."""
        every = self._every

        def thinned(rows: Fitted) -> tuple[Floats, Floats | None]:
            weights = None if rows.weights is None else rows.weights[every].copy()
            return np.ascontiguousarray(measure(rows)[..., every]), weights

        values, weights = zip(*self.map(thinned), strict=True)
        return np.hstack(values), None if weights[0] is None else np.hstack(weights)


def quantile_of(values: Floats, weights: Floats | None, share: float) -> float:
    """As if each value stood as many times as its weight; halfway between two that tie for it."""
    if weights is None:
        rank = share * len(values)
        low, high = max(math.ceil(rank) - 1, 0), min(int(rank), len(values) - 1)
        # With one place to find, numpy's partition is several times quicker than with two.
        parted = np.partition(values, high)
        return float(parted[high] if low == high else (parted[:high].max() + parted[high]) / 2)
    order = values.argsort()
    reached = weights[order].cumsum()
    ends = reached.searchsorted(share * reached[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order.take(ends, mode="clip")].mean())
