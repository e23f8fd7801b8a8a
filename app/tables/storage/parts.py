"""Loads part files as numpy arrays without a copy. Each file is one uncompressed Arrow batch.

Numbers, booleans and timestamps are float64 with NaN for a gap. Text is dictionary-encoded.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.table import ColumnType, Ints, Labels, LazyLevels, Part, Sheet, Table, Values
from app.tables.arrays import Array, to_floats
from app.tables.limits import MIB, rows_per_part
from app.tables.parsing.dates import format_timestamp
from app.tables.storage.cache import Cache
from app.tables.storage.folder import Storage, map_file, scratch_file
from app.tables.storage.stored import Stored, StoredPart

# From about this many rows, a part's fixed cost is small beside the cost of its rows.
_SMALL_ROWS = 24_576
# The files of one join are all mapped at once.
_MOST_JOINED_FILES = 1_024


@dataclass(frozen=True)
class _OpenPart:
    """A mapped file, with the columns that have been loaded from it so far."""

    file: pa.Buffer
    batch: pa.RecordBatch
    # A numeric column's start is its offset in the file, counted in doubles.
    starts: dict[str, int] = field(default_factory=dict)
    texts: dict[str, Labels] = field(default_factory=dict)

    def sheet(self, names: Sequence[str]) -> Sheet:
        texts = {}
        for name in filterfalse(self.starts.__contains__, names):
            array: Array = self.batch.column(name)
            if not pa.types.is_dictionary(array.type):
                self.starts[name] = (array.buffers()[1].address - self.file.address) // 8
                continue
            # Levels are Python strings on the heap, so only short lists of them are kept.
            if len(array.dictionary) > 5_000:
                texts[name] = Labels(_codes(array), _ArrowLevels(array.dictionary))
                continue
            if name not in self.texts:
                self.texts[name] = as_labels(array)
            texts[name] = self.texts[name]
        numbers = np.frombuffer(memoryview(self.file), np.float64, self.file.size // 8)
        return Sheet(len(self.batch), numbers, self.starts, texts)


# Each entry is one mapping, of which Linux allows a process 65,530.
_open_parts: Cache[_OpenPart] = Cache(max_bytes=2048 * MIB, max_entries=8192, idle_seconds=60)


@dataclass(frozen=True)
class FilePart:
    """A part that is one stored file."""

    storage: Storage
    key: str
    rows: int

    def load(self, names: Sequence[str]) -> Sheet:
        key = f"{self.storage.root}/{self.key}"
        return _open_parts.get(key, lambda: _open(self.storage.map(self.key))).sheet(names)


@dataclass(frozen=True)
class JoinedPart:
    """A part that is several small files in a row, as appends leave them.

    Each pass has a fixed cost for each part. So the columns that a run needs are copied once into
    one temporary file, which is then read as if the rows had come in one upload.
    """

    storage: Storage
    keys: tuple[str, ...]
    rows: int

    def load(self, names: Sequence[str]) -> Sheet:
        if not names:
            return Sheet(self.rows, np.empty(0), {}, {})
        # Files on S3 are fetched whole, so all their columns are kept, to fetch them only once.
        columns = [*dict.fromkeys(names)] if self.storage.is_local else []
        # A file has the same predecessors in every dataset, so the two ends identify the rest.
        key = (self.storage.root, self.keys[0], self.keys[-1], frozenset(columns))
        return _open_parts.get(key, lambda: _open(self._join(columns))).sheet(names)

    def _join(self, columns: list[str]) -> pa.Buffer:
        """Copies these columns into one file, or all of them if the list is empty."""
        batches = map(_batch, self.storage.map_many(self.keys))
        batch = concatenated([one.select(columns) if columns else one for one in batches])
        with scratch_file() as file:
            with pa.OSFile(file, "w") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write_batch(batch)
            return map_file(file)


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Matches columns by name, as each file has its own order of columns and width of codes."""
    tables = [
        pa.Table.from_batches([*alike]) for _, alike in groupby(batches, lambda one: one.schema)
    ]
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks().to_batches()[0]


def _open(file: pa.Buffer) -> tuple[_OpenPart, int]:
    return _OpenPart(file, _batch(file)), file.size


def _batch(file: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_file(file).get_batch(0)


def read_part(storage: Storage, key: str) -> pa.RecordBatch:
    return _batch(storage.map(key))


def is_whole_part(file: pa.Buffer, rows: int) -> bool:
    try:
        batch = _batch(file)
        batch.validate(full=True)
    except (pa.ArrowException, OSError, ValueError):
        return False
    return len(batch) == rows


def as_values(array: Array) -> Values:
    return as_labels(array) if pa.types.is_dictionary(array.type) else to_floats(array)


def as_labels(array: Array) -> Labels:
    return Labels(_codes(array), array.dictionary.to_pylist())


class _ArrowLevels(LazyLevels):
    """The levels of a text column, which stay in Arrow until they are read."""

    def __init__(self, levels: Array) -> None:
        self._levels = levels

    def __len__(self) -> int:
        return len(self._levels)

    def __getitem__(self, place: Any) -> Any:
        return self._decoded[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def take(self, codes: Ints) -> "_ArrowLevels":
        # `pa.array` would do the same, but it imports pandas.
        buffers: list[Any] = [None, pa.py_buffer(codes.astype(np.int64).data)]
        return _ArrowLevels(
            self._levels.take(pa.Array.from_buffers(pa.int64(), len(codes), buffers))
        )

    def coded(self, lists: Sequence[Sequence[str]]) -> Labels:
        arrays = [one._levels if isinstance(one, _ArrowLevels) else pa.array(one) for one in lists]
        whole = pa.concat_arrays([one.cast(pa.large_string()) for one in arrays])
        return as_labels(whole.dictionary_encode())

    @cached_property
    def _decoded(self) -> list[str]:
        return list(self._levels.to_pylist())


def _codes(array: Array) -> Ints:
    # Arrow's own `to_numpy` imports pandas if it can, and so holds up a trainer's first run.
    indices = np.frombuffer(
        array.indices.buffers()[1], str(array.indices.type), array.offset + len(array)
    )
    if array.null_count:
        valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
        indices = np.where(valid[: len(indices)], indices, -1)
    return indices[array.offset :]


def open_table(stored: Stored, storage: Storage, *, join_small: bool = True) -> Table:
    """Without `join_small`, the table has one part for each stored file."""

    def part(files: list[StoredPart]) -> Part:
        if len(files) == 1:
            return FilePart(storage, files[0].key, files[0].rows)
        return JoinedPart(storage, tuple(one.key for one in files), sum(one.rows for one in files))

    most_rows = rows_per_part(len(stored.columns)) if join_small else 0
    return Table(stored.columns, [*map(part, grouped(stored.parts, most_rows))])


def count_files(table: Table) -> int:
    return sum(len(part.keys) if isinstance(part, JoinedPart) else 1 for part in table.parts)


def grouped(files: Sequence[StoredPart], most_rows: int) -> list[list[StoredPart]]:
    """Groups neighbouring small files, up to `most_rows` in a group. Other files stay alone."""
    groups: list[list[StoredPart]] = []
    small, room = min(_SMALL_ROWS, most_rows // 4), 0
    for file in files:
        if file.rows > min(small, room) or len(groups[-1]) == _MOST_JOINED_FILES:
            groups.append([])
            room = most_rows if file.rows <= small else 0
        groups[-1].append(file)
        room -= file.rows
    return groups


def read_rows(stored: Stored, storage: Storage, offset: int, limit: int) -> list[dict[str, Any]]:
    """Returns rows for JSON, with whole numbers as ints, gaps as None and times in ISO 8601."""
    rows: list[dict[str, Any]] = []
    for part in stored.parts:
        if offset < part.rows and len(rows) < limit:
            batch = read_part(storage, part.key).slice(offset, min(limit - len(rows), part.rows))
            rows += (
                {column.name: to_json(row[column.name], column.type) for column in stored.columns}
                for row in batch.to_pylist()
            )
        offset = max(0, offset - part.rows)
    return rows


def to_json(value: str | float | None, kind: ColumnType) -> str | float | None:
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    if kind == "boolean":
        return bool(value)
    if kind == "timestamp":
        return format_timestamp(value)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value
