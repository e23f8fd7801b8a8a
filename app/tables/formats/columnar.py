"""Parquet and Arrow IPC, recut into pieces of an even size whatever their own batches are."""

import mmap
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from app.core.errors import InvalidError
from app.tables.arrays import Array
from app.tables.formats.source import Piece, Source, usable_names
from app.tables.limits import MIB, PART_BYTES, check_cell_count, check_size, rows_per_part

_PANDAS_INDEX = "__index_level_0__"


def read_parquet(source: Source) -> Iterator[Piece]:
    file = source.upload.file()

    def batches() -> Iterator[pa.RecordBatch]:
        metadata = parquet.read_metadata(file)
        check_cell_count(metadata.num_rows * metadata.num_columns, source.upload.max_bytes)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        check_size(size, source.upload.max_bytes)
        schema = metadata.schema.to_arrow_schema()
        text = _repetitive_text(metadata, schema)
        yield pa.RecordBatch.from_pylist([], schema)
        with parquet.ParquetFile(
            file, metadata=metadata, read_dictionary=text, buffer_size=MIB // 4, pre_buffer=False
        ) as reader:
            by_size = PART_BYTES * metadata.num_rows // max(1, size)
            rows = max(1, min(rows_per_part(len(schema)), by_size))
            yield from reader.iter_batches(rows, use_threads=False)

    return _pieces(_guarded(batches(), "Parquet"), source)


def _repetitive_text(metadata: parquet.FileMetaData, schema: pa.Schema) -> list[str]:
    """The columns to read as dictionaries, since they could be vast if written out.

    Mostly distinct text is not among them: every batch would carry all the earlier strings.
    """
    text = {column.name for column in schema if _is_text(column.type)}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return [
        path
        for index in range(metadata.num_columns)
        if (path := metadata.schema.column(index).path) in text
        and all(
            group.column(index).total_uncompressed_size < 2 * MIB + 3 * group.num_rows
            for group in groups
        )
    ]


def read_arrow(source: Source) -> Iterator[Piece]:
    mapped = mmap.mmap(source.upload.file().fileno(), 0, access=mmap.ACCESS_READ)

    def batches() -> Iterator[pa.RecordBatch]:
        if mapped[:6] == b"ARROW1":
            file = pa.ipc.open_file(pa.py_buffer(memoryview(mapped)))
            yield pa.RecordBatch.from_pylist([], file.schema)
            yield from map(file.get_batch, range(file.num_record_batches))
        else:
            stream = pa.ipc.open_stream(pa.py_buffer(memoryview(mapped)))
            yield pa.RecordBatch.from_pylist([], stream.schema)
            yield from stream

    return _pieces(_guarded(batches(), "Arrow"), source)


def _guarded(batches: Iterator[pa.RecordBatch], kind: str) -> Iterator[pa.RecordBatch]:
    try:
        for batch in batches:
            # Arrow's kernels trust offsets and indices, so a damaged one could crash the process.
            batch.validate(full=True)
            batch.schema.names  # noqa: B018 (raises if a name is not UTF-8)
            yield batch
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise _unreadable(kind, error) from None


def _unreadable(kind: str, error: Exception) -> InvalidError:
    return InvalidError(
        "unreadable_file",
        f"The {kind} file is damaged or cut short ({str(error).strip()[:200]}). Export it again.",
    )


def _pieces(batches: Iterator[pa.RecordBatch], source: Source) -> Iterator[Piece]:
    """The first batch is empty, and has the types that the file declares."""
    empty = next(batches)
    names = usable_names(empty.schema.names, source)
    source.categorical = frozenset(
        name
        for name, kind in zip(names, empty.schema.types, strict=True)
        if isinstance(kind, pa.DictionaryType) and _is_text(kind.value_type)
    )
    if _PANDAS_INDEX in names:
        source.note("index_column", f"The pandas index, '{_PANDAS_INDEX}', is left out.")
    load = partial(_load, names)
    most_rows = rows_per_part(len(names))
    held: list[pa.RecordBatch] = []
    rows = size = total_rows = total_size = 0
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
                yield partial(load, held)
                held, rows, size = [], 0, 0
    if held or not total_rows:
        yield partial(load, held or [empty])


def _written_out_size(array: Array) -> int:
    """A dictionary holds a long string once, but an answer to /predict/file repeats it."""
    if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string():
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(lengths.sum().as_py() or 0)
    return int(array.nbytes)


def _load(names: list[str], batches: list[pa.RecordBatch]) -> pa.Table:
    try:
        columns = {
            name: _simplify(column.combine_chunks())
            for name, column in zip(names, pa.Table.from_batches(batches).columns, strict=True)
            if name != _PANDAS_INDEX
        }
    except pa.ArrowException as error:
        raise _unreadable("Arrow or Parquet", error) from None
    return pa.table(columns)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _simplify(array: Array) -> Array:
    """To one of the few types that a piece may hold."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
        return _simplify(array.storage)
    if types.is_run_end_encoded(kind):
        return _simplify(pc.call_function("run_end_decode", [array]))
    if types.is_dictionary(kind):
        if not _is_text(kind.value_type):
            return _simplify(array.dictionary_decode())
        return array.cast(pa.dictionary(pa.int32(), pa.string()))
    if types.is_decimal(kind):
        # Through text, because Arrow's own cast to a double can be off in the last digit.
        text = array.cast(pa.string())
        return text if kind.scale == 0 else text.cast(pa.float64())
    if _is_text(kind) or types.is_time(kind):
        return array.cast(pa.string())
    if types.is_duration(kind):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if types.is_float16(kind):
        return array.cast(pa.float32())
    plain = (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp)
    if any(test(kind) for test in (*plain, types.is_date, types.is_null)):
        return array
    return pa.nulls(len(array), pa.list_(pa.null()))
