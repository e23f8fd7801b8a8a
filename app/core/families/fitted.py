"""Fitted values: each row's target, linear predictor and weight, as a family needs them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Each, Rows, cached_by_chunk
from app.core.families.ranking import Piece, Ranking, by_class
from app.core.reports import WeightKind
from app.core.table import Floats, Ints, Mask

# Ranks and quantiles hold their values in memory, so longer tables are thinned to this many rows.
MAX_RANKED_ROWS = 10_000_000
# Intervals are checked and calibrated on a sample of at most about this many rows.
SAMPLED_ROWS = 30_000
Result = TypeVar("Result")


class WeightedRows:
    """What the weights of a block of rows mean. A case is one independent observation.

    A row of weight w is one case of variance σ²/w under `precision`, w cases of variance σ² under
    `frequency`, and one case of variance σ² that counts w times under `sampling`.
    """

    __slots__ = ()

    y: Floats
    weights: Floats | None
    weight_kind: WeightKind

    @property
    def weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @property
    def precisions(self) -> Floats | None:
        return self.weights if self.weight_kind == "precision" else None

    @property
    def root_precisions(self) -> Floats | float:
        """The factor that gives every row's residual the same variance."""
        return 1.0 if self.precisions is None else np.sqrt(self.precisions)

    @property
    def counts(self) -> Floats | float:
        """The number of cases in each row."""
        return self.weights if self.weights is not None and self.weight_kind == "frequency" else 1.0

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def case_weighted(self, values: Floats) -> Floats:
        """The values times the weight that each single case has in the fit."""
        return values if self.weight_kind == "frequency" else self.weighted(values)


@dataclass(slots=True)
class Fitted(WeightedRows):
    """The fitted values of one block of rows. For classes, `y` is the index of each row's class."""

    y: Floats
    # The linear predictor η = Xθ + offset has the shape (outputs × rows).
    eta: Floats
    weights: Floats | None = None
    offset: Floats | float = 0.0
    weight_kind: WeightKind = "precision"

    @property
    def weighted_residuals(self) -> Floats:
        """√w·(y − η), which has one variance in all rows under an identity link."""
        return np.asarray((self.y - self.eta[0]) * self.root_precisions)

    def total(self, values: Floats | float) -> float:
        if not isinstance(values, np.ndarray):
            return values * self.weight
        return float(values.sum() if self.weights is None else values @ self.weights)

    def mean(self, values: Floats) -> float:
        return self.total(values) / self.weight

    def noise_variance(self, residuals: Floats) -> float:
        """The mean squared residual of a case whose precision is 1."""
        return self.total(residuals**2) / (self.weight if self.precisions is None else len(self.y))

    def case_rows(self) -> Ints | None:
        """The rows of an unweighted sample of the cases, or None if the rows are one already.

        It is a systematic resample in proportion to the weights. Under sampling weights, it has
        Kish's effective size, (Σw)²/Σw².
        """
        if self.weights is None or self.weight_kind == "precision" or not len(self.y):
            return None
        shares = self.weights / self.weight
        size = self.weight if self.weight_kind == "frequency" else 1 / float(shares @ shares)
        size = round(min(size, SAMPLED_ROWS))
        return shares.cumsum().searchsorted((np.arange(size) + 0.5) / size)

    def take(self, rows: Ints | Mask | slice) -> "Fitted":
        weights = None if self.weights is None else self.weights[rows]
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return Fitted(self.y[rows], self.eta[:, rows], weights, offset, self.weight_kind)


# `FittedBlocks` yields a batch's fitted values a block at a time, which bounds their memory.
FittedBlocks: TypeAlias = Callable[[Batch], Iterable[Fitted]]


def joined(pieces: Sequence[Fitted]) -> Fitted:
    offsets = [one.offset for one in pieces if isinstance(one.offset, np.ndarray)]
    weights = [one.weights for one in pieces if one.weights is not None]
    return Fitted(
        np.concatenate([one.y for one in pieces]),
        np.concatenate([one.eta for one in pieces], axis=1),
        np.concatenate(weights) if weights else None,
        np.concatenate(offsets) if offsets else 0.0,
        pieces[0].weight_kind,
    )


@lru_cache(64)
def stratified_indices(size: int, share: float) -> Ints:
    """A stratified sample of row indices: evenly spread, but out of step with any cycle."""
    count = min(math.ceil(size * share), size)
    edges = np.arange(count + 1) * size // max(count, 1)
    return np.random.default_rng(size).integers(edges[:-1], edges[1:])


class Squares(NamedTuple):
    """The square roots of the residual and total sums of squares, which do not overflow."""

    error: float
    spread: float


class ErrorTotals(NamedTuple):
    """The weighted sums of 1, |η − y| and η − y, and a sample that the same pass has drawn."""

    weight: float
    absolute: float
    signed: float
    sample: list[Fitted]


@dataclass(frozen=True)
class FittedValues:
    """The fitted values of a table, computed in passes. Each fold may have its own model."""

    sources: Sequence[tuple[Rows, FittedBlocks]]
    rows: int
    intercept: bool
    # `parameters` counts the coefficients that were fitted to these rows, and is None for rows that
    # were held out.
    parameters: int | None = None
    # Least squares takes its sums of squares from the R factor, which is more exact than a pass.
    squares: Squares | None = None
    # `log_target` says whether `y` and η are logs of the target and of its prediction.
    log_target: bool = False
    # `sorts_all` says whether metrics that sort the rows take all of them, even where a sample
    # would be quicker.
    sorts_all: bool = False
    # If all the rows are in memory as one `block`, no pass is needed.
    block: Fitted | None = None
    # The degrees of freedom of training rows depend on the kind of weights and on their total.
    weight_kind: WeightKind = "precision"
    total_weight: float = math.nan

    @staticmethod
    def of(
        block: Fitted, rows: Rows, intercept: bool = True, log_target: bool = False
    ) -> "FittedValues":
        """Wraps one block that is in memory. `rows` only lend their workers."""
        sources = [(rows, lambda _: [block])]
        size = len(block.y)
        return FittedValues(
            sources, size, intercept, log_target=log_target, sorts_all=True, block=block
        )

    @property
    def cases(self) -> int:
        """The number of independent observations."""
        return round(self.total_weight) if self.weight_kind == "frequency" else self.rows

    @property
    def residual_df(self) -> int | None:
        """The residual degrees of freedom."""
        return None if self.parameters is None else max(self.cases - self.parameters, 0)

    @property
    def residual_weight(self) -> float:
        """The divisor that turns a weighted sum of squared residuals into a variance, or NaN."""
        degrees = self.cases if self.residual_df is None else self.residual_df or math.nan
        return degrees * (self.total_weight / self.rows if self.weight_kind == "sampling" else 1)

    @cached_property
    def error_totals(self) -> ErrorTotals:
        """What the R factor cannot give a least-squares fit. One pass finds all of it."""
        share = SAMPLED_ROWS / self.rows

        def measure(rows: Fitted) -> tuple[float, float, float, Fitted]:
            some = rows.take(stratified_indices(len(rows.y), share))
            errors = rows.eta[0] - rows.y
            signed = rows.total(errors)
            return rows.weight, rows.total(np.abs(errors, errors)), signed, some

        weights, absolute, signed, sample = zip(*self.map(measure), strict=True)
        return ErrorTotals(np.sum(weights), np.sum(absolute), np.sum(signed), [*sample])

    @property
    def sample(self) -> list[Fitted]:
        """A sample of the rows of each block. No block has rows of two folds."""
        return self.error_totals.sample

    @cached_property
    def ranking(self) -> Ranking:
        """The rows of two classes in order of η. Their metrics and tables share this one sort."""
        thinning = self._thinning

        def split(rows: Fitted) -> list[Piece]:
            weights = None if rows.weights is None else rows.weights[thinning]
            return by_class(rows.eta[0, thinning], rows.y[thinning], weights)

        return Ranking.of(self.map(split), self.each)

    @property
    def each(self) -> Each:
        return self.sources[0][0].workers.each(self.rows)

    @property
    def _thinning(self) -> slice:
        """The slice of every k-th row that leaves at most about `MAX_RANKED_ROWS` rows."""
        return slice(None, None, 1 + self.rows // MAX_RANKED_ROWS)

    def kept(self, outputs: int = 1) -> "FittedValues":
        """The same values, kept in memory between passes if there is room."""
        if not self.sources[0][0].can_keep(self.rows * outputs):
            return self

        def once(blocks: FittedBlocks) -> FittedBlocks:
            return cached_by_chunk(lambda batch: [*blocks(batch)])

        return replace(self, sources=[(rows, once(blocks)) for rows, blocks in self.sources])

    def map(self, measure: Callable[[Fitted], Result]) -> list[Result]:
        """Applies `measure` to each block that has rows."""
        if self.block is not None:
            with np.errstate(all="ignore"):
                return [measure(self.block)]

        def measures(blocks: FittedBlocks) -> Callable[[Batch], list[Result]]:
            return lambda batch: [measure(block) for block in blocks(batch) if len(block.y)]

        return [block for rows, blocks in self.sources for block in rows.flat_map(measures(blocks))]

    def totals(self, measure: Callable[[Fitted], Sequence[Floats | float]]) -> list[float]:
        """The total weight, followed by the weighted sum of each value that `measure` gives."""
        each = self.map(lambda rows: [rows.weight, *map(rows.total, measure(rows))])
        return list(np.sum(each, axis=0))

    def gather(
        self, measure: Callable[[Fitted], Floats], by_case: bool = False
    ) -> tuple[Floats, Floats | None]:
        """The values that `measure` gives, with the rows along the last axis, and their weights.

        `by_case` ignores precision weights, for values that those have standardized already.
        """
        thinning = self._thinning

        def thinned(rows: Fitted) -> tuple[Floats, Floats | None]:
            weights = None if by_case and rows.precisions is not None else rows.weights
            weights = None if weights is None else weights[thinning].copy()
            return np.ascontiguousarray(measure(rows)[..., thinning]), weights

        values, weights = zip(*self.map(thinned), strict=True)
        return np.hstack(values), None if weights[0] is None else np.hstack(weights)


def quantile_of(values: Floats, weights: Floats | None, share: float) -> float:
    """The weighted quantile. If it falls exactly between two values, it is their mean."""
    if weights is None:
        rank = share * len(values)
        low, high = max(math.ceil(rank) - 1, 0), min(int(rank), len(values) - 1)
        # With one place to find, numpy's partition is several times quicker than with two.
        parted = np.partition(values, high)
        return float(parted[high] if low == high else (parted[:high].max() + parted[high]) / 2)
    order = values.argsort()
    cumulative = weights[order].cumsum()
    ends = cumulative.searchsorted(share * cumulative[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order.take(ends, mode="clip")].mean())
