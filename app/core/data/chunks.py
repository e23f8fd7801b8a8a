"""Cuts a table into chunks, groups the chunks into tasks, and loads them as batches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from app.core.data.batches import Batch, Sample, Selector, even_slices, join
from app.core.table import Column, Part, Table

# A chunk's length lies between these two numbers of rows. Long chunks are the quickest to pass
# over, but a short table is cut finer so that every worker has work.
CHUNK_ROWS = 24_576, 131_072


@dataclass(frozen=True)
class Chunk:
    number: int
    part: Part
    part_offset: int
    rows: slice


def chunks_of(table: Table) -> list[Chunk]:
    """Cuts a table into chunks, in the same way for any number of workers.

    Folds and samples are drawn by chunk, so they too are the same on every machine.
    """
    chunks: list[Chunk] = []
    offset, (least, most) = 0, CHUNK_ROWS
    size = min(max(table.rows // 6, least), most, table.chunk_rows or most)
    for part in table.parts:
        for rows in even_slices(part.rows, size):
            chunks.append(Chunk(len(chunks), part, offset, rows))
        offset += part.rows
    return chunks


def tasks_of(chunks: list[Chunk], slots: int) -> list[list[Chunk]]:
    """Groups the chunks into tasks of falling size (guided self-scheduling).

    Large tasks save the fixed cost of each task, and small last ones let the workers end together.
    """
    # A task takes whole parts, so that each is fetched once, unless that would leave workers idle.
    units = _by_part(chunks)
    if len(units) < 6 * slots:
        units = [[chunk] for chunk in chunks]
    tasks, start = [], 0
    while start < len(units):
        count = min(max((len(units) - start) // (2 * slots), 1), 8)
        tasks.append([chunk for unit in units[start : start + count] for chunk in unit])
        start += count
    return tasks


def joined_tasks_of(chunks: list[Chunk], slots: int, most: int) -> list[list[Chunk]]:
    """Groups the chunks into tasks of at most `most` rows, equally many for each worker.

    There are none if the chunks are too long or too few to share a task.
    """
    chunks_that_fit = most // max(1, *(chunk.rows.stop - chunk.rows.start for chunk in chunks))
    rounds = math.ceil(len(chunks) / slots / max(chunks_that_fit, 1))
    per_task = math.ceil(len(chunks) / slots / rounds)
    return [chunks[task] for task in even_slices(len(chunks), per_task)] if per_task > 1 else []


class Loader:
    """Reads some columns of the rows that pass every selector. It is pickled for a cluster."""

    def __init__(self, columns: Mapping[str, Column], selectors: Sequence[Selector]) -> None:
        self._spellings = {name: column.name for name, column in columns.items()}
        self._renames = any(name != column.name for name, column in columns.items())
        self._numeric = [name for name, column in columns.items() if column.type != "text"]
        self._textual = [name for name, column in columns.items() if column.type == "text"]
        self._selectors = selectors

    def batches(self, chunks: Sequence[Chunk]) -> Iterator[Batch]:
        for of_part in _by_part(chunks):
            sheet = of_part[0].part.load([*self._spellings.values()])
            sheet = sheet.renamed(self._spellings) if self._renames else sheet
            for chunk in of_part:
                batch = Batch(sheet, chunk.rows, chunk.number, chunk.part_offset)
                for select in self._selectors:
                    batch = select(batch)
                yield batch

    def joined(self, chunks: Sequence[Chunk]) -> Iterator[Batch]:
        """Yields the rows of all these chunks as one batch."""
        yield join([*map(self.copy, self.batches(chunks))]).batch()

    def copy(self, batch: Batch) -> Sample:
        return Sample.of(batch, self._numeric, self._textual)


def _by_part(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    return [list(group) for _, group in groupby(chunks, lambda chunk: chunk.part_offset)]
