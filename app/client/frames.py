"""Converts DataFrames and Arrow tables. It is imported lazily, as pyarrow is slow to load."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .bodies import CHUNK_BYTES, Body, file_body, pieces
from .errors import UsageError


def to_table(data: Any) -> pa.Table:
    return _from_pandas(data) if hasattr(type(data), "iloc") else _reader(data).read_all()


def _reader(data: Any) -> Any:
    if _is_polars(data):
        data = _exportable(data)
    if not hasattr(type(data), "__arrow_c_stream__"):
        return data.scanner().to_reader() if hasattr(data, "scanner") else data.fetch_record_batch()
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise UsageError("unsupported_data", f"Arrow cannot read this table: {error}") from None


def _is_polars(data: Any) -> bool:
    return hasattr(type(data), "rechunk") or hasattr(type(data), "collect_schema")


def _exportable(data: Any) -> Any:
    """Collects Polars data as a DataFrame. 128-bit integers become text, as Arrow has none."""
    frame = (data.to_frame() if hasattr(data, "to_frame") else data).lazy().collect()
    return frame.cast({name: str for name, kind in frame.schema.items() if "Int128" in str(kind)})


def _from_pandas(data: Any) -> pa.Table:
    # pandas' own conversion refuses a column of mixed types, and adds an unnamed index.
    frame = data.to_frame() if data.ndim == 1 else data
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in index), *frame.items()]
    arrays = [_array(values) for _, values in columns]
    return pa.Table.from_arrays(arrays, names=[str(name) for name, _ in columns])


def _array(values: Any) -> Any:
    # Arrow would hold a period as a bare count, and a bin of `pd.cut` as a pair of numbers.
    kind = values.dtype.categories.dtype if values.dtype == "category" else values.dtype
    if str(kind).startswith("period"):
        values = values.astype(kind).array.to_timestamp()
    elif str(kind).startswith("interval"):
        # The levels are renamed first, as a gap among the values would turn their ends into floats.
        values = values.astype("category").array.rename_categories(str).astype("string")
    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(values, from_pandas=True)
        if not (kind == "object" and pa.types.is_temporal(array.type) and _mixes_zones(values)):
            return array
    # The service reads such cells as it would in a CSV file, and names the odd ones.
    return pa.array(values.astype("string"), from_pandas=True)


def _mixes_zones(times: Any) -> bool:
    """Detects mixed zones. Arrow would give every time the first one's zone, or make it a date."""
    return len({getattr(time, "tzinfo", "a date") for time in times.dropna()}) > 1


@contextmanager
def table_body(data: Any) -> Iterator[Body]:
    """Yields the table as an Arrow IPC stream."""
    if isinstance(data, pa.Table) or hasattr(type(data), "iloc") or _is_polars(data):
        yield _memory_body(to_table(data))
        return
    # A query's result may not fit in memory, and comes only once, though a request may be repeated.
    with tempfile.TemporaryFile() as file:
        reader = _reader(data)
        with pa.ipc.new_stream(file, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
        file.seek(0)
        yield file_body(file)


def _memory_body(table: pa.Table) -> Body:
    """Encodes the table one batch at a time, so that it is never copied whole."""
    for index, field in enumerate(table.schema):
        # Each slice of a view column would carry all of the column's strings.
        if field.type == pa.string_view():
            table = table.set_column(index, field.name, table[index].cast(pa.large_string()))
    rows = max(1, 4 * CHUNK_BYTES * len(table) // max(1, table.nbytes))
    batches = table.to_batches(rows)

    def read() -> Iterator[bytes]:
        sink = io.BytesIO()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                yield from pieces(sink.getvalue())
                sink.seek(0)
                sink.truncate()
        yield sink.getvalue()

    counter = pa.MockOutputStream()
    with pa.ipc.new_stream(counter, table.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return Body(read, counter.size())


def table_columns(data: Any) -> dict[str, list[Any]]:
    table = to_table(data)
    names = table.column_names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError("duplicate_column", f"The table has two columns named {twice!r}.")
    return {name: _values(column) for name, column in zip(names, table.columns, strict=True)}


def _values(column: Any) -> Any:
    """Returns the values that an upload of the column would hold."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        column = _times_as_text(column.cast(pa.timestamp("us", kind.tz), safe=False))
    elif pa.types.is_time(kind):
        column = column.cast(pa.string())
    elif pa.types.is_duration(kind):
        column = column.cast(pa.duration("us"), safe=False)
    elif pa.types.is_interval(kind):
        return [span and _interval_seconds(*span) for span in column.to_pylist()]
    return column.to_pylist()


def _times_as_text(times: Any) -> Any:
    """Formats all the times in one call, which is far quicker than making a datetime of each.

    The times keep their offsets, so that the service can tell them from times without a zone. A
    historical offset such as -00:44:30 would lose its seconds, so such a column is sent in UTC.
    """
    in_utc = times.cast(pa.timestamp("us", times.type.tz and "UTC"))
    has_whole_minutes = pc.second(pc.local_timestamp(times)).equals(pc.second(in_utc))
    return (times if has_whole_minutes else in_utc).cast(pa.string())


def _interval_seconds(months: int, days: int, nanoseconds: int) -> float:
    years = int(months / 12)
    return (365.25 * years + 30 * (months - 12 * years) + days) * 86_400 + nanoseconds / 1e9


def read_table(file: io.BytesIO) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(file.getvalue())).read_all()
