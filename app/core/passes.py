"""Passes over a table's rows: a chunk at a time, on threads or on a cluster alike."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from typing import TypeVar

import numpy as np

from app.core.batches import Batch, Sample, Selector, even_slices, join
from app.core.features.block import Block
from app.core.features.design import Design
from app.core.progress import Progress
from app.core.table import Column, Floats, Part, Table

CHUNK_ROWS = 24_576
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
class _Chunk:
    number: int
    part: Part
    part_offset: int
    rows: slice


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

    def where(self, selector: Selector) -> "Rows":
        return replace(self, selectors=(*self.selectors, selector))

    def keeping(self, selector: Selector, most: int) -> "Rows":
        """As `where`, for many passes. At `most` so many rows pass; if few, they are kept."""
        if most * len(self.columns) > KEPT_VALUES or self.workers.remote:
            return self.where(selector)
        numeric, textual = self._by_type(self.columns)
        kept: dict[int, Batch] = {}

        def select(batch: Batch) -> Batch:
            if batch.chunk not in kept:
                kept[batch.chunk] = Sample.of(selector(batch), numeric, textual).batch(batch.chunk)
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
        spellings, selectors = self._spellings, self.selectors

        def run(chunks: list[_Chunk]) -> Result:
            with np.errstate(all="ignore"):
                return reduce(combine, map(measure, _batches(chunks, spellings, selectors)))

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
        return [chunk.rows.stop - chunk.rows.start for chunk in self._chunks()]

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
        numeric, textual = self._by_type(names or self.columns)

        def pick(batch: Batch) -> Sample:
            own = chosen[cuts[batch.chunk] : cuts[batch.chunk + 1]] - bounds[batch.chunk]
            return Sample.of(batch.take(own), numeric, textual)

        # On a large table most parts hold none of the sample, and need not be fetched.
        return join(replace(self, only=np.flatnonzero(np.diff(cuts)).tolist()).map(pick))

    def shuffled(self, random: np.random.Generator, rows_at_once: int) -> Iterator[Batch]:
        """Every row once, here and in random order, with only about so many in memory."""
        chunks, (numeric, textual) = self._chunks(), self._by_type(self.columns)
        order = random.permutation(len(chunks))
        at_once = max(rows_at_once * len(chunks) // self.table.rows, 2)
        for group in even_slices(len(chunks), at_once):
            own = [chunks[number] for number in np.sort(order[group])]
            batches = _batches(own, self._spellings, self.selectors)
            window = join([Sample.of(batch, numeric, textual) for batch in batches])
            mixed = window.batch().take(random.permutation(window.rows))
            yield Sample.of(mixed, numeric, textual).batch()
            self.progress(group.stop / len(chunks))

    def _by_type(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """The numeric ones, and the textual ones."""
        numeric = [name for name in names if self.columns[name].type != "text"]
        return numeric, [name for name in names if self.columns[name].type == "text"]

    @property
    def _spellings(self) -> dict[str, str]:
        return {name: column.name for name, column in self.columns.items()}

    def _chunks(self) -> list[_Chunk]:
        """They depend on the table alone, so folds and samples do not depend on the workers."""
        chunks: list[_Chunk] = []
        offset = 0
        for part in self.table.parts:
            for rows in even_slices(part.rows, CHUNK_ROWS):
                chunks.append(_Chunk(len(chunks), part, offset, rows))
            offset += part.rows
        return chunks if self.only is None else [chunks[number] for number in self.only]

    def _results(self, run: Callable[[list[_Chunk]], Result]) -> Iterator[Result]:
        chunks, slots = self._chunks(), self.workers.slots
        if len(chunks) == 1:
            yield run(chunks)
            self.progress(1)
            return
        tasks = _tasks(chunks, slots)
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


def _tasks(chunks: list[_Chunk], slots: int) -> list[list[_Chunk]]:
    """Large tasks first, as each has a fixed cost; small ones last, so workers end together."""
    # Whole parts, so that each is fetched once, unless workers would then sit idle.
    units = [list(group) for _, group in groupby(chunks, lambda chunk: chunk.part_offset)]
    if len(units) < 6 * slots:
        units = [[chunk] for chunk in chunks]
    tasks, start = [], 0
    while start < len(units):
        count = min(max((len(units) - start) // (2 * slots), 1), 8)
        tasks.append([chunk for unit in units[start : start + count] for chunk in unit])
        start += count
    return tasks


def _batches(
    chunks: list[_Chunk], spellings: Mapping[str, str], selectors: Sequence[Selector]
) -> Iterator[Batch]:
    for offset, group in groupby(chunks, lambda chunk: chunk.part_offset):
        of_part = list(group)
        columns = of_part[0].part.load([*spellings.values()]).renamed(spellings)
        for chunk in of_part:
            batch = Batch(columns, chunk.rows, chunk.number, offset)
            for select in selectors:
                batch = select(batch)
            yield batch


def _extend(first: list[Result], second: list[Result]) -> list[Result]:
    first += second
    return first


def _add(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [np.add(total, more, total) for total, more in zip(first, second, strict=True)]
