"""Uvicorn's HTTP protocol, with short writes held until the event loop's next turn.

An answer's head and body then leave in one system call. And the requests of one turn are all
computed before any is sent, which keeps their code in the processor's caches. Together that is a
fifth of what a prediction costs.
"""

import asyncio
from functools import lru_cache
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# More than this goes out at once, so that a slow reader still holds back a stream.
MAX_HELD_BYTES = 2**15


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._gathering = _GatheringTransport(transport, _outbox(self.loop))
        super().connection_made(cast(asyncio.Transport, self._gathering))

    def eof_received(self) -> None:
        """The client may still be reading, but the transport closes when this returns."""
        self._gathering.release()


class _Outbox:
    """The transports that hold something. One callback releases them all."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._holders: list[_GatheringTransport] = []

    def add(self, holder: "_GatheringTransport") -> None:
        if not self._holders:
            self._loop.call_soon(self._release)
        self._holders.append(holder)

    def _release(self) -> None:
        holders, self._holders = self._holders, []
        for holder in holders:
            holder.release()


_outbox = lru_cache(maxsize=1)(_Outbox)


class _GatheringTransport:
    def __init__(self, transport: asyncio.Transport, outbox: _Outbox) -> None:
        self._transport = transport
        self._outbox = outbox
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > MAX_HELD_BYTES:
            self.release()
            self._transport.write(data)
            return
        if not self._held:
            self._outbox.add(self)
        self._held += data

    def release(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.release()
        self._transport.close()
