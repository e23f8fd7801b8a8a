"""Passes over the features with their levels' effects taken out, many rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from app.core.absorb.panel import Grouping
from app.core.data.batches import even_slices
from app.core.data.rows import add_up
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
    """Tables and sums have a row for each column of z, over each grouping's levels in turn.

    One column at a time is quickest, as its effects then fit in the processor's cache.
    """

    rows: slice
    # (columns × rows): the features but for the intercept, and then the response.
    z: Floats
    groupings: list[Grouping]
    _within: tuple[Floats, Floats] | None = None

    def within(self, tables: Floats) -> Floats:
        """z less its levels' effects."""
        if self._within is None or self._within[0] is not tables:
            left, own = np.empty_like(self.z), np.empty(self.z.shape[1])
            for column, table, out in zip(self.z, tables, left, strict=True):
                for one in self.groupings:
                    column = np.subtract(column, table.take(one.codes, out=own, mode="clip"), out)
                    table = table[one.size :]
            self._within = tables, left
        return self._within[1]

    def level_sums(self, values: Floats, weights: Floats) -> list[Floats]:
        """The weighted sums of `values` in each level, and of their squares in all."""
        sums = np.empty((len(values), sum(one.size for one in self.groupings)))
        squares, weighted = np.empty(len(values)), np.empty(values.shape[1])
        for place, column in enumerate(values):
            squares[place] = np.multiply(column, weights[self.rows], weighted) @ column
            each = [np.bincount(one.codes, weighted, one.size) for one in self.groupings]
            np.concatenate(each, out=sums[place])
        return [sums, squares]

    def respond(self, response: Floats) -> None:
        self.z[-1], self._within = response[self.rows], None


class Slabs:
    def __init__(self, problem: Problem, groupings: Sequence[Grouping]) -> None:
        self._rows, self._groupings = problem.rows, groupings
        self._design = Design(problem.basis.terms)
        self._ends = np.cumsum(problem.rows.counts)
        width, size = problem.basis.width, problem.rows.size
        values = int(np.clip(2 * sum(one.size for one in groupings) * width, *_SLAB_VALUES))
        self._slices = even_slices(size, values // width)
        self._kept: dict[int, Slab] | None = {} if size * width <= KEPT_VALUES else None
        self._response = np.empty(0)

    def regress(self, response: Floats) -> None:
        """Makes this the last column."""
        self._response = response
        for slab in self._kept.values() if self._kept else ():
            slab.respond(response)

    def map(self, measure: Callable[[Slab], Result]) -> Iterator[Result]:
        @np.errstate(all="ignore")
        def run(rows: slice) -> Result:
            if self._kept is None:
                return measure(self._slab(rows))
            if rows.start not in self._kept:
                self._kept[rows.start] = self._slab(rows)
            return measure(self._kept[rows.start])

        return self._rows.each(run, self._slices)

    def total(self, measure: Callable[[Slab], list[Floats]]) -> list[Floats]:
        """Adds up the new arrays that `measure` gives for each slab."""
        return reduce(add_up, self.map(measure))

    def _slab(self, rows: slice) -> Slab:
        own = [replace(one, codes=one.codes[rows].astype(np.intp)) for one in self._groupings]
        slab = Slab(rows, np.empty((self._design.width, rows.stop - rows.start)), own)
        self._write_features(rows, slab.z[:-1])
        slab.respond(self._response)
        return slab

    def _write_features(self, rows: slice, out: Floats) -> None:
        source, design, written = self._rows, self._design, 0
        first, last = self._ends.searchsorted([rows.start, rows.stop - 1], "right")
        for batch in source.loader.batches(source.chunks[first : last + 1]):
            before = int(self._ends[batch.chunk]) - batch.size
            own = batch.take(slice(max(rows.start - before, 0), rows.stop - before))
            for part in own.split(BLOCK_VALUES // design.slots + 1):
                out[:, written : written + part.size] = design.matrix(part, part.size)[1:]
                written += part.size
