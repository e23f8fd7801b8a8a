"""Uvicorn's HTTP protocol, with two savings that come to a quarter of what a prediction costs.

Short writes are held until the event loop's next turn. An answer's head and body then leave in one
system call, and the requests of a turn are computed back to back, while their code is in the
processor's caches. And an idle connection is found by one slow timer, not by one for each request.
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
        self._close_if_idle_since(object())

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.server_state.total_requests += 1
            self.flow.resume_reading()

    def _close_if_idle_since(self, last_seen: object) -> None:
        """So a connection closes after one to two keep-alive periods with no request."""
        is_busy = self.cycle is not None and not self.cycle.response_complete
        if self.cycle is last_seen:
            self.transport.close()
        else:
            self._idle_timer = self.loop.call_later(
                self.timeout_keep_alive,
                self._close_if_idle_since,
                object() if is_busy else self.cycle,
            )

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
