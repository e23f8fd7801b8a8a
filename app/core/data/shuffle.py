"""Shuffles the rows for mini-batch descent, with only one window of them in memory."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from app.core.data.batches import Batch, Sample, even_slices, join
from app.core.data.chunks import Chunk, Loader
from app.core.data.rows import Rows

# A window holds this many values, so that memory does not grow with the table.
_WINDOW_VALUES = 8_000_000
# A window joins many random pieces of this length, so it is representative even of a sorted table.
_PIECE_ROWS = 24_576

# A job is a function that makes a window, and the fraction of the epoch that is done after it.
_Job: TypeAlias = tuple[Callable[[], Sample], float]


class _Piece(NamedTuple):
    """Piece number `place` of the `among` equal pieces that a chunk's selected rows make."""

    chunk: Chunk
    place: int
    among: int

    def of(self, batch: Batch) -> Batch:
        start, stop = (batch.size * end // self.among for end in (self.place, self.place + 1))
        return batch.take(slice(start, stop))


def windows(rows: Rows, seed: int) -> Iterator[tuple[Sample, bool]]:
    """Yields shuffled windows for ever, each with a flag that marks the last of its epoch."""
    jobs = _jobs(rows, np.random.default_rng(seed))
    if len(rows.chunks) > 1:
        # A worker shuffles the next window while the caller steps through this one.
        started = ((rows.workers.executor.submit(job).result, done) for job, done in jobs)
        jobs = (job for job, _ in pairwise(started))
    for job, done in jobs:
        yield job(), done == 1
        rows.progress(done)


def _jobs(rows: Rows, random: np.random.Generator) -> Iterator[_Job]:
    pieces = [piece for chunk in rows.chunks for piece in _pieces(chunk)]
    at_once = max(_WINDOW_VALUES // len(rows.columns) * len(pieces) // rows.table.rows, 2)
    while True:
        order = random.permutation(len(pieces))
        for group in even_slices(len(pieces), at_once):
            in_window = [pieces[number] for number in np.sort(order[group])]
            job = partial(_shuffled_window, rows.loader, in_window, *random.spawn(1))
            yield job, group.stop / len(pieces)


def _pieces(chunk: Chunk) -> list[_Piece]:
    count = math.ceil((chunk.rows.stop - chunk.rows.start) / _PIECE_ROWS)
    return [_Piece(chunk, place, count) for place in range(count)]


def _shuffled_window(loader: Loader, pieces: list[_Piece], random: np.random.Generator) -> Sample:
    chunks = {piece.chunk.number: piece.chunk for piece in pieces}
    with np.errstate(all="ignore"):
        batches = dict(zip(chunks, loader.batches([*chunks.values()]), strict=True))
        window = join([loader.copy(piece.of(batches[piece.chunk.number])) for piece in pieces])
    return loader.copy(window.batch().take(random.permutation(window.rows)))
