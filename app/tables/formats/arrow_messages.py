"""Finds the sizes of an Arrow IPC file's compressed buffers, before any is unpacked.

pyarrow unpacks a whole batch at once and cannot say how large it will be. Each buffer starts with
its unpacked size, and FlatBuffers tables (Arrow's Message.fbs and File.fbs) say where they lie.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

# A FlatBuffers field is found by its position in its table, as Arrow's schemas declare it.
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_LENGTH, _BATCH_BUFFERS, _BATCH_COMPRESSION = 0, 2, 3


def is_file_format(data: memoryview) -> bool:
    return bytes(data[:6]) == b"ARROW1"


def messages(data: memoryview) -> Iterator[pa.ipc.Message]:
    """Yields the messages that a reader will visit: all of a stream's, or those in a footer."""
    if not is_file_format(data):
        yield from pa.ipc.MessageReader.open_stream(pa.py_buffer(data))
        return
    footer_end = len(data) - len(b"sizeARROW1")
    footer = _Table.root(data[footer_end - _integer(data, "<i", footer_end) :])
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, "<qi4xq"):
            yield pa.ipc.read_message(pa.py_buffer(data[offset:]))


def row_count(message: Any) -> int:
    if message.type != "record batch":
        return 0
    batch = _Table.root(memoryview(message.metadata)).table(_MESSAGE_HEADER)
    offset = batch.offset(_BATCH_LENGTH)
    return _integer(batch.data, "<q", batch.start + offset) if offset else 0


def unpacked_sizes(message: Any) -> list[int]:
    """Returns the sizes of a message's compressed buffers. Raises struct.error if it is damaged."""
    if message.type not in ("record batch", "dictionary"):
        return []
    batch = _Table.root(memoryview(message.metadata)).table(_MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = batch.table(_DICTIONARY_DATA)
    if not batch.offset(_BATCH_COMPRESSION):
        return []
    body, buffers = memoryview(message.body or b""), batch.structs(_BATCH_BUFFERS, "<qq")
    # A buffer that was not worth compressing has the size -1.
    return [max(0, _integer(body, "<q", start)) for start, length in buffers if length]


@dataclass(frozen=True)
class _Table:
    data: memoryview
    start: int

    @classmethod
    def root(cls, data: memoryview) -> "_Table":
        return cls(data, _integer(data, "<I", 0))

    def offset(self, field: int) -> int:
        """Returns a field's offset within the table, or 0 if it is absent."""
        index, slot = self.start - _integer(self.data, "<i", self.start), 4 + 2 * field
        is_listed = slot < _integer(self.data, "<H", index)
        return _integer(self.data, "<H", index + slot) if is_listed else 0

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self._follow(field))

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        if not self.offset(field):
            return []
        start = self._follow(field)
        size = _integer(self.data, "<I", start) * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self.data[start + 4 : start + 4 + size]))

    def _follow(self, field: int) -> int:
        position = self.start + self.offset(field)
        return position + _integer(self.data, "<I", position)


def _integer(data: memoryview, layout: str, position: int) -> int:
    return int(struct.unpack_from(layout, data, position)[0])
