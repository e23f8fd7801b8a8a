"""Buffers a body or an answer, so that a slow client delays no one else."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar

from app.api.budget import Allowance

# A spool's first bytes do not count against the allowance, as a connection's own buffers hold as
# much.
FREE_BYTES = 2**18
PIECE_BYTES = 2**20
# A longer body is joined in a thread, as the copy would hold up the event loop.
LONG_BYTES = 2**22

Result = TypeVar("Result")

# The loop's default threads would not do, as they may all be waiting on the database.
_THREADS = ThreadPoolExecutor(4, "spool")


class Spool:
    """Keeps bytes in memory while the allowance lasts, and the rest in a temporary file."""

    def __init__(self, allowance: Allowance) -> None:
        self.size = 0
        self._allowance = allowance
        self._taken = 0
        self._chunks: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._file_size = 0

    async def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        counted = len(chunk) if self.size > FREE_BYTES else 0
        if self._file is None and counted <= self._allowance.free:
            self._allowance.free -= counted
            self._taken += counted
            self._chunks.append(chunk)
            return
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        await _in_thread(lambda: (file.write(chunk), file.flush()))
        self._file_size += len(chunk)

    def pieces(self, length: int = PIECE_BYTES) -> Iterator[bytes]:
        """Yields the content in pieces. It may block on the disk."""
        for chunk in self._chunks:
            for start in range(0, len(chunk), length):
                yield chunk[start : start + length]
        if file := self._file:
            for start in range(0, self._file_size, length):
                yield os.pread(file.fileno(), length, start)

    async def next_of(self, pieces: Iterator[bytes]) -> bytes:
        """Returns the next piece without blocking the event loop, or no bytes at the end."""
        return await _in_thread(lambda: next(pieces, b"")) if self._file else next(pieces, b"")

    async def whole(self) -> bytes:
        if self._file is None and self.size < LONG_BYTES:
            return b"".join(self._chunks)
        return await _in_thread(lambda: b"".join(self.pieces(self.size)))

    def close(self) -> None:
        self._allowance.free += self._taken
        self._taken, self._chunks = 0, []
        if self._file:
            _THREADS.submit(self._file.close)  # Freeing a large file takes a while.


async def _in_thread(work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
