"""Sends a request's body in chunks, and starts it again if the request is retried."""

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
# Tables of Arrow, pandas, Polars, ADBC and pyarrow are known by an attribute, so that none of those
# libraries need be imported.
_TABLE_ATTRIBUTES = (
    "__arrow_c_stream__",
    "iloc",
    "collect_schema",
    "fetch_record_batch",
    "scanner",
)


class ArrowTable(Protocol):
    """A pandas or Polars DataFrame, a pyarrow Table, a DuckDB relation or the like."""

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
# A progress callback gets the bytes sent so far, and the total if it is known.
OnProgress: TypeAlias = Callable[[int, int | None], object]


@dataclass(frozen=True)
class Body:
    read: Callable[[], Iterator[bytes]]
    """Each call starts from the beginning, if `can_repeat` is true."""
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
    return any(hasattr(type(data), name) for name in _TABLE_ATTRIBUTES)


def bytes_body(data: bytes | bytearray | memoryview) -> Body:
    size = memoryview(data).nbytes
    return Body(partial(pieces, data), size)


def pieces(data: bytes | bytearray | memoryview) -> Iterator[bytes]:
    view = memoryview(data).cast("B")
    for start in range(0, len(view), CHUNK_BYTES):
        yield bytes(view[start : start + CHUNK_BYTES])


@contextmanager
def open_body(data: Any) -> Iterator[Body]:
    """Yields the body for any kind of data. It closes a file only if it opened that file."""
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
    """Returns a body that runs from the file's present position to its end."""
    start = _position(file)
    size = None
    # Other files, such as gzip or text files, can be measured only by reading them through.
    if start is not None and isinstance(file, io.BufferedReader | io.BufferedRandom | io.BytesIO):
        size = max(0, file.seek(0, os.SEEK_END) - start)

    def read() -> Iterator[bytes]:
        if start is not None:
            file.seek(start)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk.encode() if isinstance(chunk, str) else chunk

    return Body(read, size, can_repeat=start is not None)


def _position(file: IO[Any]) -> int | None:
    """Returns None for a stream that cannot be rewound."""
    try:
        return file.tell() if file.seekable() else None
    except (AttributeError, OSError):
        return None
