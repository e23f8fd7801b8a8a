"""Rows of a table in hand: a batch of one chunk, and a sample of many."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from app.core.table import Frame, Ints, Labels, Mask, Values


class Batch(Mapping[str, Values]):
    """Some rows of one chunk. A column is gathered only when it is asked for."""

    def __init__(self, columns: Frame, rows: slice | Ints, chunk: int = 0, offset: int = 0) -> None:
        self._columns, self._rows, self._offset = columns, rows, offset
        self.chunk = chunk
        # Each row's fold, in a batch that is sorted by fold.
        self.folds: Ints | None = None
        self.size: int = rows.stop - rows.start if isinstance(rows, slice) else len(rows)

    def __getitem__(self, name: str) -> Values:
        return self._columns[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    @property
    def positions(self) -> Ints:
        """Where each row is in the dataset, from 0."""
        rows = self._rows
        return self._offset + (
            np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        )

    def take(self, rows: slice | Ints | Mask) -> "Batch":
        own = self._rows
        indices: slice | Ints
        if not isinstance(own, slice):
            indices = own[rows]
        elif isinstance(rows, slice):
            start, stop, _ = rows.indices(self.size)
            indices = slice(own.start + start, own.start + stop)
        else:
            indices = own.start + (np.flatnonzero(rows) if rows.dtype == np.bool_ else rows)
        taken = Batch(self._columns, indices, self.chunk, self._offset)
        taken.folds = None if self.folds is None else self.folds[rows]
        return taken

    def where(self, mask: Mask) -> "Batch":
        return self if mask.all() else self.take(mask)

    def split(self, most: int) -> list["Batch"]:
        if self.size <= most:
            return [self]
        return [self.take(piece) for piece in even_slices(self.size, most)]


Selector: TypeAlias = Callable[[Batch], Batch]


@dataclass(frozen=True)
class Sample:
    """Rows held in memory. It is also a `Part`, so passes can run over it."""

    frame: Frame
    positions: Ints

    @property
    def rows(self) -> int:
        return len(self.positions)

    def load(self, names: Sequence[str]) -> Frame:
        return self.frame


def join(samples: Sequence[Sample]) -> Sample:
    if len(samples) == 1:
        return samples[0]
    frame = {name: _concatenate([one.frame[name] for one in samples]) for name in samples[0].frame}
    return Sample(frame, np.concatenate([one.positions for one in samples]))


def _concatenate(pieces: list[Values]) -> Values:
    texts = [piece for piece in pieces if isinstance(piece, Labels)]
    if not texts:
        return np.concatenate([piece for piece in pieces if not isinstance(piece, Labels)])
    code_of: dict[str, int] = {}
    recoded = []
    for text in texts:
        used, places = np.unique(text.codes, return_inverse=True)
        new = [
            code_of.setdefault(text.levels[c], len(code_of)) if c >= 0 else -1
            for c in used.tolist()
        ]
        recoded.append(np.array(new, np.intp)[places])
    return Labels(np.concatenate(recoded), list(code_of))


def even_slices(count: int, most: int) -> list[slice]:
    pieces = math.ceil(count / most)
    return [
        slice(*ends) for ends in pairwise(count * i // max(pieces, 1) for i in range(pieces + 1))
    ]
