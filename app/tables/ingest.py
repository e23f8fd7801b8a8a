"""An upload to stored parts: clean CSV, JSON, Parquet and Arrow."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from app.core.errors import InvalidError
from app.core.table import Column
from app.tables.arrays import to_floats
from app.tables.dates import to_days
from app.tables.limits import check_size, rows_per_part
from app.tables.storage import new_key
from app.tables.stored import Stored, StoredPart


def read_table(body, max_bytes):
    data = b"".join(iter(lambda: body.read(1 << 20), b""))
    check_size(len(data), max_bytes)
    try:
        if data.startswith(b"PAR1"):
            return pyarrow.parquet.read_table(pa.BufferReader(data))
        if data.startswith(b"ARROW1"):
            return pa.ipc.open_file(data).read_all()
        if data.startswith(b"\xff\xff\xff\xff"):
            return pa.ipc.open_stream(data).read_all()
        if data.lstrip()[:1] in (b"[", b"{"):
            value = json.loads(data)
            if "columns" in value:
                return pa.table(value["columns"])
            return pa.Table.from_pylist(value if isinstance(value, list) else value["rows"])
        return pyarrow.csv.read_csv(pa.BufferReader(data))
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidError("unreadable_file", f"The file cannot be read: {error}") from None


def convert(name, array):
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        array = array.dictionary_encode()
        return Column(name, "text", array.null_count, distinct=len(array.dictionary)), array
    if pa.types.is_temporal(array.type):
        kind, values = "timestamp", to_days(array)
    else:
        kind, values = "boolean" if pa.types.is_boolean(array.type) else "number", to_floats(array)
    known = values[np.isfinite(values)]
    spread = [float(f(known)) if len(known) else None for f in (np.min, np.max, np.mean)]
    whole = kind == "number" and bool((known == np.floor(known)).all())
    return Column(name, kind, len(values) - len(known), *spread, whole), pa.array(values)


def ingest(body, options, storage, *, max_bytes, extends=None):
    table = read_table(body, max_bytes)
    pairs = [convert(name, table[name].combine_chunks()) for name in table.column_names]
    batch = pa.record_batch({column.name: array for column, array in pairs})
    parts, step = [], rows_per_part(len(pairs))
    for start in range(0, len(batch), step):
        parts.append(StoredPart(key=new_key(), rows=min(step, len(batch) - start)))
        storage.write(parts[-1].key, batch.slice(start, step))
        storage.sync(parts[-1].key)
    return Stored(rows=len(batch), columns=[pair[0] for pair in pairs], notes=[], parts=parts)
