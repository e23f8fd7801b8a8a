"""A request's body: unpacked, held to its limit, and spooled so that it can be read twice."""

import tempfile
from collections.abc import Iterator
from typing import IO

from app.tables.formats.archives import Body, unpacked
from app.tables.limits import MIB, check_size

__all__ = ["Body", "Upload"]


class Upload:
    def __init__(self, body: Body, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._arriving = unpacked(body, max_bytes)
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
        self._arriving.close()
        self._spool.close()
