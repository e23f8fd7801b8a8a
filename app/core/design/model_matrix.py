"""The model matrix that a fit passes over, with its response, a block of rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain, combinations_with_replacement
from typing import TypeVar

import numpy as np

from app.core.data.batches import Batch, even_slices
from app.core.data.rows import KEPT_VALUES, Rows, add_up
from app.core.design.block import Block, Linear
from app.core.design.design import Design, block_rows_for
from app.core.design.finite import non_finite
from app.core.design.gram import Gram
from app.core.design.response import Response, linear_predictor
from app.core.errors import InvalidError
from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues, WeightedRows, stratified_indices
from app.core.formula.terms import INTERCEPT
from app.core.linalg.matrices import Matrix, compact, dense
from app.core.reports import Metrics, WeightKind
from app.core.table import Floats, Frame, Ints

Result = TypeVar("Result")


@dataclass(slots=True)
class ModelBlock(WeightedRows):
    features: Block
    y: Floats
    weights: Floats | None
    offset: Floats | None
    weight_kind: WeightKind

    def values_held(self) -> int:
        return self.features.values_held() + len(self.y)

    def eta(self, linear: Linear) -> Floats:
        return linear_predictor(self.features, linear, self.offset)

    def fitted(self, linear: Linear) -> Fitted:
        offset = 0.0 if self.offset is None else self.offset
        return Fitted(self.y, self.eta(linear), self.weights, offset, self.weight_kind)

    def take(self, rows: slice | Ints) -> "ModelBlock":
        weights = None if self.weights is None else self.weights[rows]
        offset = None if self.offset is None else self.offset[rows]
        return ModelBlock(self.features.take(rows), self.y[rows], weights, offset, self.weight_kind)


def model_block(
    design: Design, response: Response, rows: Batch, in_place: bool = False
) -> ModelBlock:
    return ModelBlock(
        design.block_in_place(rows) if in_place else design.block(rows, rows.size),
        response.observed(rows),
        response.weights_of(rows),
        response.offset_of(rows, rows.size),
        response.weight_kind,
    )


def model_blocks(
    design: Design, response: Response, batch: Batch, in_place: bool = False
) -> Iterator[ModelBlock]:
    most = design.rows_in_place if in_place and batch.is_run else design.block_rows
    # With many classes, η is wider than H.
    most = min(most, block_rows_for(response.family.outputs()))
    return (model_block(design, response, part, in_place) for part in batch.split(most))


def _kept(make: Callable[[Batch], Iterable[ModelBlock]]) -> Callable[[Batch], Iterable[ModelBlock]]:
    """Caches each chunk's blocks while there is room. Its first block gives a chunk's size."""
    kept: dict[int, list[ModelBlock]] = {}
    held: list[int] = []

    def blocks(batch: Batch) -> Iterable[ModelBlock]:
        if batch.chunk not in kept:
            first = next(others := iter(make(batch)))
            values = first.values_held() * batch.size // max(len(first.y), 1)
            if sum(held) + values > KEPT_VALUES:
                return chain(iter([first]), others)
            held.append(values)
            kept[batch.chunk] = [first, *others]
        return kept[batch.chunk]

    return blocks


@dataclass(frozen=True)
class ModelMatrix:
    """The matrix X of some rows, computed from their stored columns a block at a time.

    Its columns are the design's features or, in a matrix from `over`, combinations of them.
    """

    design: Design
    response: Response
    rows: Rows
    # A matrix that `keeps` its blocks caches them between passes, as far as there is room.
    keeps: bool = False
    # An `in_place` matrix reads columns where they are stored, to save a copy. See `InPlaceBlock`.
    in_place: bool = False
    # The coordinates write each column as a combination of the re-orthogonalized features.
    coordinates: Matrix | None = None

    @property
    def intercept(self) -> bool:
        return self.design.terms[0] == INTERCEPT

    def over(self, change: Matrix) -> "ModelMatrix":
        """Returns the matrix X·`change`, which shares this one's cached blocks."""
        if self.coordinates is not None:
            change = self.coordinates @ change
        elif self.design.reorthogonalization:
            change = self.design.reorthogonalization.solve(dense(change))
        other = replace(self, coordinates=compact(change))
        vars(other)["_for_products"] = self._for_products
        return other

    def linear(self, coefficients: Floats) -> Linear:
        """Returns the function x·θ of a row x, for each row θ of `coefficients`."""
        if self.coordinates is not None:
            coefficients = (self.coordinates @ coefficients.T).T
        elif self.design.reorthogonalization:
            coefficients = self.design.reorthogonalization.solve(coefficients.T).T
        return self.design.linear(coefficients)

    def by_column(self, sums: Floats) -> Floats:
        """Returns Xᵀ·v, from the total of `Block.transposed_times`(v) over the blocks."""
        sums = self.design.to_features(sums)
        if self.coordinates is not None:
            return np.asarray(sums @ self.coordinates)
        return (
            self.design.reorthogonalization.undo(sums) if self.design.reorthogonalization else sums
        )

    # Passes

    @cached_property
    def _for_products(self) -> Callable[[Batch], Iterable[ModelBlock]]:
        blocks = partial(model_blocks, self.design, self.response, in_place=self.in_place)
        return _kept(blocks) if self.keeps else blocks

    def map(self, measure: Callable[[ModelBlock], Result]) -> list[Result]:
        """Applies `measure` to each block that has rows. The blocks are written out in full."""
        written = partial(model_blocks, self.design, self.response)
        blocks = written if self.in_place else self._for_products
        return self.rows.flat_map(
            lambda batch: [measure(block) for block in blocks(batch) if len(block.y)]
        )

    def total(self, measure: Callable[[ModelBlock], list[Floats]]) -> list[Floats]:
        """Adds up the new arrays that `measure` gives. The blocks serve for products alone."""
        blocks = self._for_products
        return self.rows.total(lambda batch: map(measure, blocks(batch)))

    def reduce(
        self,
        measure: Callable[[ModelBlock, Frame], list[Result]],
        combine: Callable[[list[Result], list[Result]], list[Result]],
    ) -> list[Result]:
        """Combines what `measure` gives for each block and the raw columns of its rows."""
        design, response = self.design, self.response

        def of_batch(batch: Batch) -> list[Result]:
            parts = batch.split(design.block_rows) if batch.size else []
            return [x for part in parts for x in measure(model_block(design, response, part), part)]

        return self.rows.reduce(of_batch, combine)

    def sample(self, share: float, measure: Callable[[ModelBlock], Result]) -> list[Result]:
        """Works like `map` on this share of the rows, spread evenly through the table."""
        some = self.rows.where(lambda batch: batch.take(stratified_indices(batch.size, share)))
        return replace(self, rows=some, keeps=False).map(measure)

    def fitted(self, linear: Linear) -> FittedValues:
        blocks, rows, response = self._for_products, self.rows, self.response

        def fitted(batch: Batch) -> Iterator[Fitted]:
            for block in blocks(batch):
                values = block.fitted(linear)
                if response.has_limits:
                    values = replace(values, eta=response.limited(values.eta))
                yield values

        return FittedValues([(rows, fitted)], rows.size, self.intercept, log_target=response.log)

    # Validation

    def evaluate(self, family: Family, coefficients: Floats) -> tuple[Metrics, FittedValues]:
        """Returns the metrics and the fitted values of a model on these held-out rows."""
        fitted = replace(self.fitted(self.linear(coefficients)), sorts_all=True)
        fitted = fitted if family.quadratic else fitted.kept(len(coefficients))
        metrics = family.metrics(fitted)
        if metrics.cost is None or not math.isfinite(metrics.cost):
            raise self._non_finite()
        return metrics, fitted

    def losses(
        self, family: Family, models: Sequence[Floats], checked: bool = True
    ) -> tuple[Floats, float]:
        """Returns the summed loss of each set of coefficients in `models`, and the total weight."""
        linears = [*map(self.linear, models)]

        def measure(block: ModelBlock) -> list[Floats]:
            block_family = family.for_rows(block)
            each = [
                block_family.summed_loss(block.y, block.eta(linear), block.weights)
                for linear in linears
            ]
            return [np.array([*(loss for loss, _ in each), block.weight])]

        [totals] = self.total(measure)
        if checked and not np.isfinite(totals[:-1]).any():
            raise self._non_finite()
        return totals[:-1], float(totals[-1])

    def cost(self, family: Family, coefficients: Floats) -> float:
        """Returns the mean loss, whether or not it is finite."""
        [loss], weight = self.losses(family, [coefficients], checked=False)
        return float(loss / weight)

    def _non_finite(self) -> InvalidError:
        return non_finite([*self.design.terms, *self.response.terms], self.rows)

    # Cross-products

    def gram(self, weigh: Callable[[ModelBlock], Iterable[Floats]], outputs: int = 1) -> Gram:
        """Returns XᵀWX / the total weight. W is each row's weight times what `weigh` gives."""
        return Gram(self.cross_products(weigh, outputs))

    def cross_products(
        self, weigh: Callable[[ModelBlock], Iterable[Floats]], outputs: int = 1
    ) -> list[Floats]:
        """Computes one or more weighted means of u·x·xᵀ in one pass.

        For each of them in turn, `weigh` gives a vector u for each pair of outputs (k, l), k ≤ l.
        """
        design, coordinates = self.design, self.coordinates
        assert coordinates is not None
        # A few columns are quicker to write out first, and smooths have no other cross-products.
        few = 2 * coordinates.shape[1] <= design.width and isinstance(coordinates, np.ndarray)
        columns = design.linear(dense(coordinates).T) if few or design.smooths else None

        def measure(block: ModelBlock) -> list[Floats]:
            x = block.features if columns is None else Block(columns(block.features), [])
            grams = x.each_cross_products(map(block.weighted, weigh(block)))
            return [np.array(block.weight, float), *grams]

        def in_pieces(block: ModelBlock) -> list[Floats]:
            # A smooth takes a few values a row in a block, and hundreds once it is written out.
            pieces = even_slices(max(len(block.y), 1), block_rows_for(coordinates.shape[1]))
            return reduce(add_up, (measure(block.take(piece)) for piece in pieces))

        weight, *grams = self.total(in_pieces if design.smooths else measure)
        if columns is None:
            grams = [coordinates.T @ (gram.T @ coordinates) for gram in design.grams(grams)]
        return _by_output([gram / weight for gram in grams], outputs)


def _by_output(grams: list[Floats], outputs: int) -> list[Floats]:
    """Joins the matrices of all pairs of outputs into one, for each set of them in turn."""
    if outputs == 1:
        return grams
    size, pairs = len(grams[0]), [*combinations_with_replacement(range(outputs), 2)]
    joined = np.empty((len(grams) // len(pairs), outputs, size, outputs, size))
    for place, gram in enumerate(grams):
        matrix, (k, other) = joined[place // len(pairs)], pairs[place % len(pairs)]
        matrix[k, :, other] = matrix[other, :, k] = gram
    return list(joined.reshape(len(joined), outputs * size, -1))
