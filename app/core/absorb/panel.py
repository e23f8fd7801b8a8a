"""What an absorbed fit holds of every row: its levels, cluster, y, weight and offset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.formula.expressions import Name, numbers
from app.core.table import Floats, Ints, Labels, Mask, Values, join_values, numbered


@dataclass(frozen=True)
class Grouping:
    """Row i has the level `levels[codes[i]]`."""

    levels: Values
    codes: Ints
    # Each level's number of rows in the whole table.
    counts: Ints

    @property
    def size(self) -> int:
        return len(self.levels)

    def lies_in(self, coarse: "Grouping", rows: Mask) -> bool:
        """Whether each level's `rows` share one of `coarse`. A few mostly show that they do not."""
        coarse_of = np.empty(self.size, coarse.codes.dtype)
        for some in (slice(20_000), slice(None)):
            own, theirs = self.codes[some][rows[some]], coarse.codes[some][rows[some]]
            coarse_of[own] = theirs
            if (coarse_of[own] != theirs).any():
                return False
        return True


@dataclass(frozen=True)
class Panel:
    groupings: dict[str, Grouping]
    y: Floats
    weights: Floats | None
    offset: Floats | float


def read_panel(rows: Rows, response: Response, columns: Sequence[str]) -> Panel:
    size = rows.size
    values: dict[str, Floats | list[Values]] = {
        name: [] if rows.columns[name].type == "text" else np.empty(size) for name in columns
    }
    y = np.empty(size)
    weights = None if response.weights is None else np.empty(size)
    offset = None if response.offset is None else np.empty(size)
    start = 0
    # In this thread, so that each part is loaded once and its batches share their levels.
    for batch in rows.loader.batches(rows.chunks):
        own = slice(start, start := start + batch.size)
        y[own] = response.observed(batch)
        if weights is not None:
            weights[own] = response.weights_of(batch)
        if offset is not None:
            offset[own] = response.offset_of(batch, batch.size)
        for name, gathered in values.items():
            if isinstance(gathered, list):
                gathered.append(batch[name])
            else:
                gathered[own] = numbers(Name(name), batch)
    groupings = dict(zip(values, rows.each(_grouping, [*values.values()]), strict=True))
    return Panel(groupings, y, weights, 0.0 if offset is None else offset)


def _grouping(values: Floats | list[Values]) -> Grouping:
    joined = join_values(values) if isinstance(values, list) else values
    if isinstance(joined, Labels) and joined.codes.min() >= 0:
        counts = np.bincount(joined.codes, minlength=len(joined.levels))
        if counts.all():  # It is numbered already.
            return Grouping(Labels(np.arange(len(counts)), joined.levels), joined.codes, counts)
    levels, codes = numbered(joined)
    return Grouping(levels, codes, np.bincount(codes, minlength=len(levels)))
