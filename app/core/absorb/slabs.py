"""Passes over the features with their levels' effects taken out, many rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np
from scipy import sparse

from app.core.absorb.panel import Grouping
from app.core.data.batches import even_slices
from app.core.data.passes import add_up
from app.core.design.design import BLOCK_VALUES, Design
from app.core.problem.problem import Problem
from app.core.table import Floats

# A slab's sums take a row for each level, so it needs more rows than there are levels.
_SLAB_VALUES = (1_000_000, 16_000_000)
# Up to here, the slabs stay in memory from one pass to the next.
KEPT_VALUES = 32_000_000
Result = TypeVar("Result")


@dataclass
class Slab:
    rows: slice
    # A row for each of `rows`: the features but for the intercept, and then the response.
    z: Floats
    # D, with a 1 for each of a row's levels.
    indicators: sparse.csr_array
    _within: tuple[Floats, Floats] | None = None

    def within(self, tables: Floats) -> Floats:
        """z − D·`tables`."""
        if self._within is None or self._within[0] is not tables:
            explained = self.indicators @ tables
            self._within = tables, np.subtract(self.z, explained, explained)
        return self._within[1]

    def level_sums(self, values: Floats, weights: Floats) -> Floats:
        """DᵀW·`values`."""
        own, count = self.indicators, self.indicators.nnz // len(values)
        data = weights[self.rows].repeat(count)
        return np.asarray(
            sparse.csc_array((data, own.indices, own.indptr), own.shape[::-1]) @ values
        )


class Slabs:
    def __init__(self, problem: Problem, groupings: Sequence[Grouping]) -> None:
        self._population, self._groupings = problem.population, groupings
        self._design = Design(problem.basis.terms)
        self._starts = np.cumsum([0, *(one.size for one in groupings)])
        self._ends = np.cumsum(problem.population.counts)
        width, size = problem.basis.width, problem.population.size
        values = int(np.clip(2 * self._starts[-1] * width, *_SLAB_VALUES))
        self._slices = even_slices(size, values // width)
        self._kept: dict[int, Slab] | None = {} if size * width <= KEPT_VALUES else None
        self._response = np.empty(0)

    def regress(self, response: Floats) -> None:
        """Makes this the last column."""
        self._response = response
        for slab in self._kept.values() if self._kept else ():
            slab.z[:, -1], slab._within = response[slab.rows], None

    def map(self, measure: Callable[[Slab], Result]) -> Iterator[Result]:
        @np.errstate(all="ignore")
        def run(rows: slice) -> Result:
            if self._kept is None:
                return measure(self._slab(rows))
            if rows.start not in self._kept:
                self._kept[rows.start] = self._slab(rows)
            return measure(self._kept[rows.start])

        return self._population.rows.each(run, self._slices)

    def total(self, measure: Callable[[Slab], list[Floats]]) -> list[Floats]:
        """Adds up the new arrays that `measure` gives for each slab."""
        return reduce(add_up, self.map(measure))

    def _slab(self, rows: slice) -> Slab:
        size, count = rows.stop - rows.start, len(self._groupings)
        z = np.empty((size, self._design.width))
        self._write_features(rows, z[:, :-1])
        z[:, -1] = self._response[rows]
        columns = np.empty((size, count), np.int32)
        for column, one, start in zip(columns.T, self._groupings, self._starts, strict=False):
            np.add(one.codes[rows], int(start), column)
        starts = np.arange(0, columns.size + 1, count, dtype=np.int32)
        shape = size, int(self._starts[-1])
        return Slab(
            rows, z, sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape)
        )

    def _write_features(self, rows: slice, out: Floats) -> None:
        source, design, written = self._population.rows, self._design, 0
        first, last = self._ends.searchsorted([rows.start, rows.stop - 1], "right")
        for batch in source.loader.batches(source.chunks[first : last + 1]):
            before = int(self._ends[batch.chunk]) - batch.size
            own = batch.take(slice(max(rows.start - before, 0), rows.stop - before))
            for part in own.split(BLOCK_VALUES // design.slots + 1):
                out[written : written + part.size] = design.matrix(part, part.size)[1:].T
                written += part.size
