"""A block whose plain columns stay where they are stored, in whatever order that is.

Copying and shifting them costs more than a product with them does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from app.core.design.block import Block
from app.core.table import Floats, Ints


@dataclass(slots=True, kw_only=True)
class InPlaceBlock(Block):
    """The rows of `dense` from 1 that the `views` stand for are not written.

    Products with vectors shift afterwards, so they lose the digits that a centre hides.
    """

    views: list[Floats]
    # For each row of the views in turn: its slot, and what it is shifted by.
    order: Ints
    centres: Floats

    def dense_times(self, coefficients: Floats) -> Floats:
        own, rest = coefficients[:, self.order], slice(len(self.order) + 1, len(self.dense))
        first, *others = (own[:, rows] @ view for rows, view in self._runs())
        first += (coefficients[:, 0] - own @ self.centres)[:, None]
        for other in others:
            first += other
        if rest.start < rest.stop:
            first += coefficients[:, rest] @ self.dense[rest]
        return np.asarray(first)

    def dense_sums(self, vectors: Floats) -> Floats:
        sums, rest = np.empty((len(vectors), len(self.dense))), len(self.order) + 1
        sums[:, 0], sums[:, rest:] = vectors.sum(axis=1), vectors @ self.dense[rest:].T
        own = np.hstack([vectors @ view.T for view in self.views])
        sums[:, self.order] = own - sums[:, :1] * self.centres
        return sums

    def cross_products(self, weights: Floats | None) -> list[Floats]:
        return self.each_cross_products(iter([weights]))

    def each_cross_products(self, weightings: Iterator[Any]) -> list[Floats]:
        """The columns are written out in their stored order, and the results put in the slots'."""
        for rows, view in self._runs():
            np.subtract(view, self.centres[rows, None], self.dense[1:][rows])
        places = np.arange(len(self.dense))
        places[self.order] = np.arange(len(self.order)) + 1
        pieces = Block(self.dense, self.coded).each_cross_products(weightings)
        for first in range(0, len(pieces), math.comb(len(self.coded) + 2, 2)):
            own = slice(first, first + 1 + len(self.coded))
            pieces[own] = [piece[places] for piece in pieces[own]]
            pieces[first] = pieces[first][:, places]
        return pieces

    def take(self, rows: slice | Ints) -> Block:
        taken, views = Block.take(self, rows), [view[:, rows] for view in self.views]
        return replace(self, dense=taken.dense, coded=taken.coded, views=views)

    def _runs(self) -> list[tuple[slice, Floats]]:
        ends = np.cumsum([0, *map(len, self.views)]).tolist()
        return [*zip(map(slice, ends, ends[1:]), self.views, strict=True)]
