"""Regroups the batches of Parquet and Arrow IPC into pieces of even size and plain types."""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidError
from app.core.table import Ints
from app.tables.arrays import Array
from app.tables.formats.arrow_types import is_category, is_duration, is_text, plain_column
from app.tables.formats.pandas_types import read_index
from app.tables.formats.source import Piece, Source, note_durations, usable_names
from app.tables.limits import PART_BYTES, check_cell_count, check_size, rows_per_part

_BAD_VALUES = (ValueError, KeyError, TypeError, OverflowError, RecursionError)


def _guarded(batches: Iterator[pa.RecordBatch], kind: str) -> Iterator[pa.RecordBatch]:
    try:
        for batch in batches:
            # Arrow's kernels trust offsets and indices, so a damaged one could crash the process.
            batch.validate(full=True)
            batch.schema.names  # noqa: B018 (raises if a name is not UTF-8)
            yield batch
    except (pa.ArrowException, OSError, ValueError, KeyError, EOFError, struct.error) as error:
        raise _unreadable(kind, error) from None


def _unreadable(kind: str, error: Exception) -> InvalidError:
    if isinstance(error, pa.ArrowNotImplementedError):
        return InvalidError(
            "unreadable_file",
            f"The {kind} file has a type or an encoding that cannot be read "
            f"({str(error).strip()[:200]}). Export such a column as plain numbers or text.",
        )
    return InvalidError(
        "unreadable_file",
        f"The {kind} file is damaged or cut short ({str(error).strip()[:200]}). Export it again.",
    )


def empty_batch(schema: Any) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def to_pieces(
    batches: Iterator[pa.RecordBatch],
    count_rows: Callable[[], int],
    format_name: str,
    source: Source,
) -> Iterator[Piece]:
    """Regroups batches into pieces. The first batch must be empty, and carries the schema.

    `count_rows` is called only if a pandas index needs it, as it reads the headers again.
    """
    batches = _guarded(batches, format_name)
    empty = next(batches)
    names = usable_names(empty.schema.names, source)
    kinds = dict(zip(names, empty.schema.types, strict=True))
    source.categorical = frozenset(name for name in names if is_category(kinds[name]))
    note_durations([name for name in names if is_duration(kinds[name])], source)
    load = partial(_load, names, *read_index(names, empty.schema, count_rows, source))
    most_rows = rows_per_part(len(names))
    held: list[pa.RecordBatch] = []
    first_row = rows = size = total_rows = total_size = 0
    for batch in batches:
        batch_size = sum(map(_written_out_size, batch.columns))
        total_rows, total_size = total_rows + len(batch), total_size + batch_size
        check_cell_count(total_rows * max(1, len(names)), source.upload.max_bytes)
        check_size(total_size, source.upload.max_bytes)
        row_bytes = batch_size // max(1, len(batch))
        step = max(1, min(most_rows, 2 * PART_BYTES // max(1, row_bytes)))
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            rows, size = rows + len(held[-1]), size + len(held[-1]) * row_bytes
            if rows >= most_rows * 0.7 or size >= PART_BYTES:
                yield partial(load, first_row, held)
                held, first_row, rows, size = [], first_row + rows, 0, 0
    if held or not total_rows:
        yield partial(load, first_row, held or [empty])


def _written_out_size(array: Array) -> int:
    """Returns the size once decoded, as a dictionary, a run or a view stores a string only once."""
    if pa.types.is_run_end_encoded(array.type):
        return len(array) * max(8, int(_lengths(array.values).max(initial=0)))
    if is_category(array.type):
        return int(_lengths(array.dictionary)[array.indices.drop_null().to_numpy()].sum())
    if pa.types.is_string_view(array.type):
        return int(_lengths(array).sum())
    return int(array.nbytes)


def _lengths(array: Array) -> Ints:
    """Returns the strings' lengths in bytes, or an empty array for any other type."""
    if not is_text(array.type) or not len(array):
        return np.zeros(0, np.int32)
    if pa.types.is_string_view(array.type):
        # A view is four integers, of which the first is the length.
        return np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
    lengths: Array = pc.binary_length(array)
    return np.asarray(lengths.fill_null(0))


def _load(
    names: list[str],
    left_out: set[str],
    ranges: Mapping[str, range],
    first_row: int,
    batches: list[pa.RecordBatch],
) -> pa.Table:
    table = pa.Table.from_batches(batches)
    try:
        columns = {
            name: plain_column(column, field)
            for name, column, field in zip(names, table.columns, table.schema, strict=True)
            if name not in left_out
        }
    except (pa.ArrowException, *_BAD_VALUES) as error:
        raise _unreadable("Arrow or Parquet", error) from None
    rows = np.arange(first_row, first_row + len(table))
    return pa.table(columns | {name: one.start + one.step * rows for name, one in ranges.items()})
