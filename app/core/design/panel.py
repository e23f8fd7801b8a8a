"""Rows whose targets, weights, offsets and level codes are all held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.formula.expressions import Name, numbers
from app.core.reports import WeightKind
from app.core.table import Floats, Ints, Labels, Mask, Values, join_values, numbered


@dataclass(frozen=True)
class Grouping:
    """A column read as groups: row i has the level `levels[codes[i]]`."""

    levels: Values
    codes: Ints

    @property
    def size(self) -> int:
        return len(self.levels)

    @cached_property
    def counts(self) -> Ints:
        """The number of rows in each level."""
        return np.bincount(self.indices, minlength=self.size)

    @cached_property
    def indices(self) -> Ints:
        """The codes in the integer type that numpy indexes by, which saves a copy in each pass."""
        return self.codes.astype(np.intp, copy=False)

    def is_nested_in(self, coarse: "Grouping") -> bool:
        """Whether all the rows of each level share one level of `coarse`."""
        coarse_of = np.empty(self.size, coarse.codes.dtype)
        # The first rows usually show that the answer is no.
        for some in (slice(20_000), slice(None)):
            own, theirs = self.codes[some], coarse.codes[some]
            coarse_of[own] = theirs
            if (coarse_of[own] != theirs).any():
                return False
        return True


@dataclass(frozen=True)
class Panel:
    """The response and groupings of the `rows`, as arrays in the table's order."""

    rows: Rows
    y: Floats
    weights: Floats | None
    offset: Floats | None
    groupings: dict[str, Grouping]
    weight_kind: WeightKind

    @cached_property
    def weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    @cached_property
    def chunk_starts(self) -> Ints:
        """Where each chunk's rows begin in the arrays. The last entry is the number of rows."""
        return np.cumsum([0, *self.rows.counts])

    def where(self, kept: Mask) -> "Panel":
        """Returns the `kept` rows' panel. Levels keep their codes, so some may have no rows."""
        if kept.all():
            return self
        by_chunk = np.split(kept, self.chunk_starts[1:-1])
        rows = self.rows.where(lambda batch: batch.where(by_chunk[batch.chunk]))
        return Panel(
            rows.counted([int(np.count_nonzero(own)) for own in by_chunk]),
            self.y[kept],
            None if self.weights is None else self.weights[kept],
            None if self.offset is None else self.offset[kept],
            {name: replace(one, codes=one.codes[kept]) for name, one in self.groupings.items()},
            self.weight_kind,
        )

    def batches(self, span: slice) -> Iterator[Batch]:
        """Yields the raw columns of a span of the rows, a chunk at a time."""
        first, last = self.chunk_starts[1:].searchsorted([span.start, span.stop - 1], "right")
        for batch in self.rows.loader.batches(self.rows.chunks[first : last + 1]):
            before = int(self.chunk_starts[batch.chunk])
            yield batch.take(slice(max(span.start - before, 0), span.stop - before))


def read_panel(rows: Rows, response: Response, columns: Sequence[str] = ()) -> Panel:
    """Reads the response, and each of the `columns` as a grouping."""
    size = rows.size
    values: dict[str, Floats | list[Values]] = {
        name: [] if rows.columns[name].type == "text" else np.empty(size) for name in columns
    }
    y = np.empty(size)
    weights = None if response.weights is None else np.empty(size)
    offset = None if response.offset is None else np.empty(size)
    start = 0
    # One thread reads them all, so that each part is loaded once and its batches share levels.
    for batch in rows.loader.batches(rows.chunks):
        span = slice(start, start := start + batch.size)
        y[span] = response.observed(batch)
        if weights is not None:
            weights[span] = response.weights_of(batch)
        if offset is not None:
            offset[span] = response.offset_of(batch, batch.size)
        for name, gathered in values.items():
            if isinstance(gathered, list):
                gathered.append(batch[name])
            else:
                gathered[span] = numbers(Name(name), batch)
    groupings = dict(zip(values, rows.each(_grouping, [*values.values()]), strict=True))
    return Panel(rows, y, weights, offset, groupings, response.weight_kind)


def _grouping(values: Floats | list[Values]) -> Grouping:
    joined = join_values(values) if isinstance(values, list) else values
    if isinstance(joined, Labels) and joined.codes.min() >= 0:
        as_stored = Grouping(Labels(np.arange(len(joined.levels)), joined.levels), joined.codes)
        if as_stored.counts.all():
            return as_stored
    return Grouping(*numbered(joined))
