"""A request's body: unzipped, held to its limit, and spooled so that it can be read twice."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Protocol

from app.core.errors import InvalidError
from app.tables.limits import MIB, check_size


class Body(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Upload:
    def __init__(self, body: Body, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._arriving = _unzipped(_limited(body.read, max_bytes), max_bytes)
        self._spool = tempfile.SpooledTemporaryFile(4 * MIB)  # noqa: SIM115

    def chunks(self) -> Iterator[bytes]:
        """The bytes from the start, a MiB at a time: from the spool, and then as they arrive."""
        position = 0
        while True:
            self._spool.seek(position)
            if position < self.size:
                chunk = self._spool.read(MIB)
            elif chunk := next(self._arriving, b""):
                self.size += self._spool.write(chunk)
            else:
                return
            position += len(chunk)
            yield chunk

    def file(self, limit: int | None = None, what: str = "The file") -> IO[bytes]:
        """All of it, for the formats that need to seek."""
        for _ in self.chunks():
            check_size(self.size, limit or self.max_bytes, what)
        self._spool.rollover()
        self._spool.flush()
        self._spool.seek(0)
        return self._spool

    def close(self) -> None:
        self._spool.close()


def _limited(read: Callable[[int], bytes], max_bytes: int) -> Iterator[bytes]:
    """Full chunks, however the bytes trickle in, so that timing never changes a result."""
    total, ended = 0, False
    while not ended:
        parts, size = [], 0
        while size < MIB and not ended:
            parts.append(read(MIB - size))
            size += len(parts[-1])
            ended = not parts[-1]
            check_size(total + size, max_bytes)
        total += size
        if size:
            yield b"".join(parts)


def _unzipped(chunks: Iterator[bytes], max_bytes: int) -> Iterator[bytes]:
    first = next(chunks, b"")
    if not first.startswith(b"\x1f\x8b"):
        yield first
        yield from chunks
        return
    try:
        with gzip.open(_Stream(first, chunks)) as unzipping:
            yield from _limited(unzipping.read, max_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidError(
            "unreadable_file", f"The gzip file is damaged or cut short ({error}). Send it again."
        ) from None


class _Stream(io.RawIOBase):
    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self._current = io.BytesIO(first)
        self._rest = rest

    def read(self, size: int = -1, /) -> bytes:
        data = self._current.read(size)
        if len(data) < size:
            self._current = io.BytesIO(next(self._rest, b""))
            data += self._current.read(size - len(data))
        return data
