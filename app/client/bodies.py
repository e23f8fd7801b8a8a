"""A request's body, sent in chunks, and sent again from its start if the request is retried."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Protocol, TypeAlias

from .errors import UsageError

# httpx copies what is left of a chunk after each write to the socket, so a huge one is slow.
CHUNK_BYTES = 2**20
# Marks of an Arrow table, and of a pandas frame, a Polars query, an ADBC cursor, a pyarrow dataset.
_OF_A_TABLE = ("__arrow_c_stream__", "iloc", "collect_schema", "fetch_record_batch", "scanner")


class ArrowTable(Protocol):
    """A DataFrame of pandas or Polars, a pyarrow Table, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class AdbcCursor(Protocol):
    def fetch_record_batch(self) -> object: ...


class ArrowDataset(Protocol):
    def scanner(self) -> object: ...


class PolarsQuery(Protocol):
    def collect_schema(self) -> object: ...


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


Table: TypeAlias = ArrowTable | AdbcCursor | ArrowDataset | PolarsQuery
Data: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Readable | Table
# Called with the bytes sent so far, and the total if it is known.
OnProgress: TypeAlias = Callable[[int, int | None], object]


@dataclass(frozen=True)
class Body:
    read: Callable[[], Iterator[bytes]]
    """Each call starts from the beginning, provided that `can_repeat`."""
    size: int | None
    can_repeat: bool = True

    def chunks(self, on_progress: OnProgress | None) -> Iterator[bytes]:
        sent = 0
        for chunk in self.read():
            sent += len(chunk)
            if self.size is not None and sent > self.size:
                break
            yield chunk
            if on_progress:
                on_progress(sent, self.size)
        if self.size not in (None, sent):
            raise UsageError("file_changed", "The file changed its size while it was being sent.")


def is_table(data: object) -> bool:
    return any(hasattr(type(data), name) for name in _OF_A_TABLE)


def bytes_body(data: bytes | bytearray | memoryview) -> Body:
    size = memoryview(data).nbytes
    return Body(partial(pieces, data), size)


def pieces(data: bytes | bytearray | memoryview) -> Iterator[bytes]:
    view = memoryview(data).cast("B")
    for start in range(0, len(view), CHUNK_BYTES):
        yield bytes(view[start : start + CHUNK_BYTES])


@contextmanager
def open_body(data: Any) -> Iterator[Body]:
    """Closes a file that it opened, and no other."""
    if isinstance(data, str | os.PathLike):
        with open(data, "rb") as file:
            yield file_body(file)
    elif isinstance(data, bytes | bytearray | memoryview):
        yield bytes_body(data)
    elif is_table(data):
        from .frames import table_body

        with table_body(data) as body:
            yield body
    elif hasattr(data, "read"):
        yield file_body(data)
    else:
        detail = f"Give a path, bytes, an open file or a DataFrame, not {type(data).__name__}."
        raise UsageError("unsupported_data", detail)


def file_body(file: IO[Any]) -> Body:
    """From the file's present position to its end."""
    start = _position(file)
    size = None
    # Others, such as a gzip or a text file, would have to be read through to be measured.
    if start is not None and isinstance(file, io.BufferedReader | io.BufferedRandom | io.BytesIO):
        size = max(0, file.seek(0, os.SEEK_END) - start)

    def read() -> Iterator[bytes]:
        if start is not None:
            file.seek(start)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk.encode() if isinstance(chunk, str) else chunk

    return Body(read, size, can_repeat=start is not None)


def _position(file: IO[Any]) -> int | None:
    """None for a stream that cannot go back."""
    try:
        return file.tell() if file.seekable() else None
    except (AttributeError, OSError):
        return None
