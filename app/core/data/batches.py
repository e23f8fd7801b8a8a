"""Rows in memory. A batch is a view of one chunk, and a sample is a copy from many chunks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias, cast

import numpy as np

from app.core.table import Floats, Frame, Ints, Labels, Mask, Sheet, Span, Values, join_labels


class Batch(Mapping[str, Values]):
    """Some rows of one chunk. A column's values are gathered only when it is read."""

    def __init__(
        self, columns: Frame, rows: slice | Ints, chunk: int = 0, origin: int | Ints = 0
    ) -> None:
        """`origin` is the dataset position of the columns' first row, or that of every row."""
        self._columns, self._rows, self._origin = columns, rows, origin
        self.chunk = chunk
        # A batch that is sorted by fold holds each row's fold here.
        self.folds: Ints | None = None
        self.size: int = rows.stop - rows.start if isinstance(rows, slice) else len(rows)

    def __getitem__(self, name: str) -> Values:
        return self._columns[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def stacked(self, names: Sequence[str]) -> list[Floats]:
        rows, columns = self._rows, self._columns
        # With few rows, one gather is quicker than a call for each run of adjacent columns.
        if isinstance(columns, Sheet) and not isinstance(rows, slice) and len(rows) < 4_096:
            return [columns.gathered(names, rows)]
        whole = stacked(columns, names)
        return [one[:, rows] if isinstance(rows, slice) else one.take(rows, 1) for one in whole]

    @property
    def is_run(self) -> bool:
        """Whether these are consecutive rows of a sheet, so that its columns need no copying."""
        return isinstance(self._rows, slice) and isinstance(self._columns, Sheet)

    def runs(self, names: Sequence[str]) -> tuple[Ints, list[Floats], Span | None]:
        """Calls `Sheet.runs` for these rows, which must be consecutive (see `is_run`)."""
        return cast(Sheet, self._columns).runs(names, cast(slice, self._rows))

    @property
    def positions(self) -> Ints:
        """Each row's position in the dataset, counted from 0."""
        rows, origin = self._rows, self._origin
        if not isinstance(origin, int):
            return origin[rows]
        return origin + (np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)

    def take(self, rows: slice | Ints | Mask) -> "Batch":
        held = self._rows
        indices: slice | Ints
        if not isinstance(held, slice):
            indices = held[rows]
        elif isinstance(rows, slice):
            start, stop, _ = rows.indices(self.size)
            indices = slice(held.start + start, held.start + stop)
        else:
            indices = held.start + (np.flatnonzero(rows) if rows.dtype == np.bool_ else rows)
        taken = Batch(self._columns, indices, self.chunk, self._origin)
        taken.folds = None if self.folds is None else self.folds[rows]
        return taken

    def where(self, mask: Mask) -> "Batch":
        return self if mask.all() else self.take(mask)

    def split(self, most: int) -> list["Batch"]:
        if self.size <= most:
            return [self]
        return [self.take(piece) for piece in even_slices(self.size, most)]


Selector: TypeAlias = Callable[[Batch], Batch]


def stacked(frame: Frame, names: Sequence[str]) -> list[Floats]:
    """Returns these numeric columns, in order, as the rows of as few matrices as possible.

    Each numpy call releases and retakes the GIL, so a call per column would slow the threads.
    """
    if isinstance(frame, Sheet | Batch):
        return frame.stacked(names)
    return [np.asarray(frame[name])[None] for name in names]


@dataclass(frozen=True)
class Sample:
    """Rows copied out of a table. It is also a `Part`, so passes can run over it."""

    # `numbers` has one row for each of the `names`.
    names: Sequence[str]
    numbers: Floats
    texts: Mapping[str, Labels]
    positions: Ints

    @staticmethod
    def of(batch: Batch, numeric: Sequence[str], textual: Sequence[str]) -> "Sample":
        pieces = batch.stacked(numeric) or [np.empty((0, batch.size))]
        numbers = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        texts = {name: cast(Labels, batch[name]) for name in textual}
        return Sample(numeric, numbers, texts, batch.positions)

    @property
    def rows(self) -> int:
        return len(self.positions)

    @cached_property
    def frame(self) -> Sheet:
        starts = {name: place * self.rows for place, name in enumerate(self.names)}
        return Sheet(self.rows, self.numbers.ravel(), starts, self.texts)

    def load(self, names: Sequence[str]) -> Sheet:
        return self.frame

    def batch(self, chunk: int = 0) -> Batch:
        return Batch(self.frame, slice(0, self.rows), chunk, self.positions)


def join(samples: Sequence[Sample]) -> Sample:
    first, *others = samples
    if not others:
        return first
    return Sample(
        first.names,
        np.hstack([one.numbers for one in samples]),
        {name: join_labels([one.texts[name] for one in samples]) for name in first.texts},
        np.concatenate([one.positions for one in samples]),
    )


def even_slices(count: int, most: int) -> list[slice]:
    """Cuts `count` items into the fewest nearly equal slices that have at most `most` items."""
    pieces = math.ceil(count / most)
    return [
        slice(*ends) for ends in pairwise(count * i // max(pieces, 1) for i in range(pieces + 1))
    ]
