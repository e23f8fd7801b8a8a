"""Reads Arrow IPC, as a file or a stream."""

import mmap
from collections.abc import Iterator

import pyarrow as pa

from app.tables.formats.arrow_messages import is_file_format, messages, row_count, unpacked_sizes
from app.tables.formats.columnar import empty_batch, to_pieces
from app.tables.formats.source import Piece, Source
from app.tables.limits import check_size, check_unpacked


def read_arrow(source: Source) -> Iterator[Piece]:
    data = memoryview(mmap.mmap(source.upload.file().fileno(), 0, access=mmap.ACCESS_READ))
    batches = _batches(data, source.upload.max_bytes)
    return to_pieces(batches, lambda: sum(map(row_count, messages(data))), "Arrow", source)


def _batches(data: memoryview, max_bytes: int) -> Iterator[pa.RecordBatch]:
    _check_sizes(data, max_bytes)
    if is_file_format(data):
        file = pa.ipc.open_file(pa.py_buffer(data))
        yield empty_batch(file.schema)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        stream = pa.ipc.open_stream(pa.py_buffer(data))
        yield empty_batch(stream.schema)
        yield from stream


def _check_sizes(data: memoryview, max_bytes: int) -> None:
    total = dictionaries = 0
    for message in messages(data):
        sizes = unpacked_sizes(message)
        total += sum(sizes)
        check_size(total, max_bytes)
        check_unpacked(max(sizes, default=0), dictionaries + sum(sizes))
        # Dictionaries stay in memory beside every later batch.
        dictionaries += sum(sizes) if message.type == "dictionary" else 0
