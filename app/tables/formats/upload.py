"""A request's body: unzipped, held to its limit, and spooled so that it can be read twice."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, TypeAlias

from app.core.errors import InvalidError
from app.tables.limits import MIB, check_size

# A file, in chunks of any size.
Body: TypeAlias = Iterable[bytes]


class Upload:
    def __init__(self, body: Body, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._arriving = _limited(_unzipped(_limited(body, max_bytes)), max_bytes)
        self._spool = tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115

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


def _limited(chunks: Body, max_bytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        check_size(size, max_bytes)
        yield chunk


def _unzipped(body: Body) -> Iterator[bytes]:
    """Full chunks, however the bytes trickle in, so that timing never changes a result."""
    chunks = iter(partial(_Reader(body).read, MIB), b"")
    first = next(chunks, b"")
    whole = chain([first], chunks)
    if not first.startswith(b"\x1f\x8b"):
        yield from whole
        return
    try:
        with gzip.open(_Reader(whole)) as file:
            yield from iter(partial(file.read, MIB), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidError(
            "unreadable_file", f"The gzip file is damaged or cut short ({error}). Send it again."
        ) from None


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Body) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def read(self, size: int = MIB, /) -> bytes:
        """Exactly `size` bytes, unless the file ends first."""
        pieces = []
        while size and (rest := self._rest or memoryview(next(self._chunks, b""))):
            pieces.append(rest[:size])
            self._rest = rest[size:]
            size -= len(pieces[-1])
        return b"".join(pieces)
