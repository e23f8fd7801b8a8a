"""A file read as a model's inputs."""

from dataclasses import dataclass

import pyarrow as pa

from app.core.errors import InvalidError, quoted
from app.core.table import Frame, match_name
from app.tables.ingest import convert, read_table
from app.tables.parts import to_values


@dataclass(frozen=True)
class Batch:
    cells: pa.RecordBatch
    frame: Frame
    unreadable: dict[int, str]


def read_as(body, options, types, *, levels, max_bytes):
    for cells in read_table(body, max_bytes).to_batches():
        frame = {}
        for name, kind in types.items():
            found = match_name(name, cells.schema.names)
            if found is None:
                raise InvalidError("missing_column", f"The file has no column {quoted(name)}.")
            array = cells[found].cast(pa.string()) if kind == "text" else cells[found]
            frame[name] = to_values(convert(name, array)[1])
        yield Batch(cells, frame, {})
