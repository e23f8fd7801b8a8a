"""Part files: one uncompressed Arrow record batch each, loaded as numpy arrays without a copy.

Numbers, booleans and timestamps are float64 with NaN for a gap. Text is dictionary-encoded.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.table import ColumnType, Ints, Labels, LazyLevels, Sheet, Table
from app.tables.arrays import Array
from app.tables.limits import MIB
from app.tables.parsing.dates import format_timestamp
from app.tables.storage.cache import Cache
from app.tables.storage.folder import Storage
from app.tables.storage.stored import Stored


@dataclass(frozen=True)
class _OpenPart:
    file: pa.Buffer
    batch: pa.RecordBatch
    # Of the columns loaded so far: where each numeric one begins, in doubles; and the text ones.
    starts: dict[str, int] = field(default_factory=dict)
    texts: dict[str, Labels] = field(default_factory=dict)


# Each is one mapping, of which Linux allows a process 65,530.
_open_parts: Cache[_OpenPart] = Cache(max_bytes=2048 * MIB, max_entries=8192, idle_seconds=60)


@dataclass(frozen=True)
class FilePart:
    storage: Storage
    key: str
    rows: int

    def load(self, names: Sequence[str]) -> Sheet:
        part = _open_parts.get(f"{self.storage.root}/{self.key}", self._open)
        texts = {}
        for name in filterfalse(part.starts.__contains__, names):
            array: Array = part.batch.column(name)
            if not pa.types.is_dictionary(array.type):
                part.starts[name] = (array.buffers()[1].address - part.file.address) // 8
                continue
            # Levels are Python strings on the heap, so only short lists of them are kept.
            if len(array.dictionary) > 5_000:
                texts[name] = Labels(_codes(array), _ArrowLevels(array.dictionary))
                continue
            if name not in part.texts:
                part.texts[name] = as_labels(array)
            texts[name] = part.texts[name]
        numbers = np.frombuffer(memoryview(part.file), np.float64, part.file.size // 8)
        return Sheet(self.rows, numbers, part.starts, texts)

    def _open(self) -> tuple[_OpenPart, int]:
        file = self.storage.map(self.key)
        return _OpenPart(file, pa.ipc.open_file(file).get_batch(0)), file.size


def read_part(storage: Storage, key: str) -> pa.RecordBatch:
    return pa.ipc.open_file(storage.map(key)).get_batch(0)


def is_whole_part(file: pa.Buffer, rows: int) -> bool:
    try:
        batch = pa.ipc.open_file(file).get_batch(0)
        batch.validate(full=True)
    except (pa.ArrowException, OSError, ValueError):
        return False
    return len(batch) == rows


def as_labels(array: Array) -> Labels:
    return Labels(_codes(array), array.dictionary.to_pylist())


class _ArrowLevels(LazyLevels):
    def __init__(self, levels: Array) -> None:
        self._levels = levels

    def __len__(self) -> int:
        return len(self._levels)

    def __getitem__(self, place: Any) -> Any:
        return self._decoded[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def take(self, codes: Ints) -> "_ArrowLevels":
        # As `pa.array` would, but that too imports pandas.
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


def open_table(stored: Stored, storage: Storage) -> Table:
    return Table(stored.columns, [FilePart(storage, part.key, part.rows) for part in stored.parts])


def read_rows(stored: Stored, storage: Storage, offset: int, limit: int) -> list[dict[str, Any]]:
    """Rows ready for JSON: whole numbers as ints, gaps as None, timestamps as ISO 8601."""
    rows: list[dict[str, Any]] = []
    for part in stored.parts:
        if offset < part.rows and len(rows) < limit:
            batch = read_part(storage, part.key).slice(offset, min(limit - len(rows), part.rows))
            rows += (
                {column.name: _to_json(row[column.name], column.type) for column in stored.columns}
                for row in batch.to_pylist()
            )
        offset = max(0, offset - part.rows)
    return rows


def _to_json(value: str | float | None, kind: ColumnType) -> str | float | None:
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    if kind == "boolean":
        return bool(value)
    if kind == "timestamp":
        return format_timestamp(value)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value
