"""Runs passes over a table's rows, a chunk at a time, on threads or on a cluster."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from app.core.data.batches import Batch, Sample, Selector, join
from app.core.data.chunks import Chunk, Loader, chunks_of, joined_tasks_of, tasks_of
from app.core.progress import Progress
from app.core.reports import RowRange
from app.core.table import Column, Floats, Ints, Mask, Table

# A pass may cache this many values for the next pass, such as the rows that pass a filter.
KEPT_VALUES = 8_000_000
Result = TypeVar("Result")
Task = TypeVar("Task")
# An `Each` works like `map`, and may use several threads.
Each: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Workers:
    executor: Executor
    slots: int
    # Remote workers are on other hosts, and load the parts there.
    remote: bool = False

    def each(self, values: int) -> Each:
        """Returns a `map` for work on `values` numbers in memory. Little work needs no threads."""
        return map if self.remote or values < 100_000 else self.executor.map


@dataclass(frozen=True)
class Rows:
    """The rows of a table that pass every selector.

    The function that a pass runs is pickled for a cluster, so it must not refer to these `Rows`.
    """

    table: Table
    # Only `columns` are loaded. Their keys are the model's names, which the table may spell in
    # another case.
    columns: Mapping[str, Column]
    workers: Workers
    progress: Progress = field(default_factory=Progress)
    selectors: tuple[Selector, ...] = ()
    # `only` lists the chunks that a pass reads, or is None for all of them.
    only: Sequence[int] | None = None
    # Counting selected rows takes a pass, so each chunk's count is kept once it is known.
    known_counts: list[int] | None = None
    # A pass joins short chunks into batches of up to this many rows.
    joined_rows: int = 0

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.columns, self.selectors)

    @cached_property
    def chunks(self) -> list[Chunk]:
        chunks = chunks_of(self.table)
        return chunks if self.only is None else [chunks[number] for number in self.only]

    def where(self, selector: Selector) -> "Rows":
        return replace(self, selectors=(*self.selectors, selector), known_counts=None)

    def where_cached(self, selector: Selector, most: int) -> "Rows":
        """Works like `where`, and caches the selected rows if `most`, their bound, is small."""
        if not self.can_keep(most * len(self.columns)):
            return self.where(selector)
        copy = self.loader.copy
        return self.where(cached_by_chunk(lambda batch: copy(selector(batch)).batch(batch.chunk)))

    def subset(self, selector: Selector) -> "Rows":
        """Returns the rows that `selector` passes. They are counted, and cached if they are few."""
        rows = self.where_cached(selector, self.size)
        return rows.counted(rows.counts)

    def within(self, ranges: Sequence[RowRange]) -> "Rows":
        """Returns the rows at these positions. A pass skips the chunks that have none of them."""

        def overlaps(chunk: Chunk) -> bool:
            start, stop = (chunk.part_offset + end for end in (chunk.rows.start, chunk.rows.stop))
            return any(rows.start < stop and start < rows.stop for rows in ranges)

        # A pass needs at least one chunk, even if that has no rows to give.
        only = [chunk.number for chunk in filter(overlaps, self.chunks)] or [0]
        inside = self.where(lambda batch: batch.where(is_within(batch.positions, ranges)))
        return replace(inside, only=only)

    def without(self, ranges: Sequence[RowRange]) -> "Rows":
        if not ranges:
            return self
        return self.subset(lambda batch: batch.where(~is_within(batch.positions, ranges)))

    def counted(self, counts: list[int]) -> "Rows":
        return replace(self, known_counts=counts)

    def sample(
        self, most: int, seed: int, names: Collection[str] | None = None, run: int = 1
    ) -> Sample:
        """Draws at most `most` rows at random, in runs of `run` adjacent rows, in table order."""
        bounds = np.cumsum([0, *self.counts])
        if bounds[-1] <= most:
            chosen = np.arange(bounds[-1])
        else:
            runs = np.random.default_rng(seed).choice(bounds[-1] // run, most // run, replace=False)
            chosen = (run * np.sort(runs)[:, None] + np.arange(run)).ravel()
        cuts = chosen.searchsorted(bounds)
        copy = Loader({name: self.columns[name] for name in names or self.columns}, ()).copy

        def pick(batch: Batch) -> Sample:
            in_chunk = chosen[cuts[batch.chunk] : cuts[batch.chunk + 1]] - bounds[batch.chunk]
            return copy(batch.take(in_chunk))

        # On a large table most parts hold none of the sample, and need not be fetched.
        return join(replace(self, only=np.flatnonzero(np.diff(cuts)).tolist()).map(pick))

    def over(self, sample: Sample) -> "Rows":
        """Returns the rows of a sample of this table, with the same workers and columns."""
        columns = {
            name: column if column.name == name else replace(column, name=name)
            for name, column in self.columns.items()
        }
        return Rows(Table([*columns.values()], [sample]), columns, self.workers, self.progress)

    def can_keep(self, values: int) -> bool:
        """Whether `values` numbers may stay in memory from one pass to the next."""
        return values <= KEPT_VALUES and not self.workers.remote

    def joined(self, most: int) -> "Rows":
        """Returns the same rows in longer batches, for a pass that needs no chunks or folds."""
        return replace(self, joined_rows=most) if len(self.chunks) > 1 else self

    def during(self, progress: Progress) -> "Rows":
        return replace(self, progress=progress)

    def without_progress(self) -> "Rows":
        """Returns the same rows for passes that can be cancelled but do not advance the run."""
        return self.during(self.progress.paused())

    def reduce(
        self, measure: Callable[[Batch], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        """Measures every chunk, even an empty one, and combines the results in order."""
        loader, slots = self.loader, self.workers.slots
        tasks = self.joined_rows and joined_tasks_of(self.chunks, slots, self.joined_rows)
        load = loader.joined if tasks else loader.batches

        def run(chunks: list[Chunk]) -> Result:
            with np.errstate(all="ignore"):
                # numpy copies rows that are shorter than its buffer, which is slow. Leaving
                # `errstate` restores the buffer's size.
                np.setbufsize(512)
                return reduce(combine, map(measure, load(chunks)))

        return reduce(combine, self.each(run, tasks or tasks_of(self.chunks, slots)))

    def map(self, measure: Callable[[Batch], Result]) -> list[Result]:
        return self.flat_map(lambda batch: [measure(batch)])

    def flat_map(self, measure: Callable[[Batch], list[Result]]) -> list[Result]:
        return self.reduce(measure, _extend)

    def total(self, measure: Callable[[Batch], Iterable[list[Floats]]]) -> list[Floats]:
        """Adds up the lists of new arrays that `measure` gives, one or more for each chunk."""
        return self.reduce(lambda batch: reduce(add_up, measure(batch)), add_up)

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @cached_property
    def counts(self) -> list[int]:
        """The number of rows in each chunk."""
        if self.known_counts is not None:
            return self.known_counts
        if self.selectors:
            return self.map(lambda batch: batch.size)
        return [chunk.rows.stop - chunk.rows.start for chunk in self.chunks]

    def each(self, run: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Runs the tasks on the workers and yields their results in order.

        Only three tasks for each worker are submitted ahead, which bounds the results in memory.
        """
        slots = self.workers.slots
        if len(tasks) == 1:
            yield run(tasks[0])
            self.progress(1)
            return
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


def is_within(positions: Ints, ranges: Sequence[RowRange]) -> Mask:
    """Which of these positions in a table lie in one of the `ranges`."""
    inside = np.zeros(len(positions), np.bool_)
    for rows in ranges:
        inside |= (rows.start <= positions) & (positions < rows.stop)
    return inside


def cached_by_chunk(make: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
    """Caches `make` by chunk, so that it runs once for each chunk however many passes follow."""
    cache: dict[int, Result] = {}

    def made(batch: Batch) -> Result:
        if batch.chunk not in cache:
            cache[batch.chunk] = make(batch)
        return cache[batch.chunk]

    return made


def _extend(first: list[Result], second: list[Result]) -> list[Result]:
    first += second
    return first


def add_up(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [np.add(total, more, total) for total, more in zip(first, second, strict=True)]
