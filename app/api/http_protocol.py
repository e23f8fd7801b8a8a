"""Uvicorn's HTTP protocol, made quicker, and open to clients that it would serve wrongly.

A prediction that arrives in one piece goes by `Express`. Short writes are held until the
event loop's next turn. An answer's head and body then leave in one system call, and the requests
of a turn are computed back to back, while their code is in the processor's caches. And an idle
connection is found by one slow timer, not by one for each request.
"""

import asyncio
import time
from functools import lru_cache
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

# More than this goes out at once, so that a slow reader still holds back a stream.
MAX_HELD_BYTES = 2**15
# The last part of a shutdown's grace, in which requests that were cut off tidy up.
TIDY_SECONDS = 2


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._gathering = _GatheringTransport(transport, _outbox(self.loop))
        super().connection_made(cast(asyncio.Transport, self._gathering))
        self._idle_since = self.loop.time()
        self._unread_bytes = 0
        # The body so far of a request that may go by express, and so has no cycle yet.
        self._express_body: bytes | None = None
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                if self._express_body is not None:
                    self._begin_cycle()
                return
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade() + data[offer.args[0] :]
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def _decline_upgrade(self) -> bytes:
        """The request's head without its `Upgrade`, for a new parser.

        Java's client and `curl --http2` offer HTTP/2 so, and the old parser takes the body for it.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError("This is no proxy.")
        elif self.url == b"/predict" and self._is_open_to_express():
            self._express_body = b""
        else:
            self._begin_cycle()

    def on_body(self, body: bytes) -> None:
        if self._express_body == b"":
            self._express_body = body
            return
        if self._express_body is not None:
            self._begin_cycle()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._express_body is not None:
            if answer := self.app_state["express"].answer(self.scope, self._express_body):
                self._express_body = None
                defaults = [b"%b: %b\r\n" % one for one in self.server_state.default_headers]
                self.transport.write(b"".join([b"HTTP/1.1 200 OK\r\n", *defaults, answer]))
                self.on_response_complete()
                return
            self._begin_cycle()
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _is_open_to_express(self) -> bool:
        """Whether an answer could be written at once, and would leave the connection as it is."""
        parser = self.parser
        return (
            parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and time.monotonic() < self.deadline
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.flow.write_paused or self.root_path)
            # One a turn, so that a long pipeline cannot keep others waiting.
            and not self._gathering.held
        )

    def _begin_cycle(self) -> None:
        body, self._express_body = self._express_body, None
        super().on_headers_complete()
        if self.scope["http_version"] == "1.0":
            _answer_without_chunks(self.cycle)
        if body:
            super().on_body(body)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.server_state.total_requests += 1
            self.flow.resume_reading()

    def shutdown(self) -> None:
        """Cancelling a request would not stop its threads. Losing its client does."""
        super().shutdown()
        if grace := self.config.timeout_graceful_shutdown:
            self.loop.call_later(grace - TIDY_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._unread_bytes = 0
        super().resume_writing()

    def _close_if_idle(self) -> None:
        """After a keep-alive period with no request, or one in which no byte of an answer left."""
        wait: float = self.timeout_keep_alive
        before, self._unread_bytes = self._unread_bytes, self.transport.get_write_buffer_size()
        if self._unread_bytes:
            if self._unread_bytes == before:
                self.transport.abort()
                return
        elif self.cycle is None or self.cycle.response_complete:
            wait -= self.loop.time() - self._idle_since
            if wait <= 0:
                self.transport.close()
                return
        self._idle_timer = self.loop.call_later(wait, self._close_if_idle)

    def eof_received(self) -> None:
        """The client may still be reading, but the transport closes when this returns."""
        self._gathering.release()


def _answer_without_chunks(cycle: RequestResponseCycle) -> None:
    """HTTP/1.0 has none. A stream ends where the connection does."""
    send = cycle.send

    async def send_plainly(message: Any) -> None:
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.chunked_encoding = False
    cycle.send = send_plainly  # type: ignore[method-assign]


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
        self.held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self.held) + len(data) > MAX_HELD_BYTES:
            self.release()
            self._transport.write(data)
            return
        if not self.held:
            self._outbox.add(self)
        self.held += data

    def release(self) -> None:
        held, self.held = self.held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.release()
        self._transport.close()
