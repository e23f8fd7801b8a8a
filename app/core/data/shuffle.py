"""The rows in a fresh random order, epoch after epoch, with only some of them in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from app.core.data.batches import Sample, even_slices, join
from app.core.data.chunks import Chunk, Loader
from app.core.data.passes import Rows

# Rows are mixed across this many values at once, so memory does not grow with the table.
_WINDOW_VALUES = 8_000_000

# What makes a window, and how much of its epoch is done after it.
_Job: TypeAlias = tuple[Callable[[], Sample], float]


def windows(rows: Rows, seed: int) -> Iterator[tuple[Sample, bool]]:
    """Shuffled rows without end, each lot with whether it is the last of its epoch."""
    jobs = _jobs(rows, np.random.default_rng(seed))
    if len(rows.chunks) > 1:
        # A worker shuffles the next window while the caller steps through this one.
        started = ((rows.workers.executor.submit(job).result, done) for job, done in jobs)
        jobs = (job for job, _ in pairwise(started))
    for job, done in jobs:
        yield job(), done == 1
        rows.progress(done)


def _jobs(rows: Rows, random: np.random.Generator) -> Iterator[_Job]:
    chunks = rows.chunks
    at_once = max(_WINDOW_VALUES // len(rows.columns) * len(chunks) // rows.table.rows, 2)
    while True:
        order = random.permutation(len(chunks))
        for group in even_slices(len(chunks), at_once):
            own = [chunks[number] for number in np.sort(order[group])]
            yield partial(_mixed, rows.loader, own, *random.spawn(1)), group.stop / len(chunks)


def _mixed(loader: Loader, chunks: list[Chunk], random: np.random.Generator) -> Sample:
    with np.errstate(all="ignore"):
        window = join([*map(loader.copy, loader.batches(chunks))])
    return loader.copy(window.batch().take(random.permutation(window.rows)))
