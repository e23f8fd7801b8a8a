"""Unpacks a request's body within its limit, and spools it so that it can be read twice."""

import tempfile
from collections.abc import Iterator
from itertools import count
from typing import IO

from app.cancellation import raise_if_cancelled
from app.tables.formats.archives import Body, unpacked
from app.tables.limits import MIB, check_size

__all__ = ["Body", "Upload"]


# The first chunks stay in memory, as writing them to disk would add a tenth to an upload's time.
HELD_CHUNKS = 16


class Upload:
    def __init__(self, body: Body, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._arriving = unpacked(body, max_bytes)
        self._held: list[bytes] = []
        self._file: IO[bytes] | None = None

    @property
    def _spool(self) -> IO[bytes]:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        return self._file

    def chunks(self) -> Iterator[bytes]:
        """Yields the bytes from the start, a MiB at a time, and keeps new ones as they arrive."""
        for number in count():
            raise_if_cancelled()
            if number < len(self._held):
                yield self._held[number]
            elif number * MIB < self.size:
                self._spool.seek(number * MIB)
                yield self._spool.read(MIB)
            elif chunk := next(self._arriving, b""):
                self._keep(chunk)
                yield chunk
            else:
                return

    def _keep(self, chunk: bytes) -> None:
        if self.size < HELD_CHUNKS * MIB:
            self._held.append(chunk)
        else:
            self._spool.seek(self.size)
            self._spool.write(chunk)
        self.size += len(chunk)

    def file(self, limit: int | None = None, what: str = "The file") -> IO[bytes]:
        """Returns the whole upload as a file, for the formats that need to seek."""
        for _ in self.chunks():
            check_size(self.size, limit or self.max_bytes, what)
        self._spool.seek(0)
        self._spool.writelines(self._held)
        self._held = []
        self._spool.flush()
        self._spool.seek(0)
        return self._spool

    def close(self) -> None:
        self._arriving.close()
        if self._file:
            self._file.close()
