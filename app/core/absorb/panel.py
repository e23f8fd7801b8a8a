"""What an absorbed fit holds of every row: its levels, cluster, y, weight and offset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.data.passes import Rows
from app.core.problem.response import Response
from app.core.table import Floats, Ints, Values, join_values, numbered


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


@dataclass(frozen=True)
class Panel:
    groupings: dict[str, Grouping]
    y: Floats
    weights: Floats | None
    offset: Floats | float


def read_panel(rows: Rows, response: Response, columns: Sequence[str]) -> Panel:
    batches = [batch for batch in rows.loader.batches(rows.chunks) if batch.size]

    def group(name: str) -> Grouping:
        levels, codes = numbered(join_values([batch[name] for batch in batches]))
        return Grouping(levels, codes, np.bincount(codes, minlength=len(levels)))

    names = [*dict.fromkeys(columns)]
    groupings = rows.workers.executor.map(group, names)
    y = np.concatenate([response.observed(batch) for batch in batches])
    weights = _joined([response.weights_of(batch) for batch in batches])
    offset = _joined([response.offset_of(batch, batch.size) for batch in batches])
    named = dict(zip(names, groupings, strict=True))
    return Panel(named, y, weights, 0.0 if offset is None else offset)


def _joined(pieces: list[Floats | None]) -> Floats | None:
    given = [piece for piece in pieces if piece is not None]
    return np.concatenate(given) if given else None
