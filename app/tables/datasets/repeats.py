"""Counts the rows of an appended file that the dataset already has."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.core.table import Column, Ints
from app.tables.arrays import Array, from_mask, to_floats
from app.tables.storage.folder import Storage
from app.tables.storage.parts import as_labels
from app.tables.storage.scan import scan
from app.tables.storage.stored import DatasetNote, Stored, StoredPart

Hashes = NDArray[np.uint64]

# Multiplying by 2⁶⁴ over the golden ratio spreads a value's bits (Fibonacci hashing).
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_FILTER_BITS = 24


def count_repeats(
    base: Stored, old: Sequence[StoredPart], new: Sequence[StoredPart], storage: Storage
) -> int:
    """Compares hashes of the `new` rows with those of `old`, the base's parts as now stored."""
    names = [column.name for column in base.columns]
    # Bloom filters on one and then three varied columns rule out nearly all rows cheaply.
    key_columns = [
        column.name for column in sorted(base.columns, key=_cardinality, reverse=True)[:3]
    ]
    bits = min((64 * sum(part.rows for part in new)).bit_length(), _MOST_FILTER_BITS)

    def slots(batch: pa.RecordBatch, columns: Sequence[str] = key_columns) -> Ints:
        return (_hashes(batch, columns) >> np.uint64(64 - bits)).view(np.int64)

    first_in_new, in_new, in_old = np.zeros((3, 1 << bits), np.bool_)
    for batch in scan(storage, new):
        first_in_new[slots(batch, key_columns[:1])] = in_new[slots(batch)] = True
    earlier = [np.empty(0, np.uint64)]
    for batch in scan(storage, old):
        rows = np.flatnonzero(first_in_new.take(slots(batch, key_columns[:1])))
        in_old[found := slots(batch.select(key_columns).take(rows))] = True
        if len(rows := rows[in_new.take(found)]):
            earlier.append(np.unique(_hashes(batch.take(rows), names), sorted=False))
    known, count = np.sort(np.concatenate(earlier)), 0
    for batch in scan(storage, new) if len(known) else ():
        hashes = np.sort(_hashes(batch.filter(from_mask(in_old[slots(batch)])), names))
        count += int((known.take(known.searchsorted(hashes), mode="clip") == hashes).sum())
    return count


def repeats_note(count: int, rows: int) -> DatasetNote:
    return DatasetNote(
        "repeated_rows",
        f"{count:,} of the {rows:,} rows that were added are the same as rows that the dataset "
        "had. They are kept, so check that the file, or its `sheet`, was not added before.",
    )


def _cardinality(column: Column) -> float:
    """Estimates how many values a column can take, from its range. Text has none, and gets 0."""
    if column.type == "text" or column.min is None or column.max is None:
        return 0
    return column.max - column.min if column.whole or column.type == "boolean" else np.inf


def _hashes(batch: pa.RecordBatch, names: Sequence[str]) -> Hashes:
    if not len(batch):
        return np.empty(0, np.uint64)
    hashes = _bits(batch.column(names[0]))
    for name in names[1:]:
        _mix(hashes)
        hashes ^= hashes >> np.uint64(29)
        hashes *= _HASH_MULTIPLIER
        hashes ^= _bits(batch.column(name))
    _mix(hashes)
    return hashes


def _mix(hashes: Hashes) -> None:
    """Mixes the hashes in place, so that every bit affects the highest ones."""
    hashes ^= hashes >> np.uint64(32)
    hashes *= _HASH_MULTIPLIER


def _bits(array: Array) -> Hashes:
    if pa.types.is_dictionary(array.type):
        labels = as_labels(array)
        return np.array([*map(hash, labels.levels), 0], np.int64).view(np.uint64)[labels.codes]
    values = to_floats(array) + 0.0
    values[np.isnan(values)] = np.nan
    return values.view(np.uint64)
