"""Passes over a table's rows: a chunk at a time, on threads or on a cluster alike."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np

from app.core.batches import Batch, Sample, Selector, join
from app.core.chunks import Chunk, Loader, chunks_of, tasks_of
from app.core.features.block import Block
from app.core.features.design import Design
from app.core.progress import Progress
from app.core.table import Column, Floats, Table

# Up to here, rows that pass a filter are copied once, and not gathered anew for each pass.
KEPT_VALUES = 8_000_000
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    executor: Executor
    slots: int
    # Whether they are on other hosts, where the parts are loaded too.
    remote: bool = False


@dataclass(frozen=True)
class Rows:
    """The rows of a table that pass every selector.

    What a pass is given to run is pickled for a cluster, so it must not hold on to these `Rows`.
    """

    table: Table
    # The columns to load, each under the name that the model knows it by.
    columns: Mapping[str, Column]
    workers: Workers
    progress: Progress = field(default_factory=Progress)
    selectors: tuple[Selector, ...] = ()
    # The numbers of the chunks to pass over, if not all.
    only: Sequence[int] | None = None

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.columns, self.selectors)

    @cached_property
    def chunks(self) -> list[Chunk]:
        chunks = chunks_of(self.table)
        return chunks if self.only is None else [chunks[number] for number in self.only]

    def where(self, selector: Selector) -> "Rows":
        return replace(self, selectors=(*self.selectors, selector))

    def keeping(self, selector: Selector, most: int) -> "Rows":
        """As `where`, for many passes. At `most` so many rows pass; if few, they are kept."""
        if most * len(self.columns) > KEPT_VALUES or self.workers.remote:
            return self.where(selector)
        copy = self.loader.copy
        kept: dict[int, Batch] = {}

        def select(batch: Batch) -> Batch:
            if batch.chunk not in kept:
                kept[batch.chunk] = copy(selector(batch)).batch(batch.chunk)
            return kept[batch.chunk]

        return self.where(select)

    def during(self, progress: Progress) -> "Rows":
        return replace(self, progress=progress)

    def over(self, sample: Sample) -> "Rows":
        columns = {name: replace(column, name=name) for name, column in self.columns.items()}
        return Rows(Table([*columns.values()], [sample]), columns, self.workers, self.progress)

    def reduce(
        self, measure: Callable[[Batch], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Combines, in the table's order, what `measure` gives for each chunk, empty ones too."""
        loader = self.loader

        def run(chunks: list[Chunk]) -> Result:
            with np.errstate(all="ignore"):
                return reduce(combine, map(measure, loader.batches(chunks)))

        return reduce(combine, self._results(run))

    def map(self, measure: Callable[[Batch], Result]) -> list[Result]:
        return self.reduce(lambda batch: [measure(batch)], _extend)

    def map_blocks(self, design: Design, measure: Callable[[Block, Batch], Result]) -> list[Result]:
        """What `measure` gives for each block of H that has rows."""

        def measures(batch: Batch) -> list[Result]:
            pieces = [piece for piece in batch.split(design.block_rows) if piece.size]
            return [measure(design.block(piece, piece.size), piece) for piece in pieces]

        return self.reduce(measures, _extend)

    def total(
        self, design: Design, measure: Callable[[Block, Batch], list[Floats]]
    ) -> list[Floats]:
        """Adds up the new arrays that `measure` gives for each block of H."""

        def subtotal(batch: Batch) -> list[Floats]:
            pieces = batch.split(design.block_rows)
            return reduce(
                _add, (measure(design.block(piece, piece.size), piece) for piece in pieces)
            )

        return self.reduce(subtotal, _add)

    def counts(self) -> list[int]:
        """How many rows each chunk has."""
        if self.selectors:
            return self.map(lambda batch: batch.size)
        return [chunk.rows.stop - chunk.rows.start for chunk in self.chunks]

    def sample(
        self, most: int, counts: Sequence[int], seed: int, names: Collection[str] | None = None
    ) -> Sample:
        """A uniform random sample, in the table's order, given the rows' `counts`."""
        bounds = np.cumsum([0, *counts])
        if bounds[-1] <= most:
            chosen = np.arange(bounds[-1])
        else:
            chosen = np.sort(np.random.default_rng(seed).choice(bounds[-1], most, replace=False))
        cuts = chosen.searchsorted(bounds)
        copy = Loader({name: self.columns[name] for name in names or self.columns}, ()).copy

        def pick(batch: Batch) -> Sample:
            own = chosen[cuts[batch.chunk] : cuts[batch.chunk + 1]] - bounds[batch.chunk]
            return copy(batch.take(own))

        # On a large table most parts hold none of the sample, and need not be fetched.
        return join(replace(self, only=np.flatnonzero(np.diff(cuts)).tolist()).map(pick))

    def _results(self, run: Callable[[list[Chunk]], Result]) -> Iterator[Result]:
        chunks, slots = self.chunks, self.workers.slots
        if len(chunks) == 1:
            yield run(chunks)
            self.progress(1)
            return
        tasks = tasks_of(chunks, slots)
        running: deque[Future[Result]] = deque()
        try:
            for done in range(len(tasks)):
                for task in tasks[done + len(running) : done + 3 * slots]:
                    running.append(self.workers.executor.submit(run, task))
                yield running.popleft().result()
                self.progress((done + 1) / len(tasks))
        finally:
            for future in running:
                future.cancel()


def _extend(first: list[Result], second: list[Result]) -> list[Result]:
    first += second
    return first


def _add(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [np.add(total, more, total) for total, more in zip(first, second, strict=True)]
