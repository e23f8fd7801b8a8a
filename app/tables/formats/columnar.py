"""The batches of Parquet and Arrow IPC, recut into pieces of an even size and plain types."""

import struct
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidError
from app.core.table import Ints
from app.tables.arrays import Array
from app.tables.formats.source import Piece, Source, usable_names
from app.tables.limits import PART_BYTES, check_cell_count, check_size, rows_per_part

_PANDAS_INDEX = "__index_level_0__"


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
    return InvalidError(
        "unreadable_file",
        f"The {kind} file is damaged or cut short ({str(error).strip()[:200]}). Export it again.",
    )


def to_pieces(
    batches: Iterator[pa.RecordBatch], format_name: str, source: Source
) -> Iterator[Piece]:
    """The first batch is empty, and has the types that the file declares."""
    batches = _guarded(batches, format_name)
    empty = next(batches)
    names = usable_names(empty.schema.names, source)
    source.categorical = frozenset(
        name
        for name, kind in zip(names, empty.schema.types, strict=True)
        if isinstance(kind, pa.DictionaryType) and is_text(kind.value_type)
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
    """A dictionary, a run or a view holds a long string once, but a piece may repeat it."""
    if pa.types.is_run_end_encoded(array.type):
        return len(array) * max(8, int(_lengths(array.values).max(initial=0)))
    if pa.types.is_dictionary(array.type) and is_text(array.type.value_type):
        return int(_lengths(array.dictionary)[array.indices.drop_null().to_numpy()].sum())
    if pa.types.is_string_view(array.type):
        return int(_lengths(array).sum())
    return int(array.nbytes)


def _lengths(array: Array) -> Ints:
    """Of strings, in bytes; none for other values."""
    if not is_text(array.type) or not len(array):
        return np.zeros(0, np.int32)
    if pa.types.is_string_view(array.type):
        # A view is four integers, of which the first is the length.
        return np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
    lengths: Array = pc.binary_length(array)
    return np.asarray(lengths.fill_null(0))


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


def is_text(kind: pa.DataType) -> bool:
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
        if not is_text(kind.value_type):
            return _simplify(array.dictionary_decode())
        return array.cast(pa.dictionary(pa.int32(), pa.string()))
    if types.is_decimal(kind):
        # Through text, because Arrow's own cast to a double can be off in the last digit.
        text = array.cast(pa.string())
        return text if kind.scale == 0 else text.cast(pa.float64())
    if is_text(kind) or types.is_time(kind):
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
