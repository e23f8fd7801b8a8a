"""DataFrames and Arrow tables. Imported only when one is handed in, as pyarrow is slow to load."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .bodies import CHUNK_BYTES, Body, pieces
from .errors import UsageError


def to_table(data: Any) -> pa.Table:
    if not hasattr(type(data), "iloc"):
        return pa.table(data)
    # pandas' own conversion refuses a column of mixed types, and adds an unnamed index.
    frame = data.to_frame() if data.ndim == 1 else data
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in index), *frame.items()]
    arrays = [_array(values) for _, values in columns]
    return pa.Table.from_arrays(arrays, names=[str(name) for name, _ in columns])


def _array(values: Any) -> Any:
    # Arrow would hold a period as a bare count, and a bin of `pd.cut` as a pair of numbers.
    kind = values.dtype.categories.dtype if values.dtype == "category" else values.dtype
    if str(kind).startswith(("period", "interval")):
        # Through the levels, as a gap among the values would respell (0, 5] as (0.0, 5.0].
        values = values.astype("category").array.rename_categories(str).astype("string")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        # The service reads such cells as it would in a CSV file, and names the odd ones.
        return pa.array(values.astype("string"), from_pandas=True)


def table_body(data: Any) -> Body:
    """An Arrow IPC stream, written a batch at a time."""
    table = to_table(data)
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
    if pa.types.is_timestamp(column.type):
        # As UTC text in one call, which is far quicker than making a datetime of each.
        column = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    return column.to_pylist()


def read_table(file: io.BytesIO) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(file.getvalue())).read_all()
