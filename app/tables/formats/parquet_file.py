"""Reads Parquet in batches that stay small, however well the file is compressed."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from app.tables.arrays import Array
from app.tables.formats.arrow_types import is_text
from app.tables.formats.columnar import empty_batch, to_pieces
from app.tables.formats.pandas_types import timedelta_columns
from app.tables.formats.parquet_sizes import RowGroup, row_groups
from app.tables.formats.source import Piece, Source
from app.tables.limits import (
    MAX_BLOCK_BYTES,
    MAX_ROW_BYTES,
    MAX_UNPACKED_BYTES,
    MIB,
    PART_BYTES,
    check_cell_count,
    check_size,
    check_unpacked,
    rows_per_part,
)

# pyarrow cannot read delta-encoded strings as a dictionary. With delta prefixes, a string shares
# its start with the one before, so each may be as long as its page.
_DELTA_LENGTHS, _DELTA_PREFIXES = 6, 7


def read_parquet(source: Source) -> Iterator[Piece]:
    file = source.upload.file()
    batches = _batches(file, source.upload.max_bytes)
    return to_pieces(batches, lambda: parquet.read_metadata(file).num_rows, "Parquet", source)


def _batches(file: IO[bytes], max_bytes: int) -> Iterator[pa.RecordBatch]:
    metadata = parquet.read_metadata(file)
    check_cell_count(metadata.num_rows * metadata.num_columns, max_bytes)
    groups = list(row_groups(file))
    size = sum(chunk.size for group in groups for chunk in group.chunks)
    check_size(size, max_bytes)
    for group in groups:
        _check_group(group, metadata.num_columns)
    schema = _open(file, metadata, []).schema_arrow
    durations = _hidden_durations(metadata, schema)
    yield _with_durations(empty_batch(schema), durations)

    repetitive = _repetitive_text(metadata, groups, schema)
    row_bytes = max(_row_sizes(file, metadata, groups, repetitive), default=0)
    check_size(row_bytes, MAX_ROW_BYTES, "A row", "Leave out the columns of long lists or strings.")
    rows = min(
        rows_per_part(len(schema)),
        PART_BYTES * metadata.num_rows // max(1, size),
        MAX_BLOCK_BYTES // 4 // max(1, row_bytes),
        MAX_UNPACKED_BYTES // max([1, *map(_prefixed_row_size, groups)]),
    )
    with _open(file, metadata, repetitive) as reader:
        for batch in reader.iter_batches(max(1, rows), use_threads=False):
            yield _with_durations(batch, durations)


def _hidden_durations(metadata: parquet.FileMetaData, schema: pa.Schema) -> list[int]:
    """pyarrow gives Parquet's intervals as bytes, and fastparquet's durations as times of day."""
    columns = map(metadata.schema.column, range(metadata.num_columns))
    intervals = {column.path for column in columns if column.converted_type == "INTERVAL"}
    timedeltas = timedelta_columns(schema)
    return [
        index
        for index, column in enumerate(schema)
        if (column.name in intervals and column.type == pa.binary(12))
        or (column.name in timedeltas and pa.types.is_time64(column.type))
    ]


def _with_durations(batch: pa.RecordBatch, indices: Sequence[int]) -> pa.RecordBatch:
    for index in indices:
        batch = batch.set_column(index, batch.schema.names[index], _durations(batch.column(index)))
    return batch


def _durations(array: Array) -> Array:
    if pa.types.is_time64(array.type):
        return array.view(pa.duration(array.type.unit))
    # Parquet stores an interval as months, days and milliseconds.
    stored = np.frombuffer(array.buffers()[1] or b"", "<i4,<i4,<u4", array.offset + len(array))
    parts = stored.astype("i4,i4,i8")
    parts["f2"] *= 1_000_000
    buffers = [array.buffers()[0], pa.py_buffer(parts.tobytes())]
    return pa.Array.from_buffers(
        pa.month_day_nano_interval(), len(array), buffers, -1, array.offset
    )


def _open(file: IO[bytes], metadata: parquet.FileMetaData, as_dictionary: list[Any]) -> Any:
    return parquet.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=as_dictionary,
        buffer_size=MIB // 4,
        pre_buffer=False,
        # Spark's and Hive's times run from the year 1 to 9999, which nanoseconds cannot hold.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def _check_group(group: RowGroup, columns: int) -> None:
    if len(group.chunks) != columns:
        raise ValueError("a row group does not fit the schema")
    # A reader holds each column's dictionary and one page of it.
    held = [size for chunk in group.chunks for size in (chunk.dictionary_size, chunk.largest_page)]
    check_unpacked(max(held, default=0), sum(held))


def _prefixed_row_size(group: RowGroup) -> int:
    """Returns the most bytes that a row's strings may take once their prefixes are written out."""
    prefixed = [chunk for chunk in group.chunks if _DELTA_PREFIXES in chunk.encodings]
    return sum(chunk.largest_page * chunk.values for chunk in prefixed) // max(1, group.rows)


def _repetitive_text(
    metadata: parquet.FileMetaData, groups: Sequence[RowGroup], schema: pa.Schema
) -> list[int]:
    """Returns the columns to read as dictionaries, as they could be huge if written out.

    Mostly distinct text is not among them, as every batch would carry all the earlier strings.
    """
    text = {column.name for column in schema if is_text(column.type)}
    return [
        index
        for index in range(metadata.num_columns)
        if metadata.schema.column(index).path in text
        and all(group.chunks[index].size < 2 * MIB + 3 * group.rows for group in groups)
        and not any(g.chunks[index].encodings & {_DELTA_LENGTHS, _DELTA_PREFIXES} for g in groups)
    ]


def _row_sizes(
    file: IO[bytes],
    metadata: parquet.FileMetaData,
    groups: Sequence[RowGroup],
    repetitive: list[int],
) -> Iterator[int]:
    """Estimates, for each group, the size of a row with its lists and strings written out."""
    written_out = {*range(metadata.num_columns)} - {*repetitive}
    for number, group in enumerate(groups):
        size = 0
        for index in written_out:
            column, chunk = metadata.schema.column(index), group.chunks[index]
            value_bytes = max(8, column.length or 0)
            if column.physical_type == "BYTE_ARRAY" and chunk.dictionary_size:
                reader = _open(file, metadata, [index]).reader
                for first_row in islice(reader.iter_batches(1, [number], [index], False), 1):
                    value_bytes = max(value_bytes, _longest_entry(first_row.column(0)))
            size += value_bytes * chunk.values
        yield size // max(1, group.rows)


def _longest_entry(array: Any) -> int:
    while pa.types.is_nested(array.type):
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    if not pa.types.is_dictionary(array.type):
        return 0
    return int(pc.max(pc.binary_length(array.dictionary)).as_py() or 0)
