"""Part files: one uncompressed Arrow record batch each, loaded as numpy arrays without a copy.

Numbers, booleans and timestamps are float64 with NaN for a gap. Text is dictionary-encoded.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.core.table import ColumnType, Frame, Labels, Table, Values
from app.tables.arrays import Array
from app.tables.cache import Cache
from app.tables.dates import format_timestamp
from app.tables.limits import MIB
from app.tables.storage import Storage
from app.tables.stored import Stored


@dataclass(frozen=True)
class _OpenPart:
    batch: pa.RecordBatch
    loaded: dict[str, Values] = field(default_factory=dict)


_open_parts: Cache[_OpenPart] = Cache(max_bytes=2048 * MIB, max_entries=512, idle_seconds=60)


@dataclass(frozen=True)
class FilePart:
    storage: Storage
    key: str
    rows: int

    def load(self, names: Sequence[str]) -> Frame:
        part = _open_parts.get(f"{self.storage.root}/{self.key}", self._open)
        frame = {}
        for name in names:
            values = part.loaded.get(name)
            if values is None:
                values = to_values(part.batch.column(name))
                # Levels are Python strings on the heap, so only short lists of them are kept.
                if not isinstance(values, Labels) or len(values.levels) <= 5_000:
                    part.loaded[name] = values
            frame[name] = values
        return frame

    def _open(self) -> tuple[_OpenPart, int]:
        batch = read_part(self.storage, self.key)
        return _OpenPart(batch), batch.get_total_buffer_size()


def read_part(storage: Storage, key: str) -> pa.RecordBatch:
    return pa.ipc.open_file(storage.map(key)).get_batch(0)


def to_values(array: Array) -> Values:
    if pa.types.is_dictionary(array.type):
        codes = _view(array.indices, np.dtype(str(array.indices.type)))
        if array.null_count:
            valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
            codes = np.where(valid[array.offset : array.offset + len(array)], codes, -1)
        return Labels(codes, array.dictionary.to_pylist())
    return _view(array, np.dtype(np.float64))


def _view(array: Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Arrow's own `to_numpy` imports pandas if it can, and so holds up a trainer's first run."""
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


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
