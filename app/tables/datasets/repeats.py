"""Counting the rows of an appended file that the dataset already has."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.core.errors import Note
from app.core.table import Column
from app.tables.arrays import Array, to_floats
from app.tables.storage.folder import Storage
from app.tables.storage.parts import as_labels
from app.tables.storage.scan import scan
from app.tables.storage.stored import Stored, StoredPart

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_SIEVE_BITS = 24


def count_repeats(
    base: Stored, old: Sequence[StoredPart], new: Sequence[StoredPart], storage: Storage
) -> int:
    """`old` are the base's parts, as they are now stored."""
    names = [column.name for column in base.columns]
    # A few columns rule out most rows, so that the others need not be read.
    telling = [column.name for column in sorted(base.columns, key=_variety, reverse=True)[:3]]

    bits = min((64 * sum(part.rows for part in new)).bit_length(), _MOST_SIEVE_BITS)

    def slots(batch: pa.RecordBatch) -> Hashes:
        return _hashes(batch, telling) >> np.uint64(64 - bits)

    in_old = np.zeros(1 << bits, np.bool_)
    in_new = np.zeros_like(in_old)
    for batch in scan(storage, new):
        in_new[slots(batch)] = True
    earlier = []
    for batch in scan(storage, old):
        in_old[found := slots(batch)] = True
        earlier.append(
            np.unique(_hashes(batch.filter(pa.array(in_new[found])), names), sorted=False)
        )
    known, count = np.sort(np.concatenate(earlier)), 0
    for batch in scan(storage, new) if len(known) else ():
        hashes = np.sort(_hashes(batch.filter(pa.array(in_old[slots(batch)])), names))
        count += int((known.take(known.searchsorted(hashes), mode="clip") == hashes).sum())
    return count


def repeats_note(count: int, rows: int) -> Note:
    return Note(
        "repeated_rows",
        f"{count:,} of the {rows:,} rows that were added are the same as rows that the dataset "
        "had. They are kept, so check that the file, or its `sheet`, was not added before.",
    )


def _variety(column: Column) -> float:
    if column.type == "text" or column.min is None or column.max is None:
        return 0
    return column.max - column.min if column.whole or column.type == "boolean" else np.inf


def _hashes(batch: pa.RecordBatch, names: Sequence[str]) -> Hashes:
    hashes = np.zeros(len(batch), np.uint64)
    for name in names if len(batch) else ():
        hashes ^= _bits(batch.column(name))
        hashes ^= hashes >> np.uint64(32)
        hashes *= _ODD
        hashes ^= hashes >> np.uint64(29)
    return hashes * _ODD


def _bits(array: Array) -> Hashes:
    if pa.types.is_dictionary(array.type):
        labels = as_labels(array)
        return np.array([*map(hash, labels.levels), 0], np.int64).view(np.uint64)[labels.codes]
    values = to_floats(array)
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
