"""A model matrix whose features are written out in memory, beside the codes of many levels.

Smooths use it for their sample, and absorbed effects for all their rows. It offers a fit the same
operations as `ModelMatrix`, which computes its features from the stored columns in each pass.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import TypeAlias, TypeVar

import numpy as np

from app.core.data.batches import Batch, even_slices
from app.core.data.rows import add_up
from app.core.design.block import Block, Coded, Linear, matrix_product
from app.core.design.design import BLOCK_VALUES, Design
from app.core.design.finite import out_of_range
from app.core.design.gram import Demeaning, Gram
from app.core.design.level_equations import LevelEquations
from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.design.panel import Panel
from app.core.families.fitted import Fitted, FittedValues, stratified_indices
from app.core.linalg.matrices import Matrix
from app.core.table import Floats, Frame, Ints

# A block holds between these numbers of values. Its sums take an entry for every level, so a block
# should have more rows than there are levels.
_BLOCK_VALUES = (1_000_000, 16_000_000)
# A matrix of up to this many values stays in memory. A larger one is written anew in each pass.
KEPT_VALUES = 32_000_000
# Cross-products are taken over this many rows at a time, which then fit in the processor's cache.
_GRAM_ROWS = 4_096
# The demeaned columns may be off by this share of their length.
_DEMEANING_TOLERANCE = 1e-9

Result = TypeVar("Result")
# A writer returns a span's dense columns (columns × rows) and each shrunk category's codes.
Writer: TypeAlias = Callable[[slice], tuple[Floats, Sequence[Ints]]]


@dataclass(slots=True)
class _WrittenBlock(Block):
    """A block whose dense columns may be in single precision. Its products are doubles."""

    def dense_times(self, coefficients: Floats) -> Floats:
        converted = coefficients[:, : len(self.dense)].astype(self.dense.dtype, copy=False)
        return matrix_product(converted, self.dense).astype(float, copy=False)

    def dense_sums(self, vectors: Floats) -> Floats:
        converted = vectors.astype(self.dense.dtype, copy=False)
        return matrix_product(converted, self.dense.T).astype(float, copy=False)


class DenseMatrix:
    """A matrix of dense columns, then each `shrunk` category's levels, then `absorbed` levels.

    The first dense column stands for the intercept. Absorbed levels span that, so beside them the
    writer must fill it with zeros.
    """

    intercept = True

    def __init__(
        self,
        panel: Panel,
        write: Writer,
        columns: int,
        shrunk: Sequence[int] = (),
        absorbed: Sequence[str] = (),
        in_one_block: bool = False,
    ) -> None:
        """`shrunk` has each category's number of levels. `absorbed` names groupings of the panel,
        beginning with the one that has the most levels."""
        self.panel, self.columns = panel, columns
        self._write, self._shrunk, self._absorbed = write, shrunk, absorbed
        self.groupings = [panel.groupings[name] for name in absorbed]
        ends = [*accumulate([*shrunk, *(one.size for one in self.groupings)], initial=columns)]
        self.width, self._level_columns = ends[-1], [*map(slice, ends, ends[1:])]
        rows = len(panel.y)
        values = int(np.clip(2 * (self.width - columns) * columns, *_BLOCK_VALUES))
        self._spans = [slice(0, rows)] if in_one_block else even_slices(rows, values // columns)
        self._keeps = in_one_block or rows * columns <= KEPT_VALUES
        self._kept: dict[int, ModelBlock] = {}
        self._last_tables: Floats | None = None

    def over(self, change: Matrix) -> "DenseMatrix":
        """Returns the matrix X·`change`, over new coordinates of the dense columns."""
        return self._rewritten(lambda block: np.asarray(change.T @ block.dense), change.shape[1])

    def less(self, demeaning: Demeaning) -> "DenseMatrix":
        """Returns the matrix of the demeaned columns, which replaces this one in memory."""
        return self._rewritten(
            lambda block: self.demeaned(block, demeaning).dense, self.columns, True
        )

    def with_zero_first_column(self) -> "DenseMatrix":
        """Returns the matrix with zeros in its first column, which replaces this one in memory."""

        def cleared(block: Block) -> Floats:
            block.dense[0] = 0
            return block.dense

        return self._rewritten(cleared, self.columns, replaces=True)

    def _rewritten(
        self, change: Callable[[Block], Floats], columns: int, replaces: bool = False
    ) -> "DenseMatrix":
        def write(span: slice) -> tuple[Floats, Sequence[Ints]]:
            features = self._block(span).features
            if replaces:
                self._kept.pop(span.start, None)
            return change(features), [one.codes for one in features.coded[: len(self._shrunk)]]

        other = DenseMatrix(self.panel, write, columns, self._shrunk, self._absorbed)
        other._spans = self._spans
        return other

    def linear(self, coefficients: Floats) -> Linear:
        return Linear(coefficients)

    def by_column(self, sums: Floats) -> Floats:
        return sums

    def by_grouping(self, values: Floats) -> Linear:
        """Returns a function for each grouping that looks up a row's level among `values`."""
        functions = np.zeros((len(self._level_columns), self.width))
        for function, levels in zip(functions, self._level_columns, strict=True):
            function[levels] = values[levels.start - self.columns : levels.stop - self.columns]
        return Linear(functions)

    # Passes

    def map(self, measure: Callable[[ModelBlock], Result]) -> list[Result]:
        return [*self._each(lambda block, _: measure(block))]

    def total(self, measure: Callable[[ModelBlock], list[Floats]]) -> list[Floats]:
        """Adds up the new arrays that `measure` gives for each block."""
        return reduce(add_up, self._each(lambda block, _: measure(block)))

    def reduce(
        self,
        measure: Callable[[ModelBlock, Frame], list[Result]],
        combine: Callable[[list[Result], list[Result]], list[Result]],
    ) -> list[Result]:
        """Works like `ModelMatrix.reduce`. The frame has the panel's groupings, as their codes."""

        def with_codes(block: ModelBlock, span: slice) -> list[Result]:
            groupings = self.panel.groupings.items()
            return measure(block, {name: one.codes[span].astype(float) for name, one in groupings})

        return reduce(combine, self._each(with_codes))

    def sample(self, share: float, measure: Callable[[ModelBlock], Result]) -> list[Result]:
        return self.map(lambda block: measure(block.take(stratified_indices(len(block.y), share))))

    def eta(self, linear: Linear) -> Floats:
        """Returns the linear predictor of every row: (outputs × rows)."""
        return np.hstack(self.map(lambda block: block.eta(linear)))

    def products(self, linear: Linear) -> Floats:
        """X·θ without the offset: (outputs × rows)."""
        return np.hstack(self.map(lambda block: linear(block.features)))

    def fitted(self, linear: Linear) -> FittedValues:
        panel = self.panel
        offset = 0.0 if panel.offset is None else panel.offset
        fitted = Fitted(panel.y, self.eta(linear), panel.weights, offset, panel.weight_kind)
        starts = panel.chunk_starts

        def of_chunk(batch: Batch) -> list[Fitted]:
            return [fitted.take(slice(*starts[batch.chunk : batch.chunk + 2]))]

        # The chunks only divide the work among the threads, so no column is read.
        chunks = replace(panel.rows, columns={}, selectors=())
        return FittedValues([(chunks, of_chunk)], len(panel.y), intercept=True)

    def transposed_times(self, vectors: Floats) -> Floats:
        """Returns Xᵀ·v for each row v of `vectors`."""
        each = self._each(lambda block, span: [block.features.transposed_times(vectors[:, span])])
        return reduce(add_up, each)[0]

    # Cross-products

    def gram(self, weigh: Callable[[ModelBlock], Iterable[Floats]], outputs: int = 1) -> Gram:
        """Works like `ModelMatrix.gram`, for one output."""
        weights = self.map(lambda block: block.weighted(np.array([*weigh(block)])))
        return self.weighted_gram(np.hstack(weights))

    def weighted_gram(self, weights: Floats) -> Gram:
        """Returns a separate XᵀWX for each row of `weights`, which include the rows' own."""
        weights = weights / self.panel.weight
        demeaning = self.demeaning(weights[0])[0] if self.groupings else None
        workers = self.panel.rows.workers
        # A lone block is measured in the caller's thread, which leaves the workers free for it.
        executor = workers.executor if len(self._spans) == 1 and not workers.remote else None

        def measure(block: ModelBlock, span: slice) -> list[Floats]:
            columns = self.demeaned(block.features, demeaning).dense
            block_weights = weights[:, span]
            shrunk = [
                coded.sums_of(block_weights) for coded in block.features.coded[: len(self._shrunk)]
            ]
            grams = [cross_products(columns, each, executor) for each in block_weights]
            return [np.hstack([np.empty((len(block_weights), 0)), *shrunk]), *grams]

        diagonals, *dense = reduce(add_up, self._each(measure))
        if demeaning:
            # The intercept's column is all zeros. With this entry, it gets a step of zero.
            dense[0][0, 0] = weights.sum()
        single = self._block(self._spans[0]).features.dense.dtype == np.float32
        return Gram(dense, diagonals, demeaning, 3e-6 if single else 1e-15)

    def demeaning(
        self,
        weights: Floats,
        tolerance: float = _DEMEANING_TOLERANCE,
        lengths: Floats | None = None,
    ) -> tuple[Demeaning, Floats]:
        """Regresses each dense column on the absorbed levels, and gives the columns' lengths too.

        The error of each column is at most `tolerance` times its length, or times the one given.
        """
        executor = self.panel.rows.workers.executor
        # The pairs of levels are counted while the columns are summed.
        pending = executor.submit(LevelEquations, self.groupings, weights, executor)

        def measure(block: ModelBlock, span: slice) -> list[Floats]:
            dense, absorbed = block.features.dense, block.features.coded[len(self._shrunk) :]
            sums, squares = np.empty((len(dense), sum(one.size for one in absorbed))), []
            weighted = np.empty(len(block.y))
            # One column at a time is quickest, as its sums then fit in the processor's cache.
            for column, out in zip(dense, sums, strict=True):
                squares.append(np.multiply(column, weights[span], weighted) @ column)
                np.concatenate([one.sums(weighted) for one in absorbed], out=out)
            return [sums, np.array(squares)]

        sums, squares = reduce(add_up, self._each(measure))
        if not np.isfinite(squares).all():
            raise out_of_range()
        equations, column_lengths = pending.result(), np.sqrt(squares)
        tolerances = tolerance * (column_lengths if lengths is None else lengths)
        progress = self.panel.rows.progress
        tables, converged = equations.solve(sums, tolerances, self._last_tables, progress)
        self._last_tables = tables
        return Demeaning(tables, equations, converged), column_lengths

    def demeaned(self, features: Block, demeaning: Demeaning | None) -> Block:
        """Returns a block's dense columns X − D·T, without what the absorbed levels explain."""
        if demeaning is None:
            return _WrittenBlock(features.dense, [])
        absorbed = features.coded[len(self._shrunk) :]
        demeaned, taken = np.empty_like(features.dense), np.empty(features.size)
        for column, table, out in zip(features.dense, demeaning.tables, demeaned, strict=True):
            for one in absorbed:
                column = np.subtract(column, table.take(one.codes, out=taken, mode="clip"), out)
                table = table[one.size :]
        return Block(demeaned, [])

    def _each(self, measure: Callable[[ModelBlock, slice], Result]) -> Iterator[Result]:
        @np.errstate(all="ignore")
        def run(span: slice) -> Result:
            return measure(self._block(span), span)

        return self.panel.rows.each(run, self._spans)

    def _block(self, span: slice) -> ModelBlock:
        if not self._keeps:
            return self._written(span)
        if span.start not in self._kept:
            self._kept[span.start] = self._written(span)
        return self._kept[span.start]

    def _written(self, span: slice) -> ModelBlock:
        (dense, shrunk), panel = self._write(span), self.panel
        codes = [*shrunk, *(one.indices[span] for one in self.groupings)]
        coded = [Coded(*one, None) for one in zip(self._level_columns, codes, strict=True)]
        weights, offset = (
            None if one is None else one[span] for one in (panel.weights, panel.offset)
        )
        return ModelBlock(
            _WrittenBlock(dense, coded), panel.y[span], weights, offset, panel.weight_kind
        )


AnyMatrix: TypeAlias = ModelMatrix | DenseMatrix


def written_features(design: Design, panel: Panel, span: slice) -> Floats:
    """Returns the features of a span of a panel's rows: (features × rows)."""
    features, written = np.empty((design.width, span.stop - span.start)), 0
    for batch in panel.batches(span):
        for part in batch.split(max(BLOCK_VALUES // max(design.slots, design.width), 256)):
            features[:, written : written + part.size] = design.matrix(part, part.size)
            written += part.size
    return features


def cross_products(columns: Floats, weights: Floats, executor: Executor | None = None) -> Floats:
    """Returns XᵀWX from Xᵀ, the `columns`. It multiplies in their precision, and sums in double."""
    # Weights are scaled to at most 1, which keeps them within the range of single precision.
    max_weight = weights.max() or 1.0
    is_uniform = weights.min() == max_weight
    roots = None if is_uniform else np.sqrt(weights / max_weight).astype(columns.dtype)

    def of_rows(rows: slice) -> Floats:
        scaled = columns[:, rows]
        if roots is not None:
            # The rows outside a fold have no weight, and need no arithmetic.
            kept = slice(None) if roots[rows].all() else np.flatnonzero(roots[rows])
            scaled = scaled[:, kept] * roots[rows][kept]
        return scaled @ scaled.T

    pieces, total = even_slices(len(weights), _GRAM_ROWS), np.zeros((len(columns),) * 2)
    for piece in (executor.map if executor and len(pieces) > 1 else map)(of_rows, pieces):
        total += piece
    return np.asarray(total * max_weight)
