"""A block that reads its plain numeric columns where they are stored, in their stored order.

Copying and centring those columns would cost more than a product with them does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice
from operator import iadd

import numpy as np

from app.core.design.block import Block, matrix_product
from app.core.table import Floats, Ints, Span


@dataclass(slots=True, kw_only=True)
class InPlaceBlock(Block):
    """A block whose dense slots are the ones, the columns in `views`, and then those in `dense`.

    A product with a vector is computed as X·w − (cᵀw) for the centres c. So it loses digits if a
    centre is large beside its column's spread.
    """

    # Each view comes with the slice of the dense slots that it holds, in stored order.
    views: list[tuple[slice, Floats]]
    # The centres begin with 0 for the column of ones, and go on with the columns in the views.
    centres: Floats
    # The stored order need not be the design's, so `slots` gives each dense column's slot.
    slots: Ints
    # One view that spans all the others needs fewer numpy calls, so the threads wait less.
    span: Span | None

    def values_held(self) -> int:
        # A view takes no memory, but keeps its file mapped.
        return Block.values_held(self) + len(self.centres) * self.size // 32

    def dense_times(self, coefficients: Floats) -> Floats:
        stored_order, plain = coefficients[:, self.slots], len(self.centres)
        total = self._plain_times(stored_order)
        total += stored_order[:, :1] - stored_order[:, :plain] @ self.centres[:, None]
        if len(self.dense):
            total += _times(stored_order[:, plain:], self.dense)
        return total

    def _plain_times(self, stored_order: Floats) -> Floats:
        if self.span is not None:
            spread = np.zeros((len(stored_order), len(self.span.view)))
            spread[:, self.span.places] = stored_order[:, 1 : len(self.centres)]
            if math.isfinite((total := _times(spread, self.span.view)).sum()):
                return total
            self.span = None  # An unused column in the span has gaps, and 0·NaN is NaN.
        return reduce(iadd, (_times(stored_order[:, rows], view) for rows, view in self.views))

    def dense_sums(self, vectors: Floats) -> Floats:
        totals = vectors.sum(axis=1, keepdims=True)
        if (span := self.span) is None:
            plain = [matrix_product(vectors, view.T) for _, view in self.views]
        else:
            plain = [matrix_product(vectors, span.view.T)[:, span.places]]
        others = [matrix_product(vectors, self.dense.T)] if len(self.dense) else []
        sums = np.concatenate([totals, *plain, *others], axis=1)
        sums[:, : len(self.centres)] -= totals * self.centres
        return self.by_slot(sums.T).T

    def scaled(self, factors: Floats | None) -> Floats:
        written = np.empty((len(self.slots), self.size))
        written[0], written[len(self.centres) :] = 1, self.dense
        for rows, view in self.views:
            np.subtract(view, self.centres[rows, None], written[rows])
        return written if factors is None else np.multiply(written, factors, written)

    def by_slot(self, piece: Floats) -> Floats:
        if (self.slots[1:] > self.slots[:-1]).all():
            return piece
        ordered = np.empty_like(piece)
        ordered[self.slots] = piece
        return ordered

    def each_cross_products(self, weightings: Iterator[Floats]) -> list[Floats]:
        first = list(islice(weightings, 4))
        if len(first) < 4:
            return [piece for own in first for piece in self.cross_products(own)]
        written = Block(self.by_slot(self.scaled(None)), self.coded)
        return written.each_cross_products(chain(first, weightings))

    def take(self, rows: slice | Ints) -> Block:
        taken, views = Block.take(self, rows), [(own, view[:, rows]) for own, view in self.views]
        return replace(self, dense=taken.dense, coded=taken.coded, views=views, span=None)


def _times(coefficients: Floats, view: Floats) -> Floats:
    # A matrix product with one column is several times slower than this.
    return coefficients * view if len(view) == 1 else matrix_product(coefficients, view)
