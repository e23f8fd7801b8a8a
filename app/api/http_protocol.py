"""Uvicorn's HTTP protocol, with limits, fixes for some clients, and less overhead.

Three changes make it faster:
- A prediction that arrives in one piece is answered by `FastPath`.
- Short writes are buffered until the event loop's next iteration. An answer's head and body then
  leave in one system call, and the requests of one iteration are computed back to back, while
  their code is still in the processor's caches.
- Each connection has one slow timer that checks for idleness, instead of one for each request.
"""

import asyncio
import time
from functools import lru_cache
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.api.problems import problem_response

# A request's line and headers share one limit, which also applies to its trailers.
MAX_HEAD_BYTES = 2**16
# A longer write goes out at once, so that a slow reader still holds back a stream.
MAX_BUFFERED_BYTES = 2**15
# In the last seconds of a shutdown's grace period, the requests that were cut off clean up.
CLEANUP_SECONDS = 2
# Closing a socket with unread input resets it, and the client may then lose the answer. So after
# a refusal, input is read and discarded for this long (RFC 9112, section 9.6).
LINGER_SECONDS = 2

_HEAD_TOO_LARGE = (
    f"The request line and headers may take {MAX_HEAD_BYTES:,} bytes together, and so may the"
    " trailers. Shorten the query, or send fewer headers and cookies."
)


class GatheringProtocol(HttpToolsProtocol):
    """Users name this class in uvicorn's `--http` option, so its name and module are fixed."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._buffer = _BufferedTransport(transport, _flusher(self.loop))
        super().connection_made(cast(asyncio.Transport, self._buffer))
        self.url = b""
        self._idle_since = self.loop.time()
        self._unread_bytes = 0
        # `_fast_body` holds the body so far while a request may still take the fast path, and is
        # None once the request belongs to the ASGI application.
        self._fast_body: bytes | None = None
        # With pipelining, `cycle` is the last request parsed, and `_running` is the one being
        # answered.
        self._running: RequestResponseCycle | None = None
        self._is_in_body = False
        # `_head_bytes` counts the complete lines of the current head or trailers.
        self._head_bytes = 0
        # `_unfinished_bytes` counts what has arrived since the parser last reached a head's end or
        # some body, which bounds a header line that never ends.
        self._unfinished_bytes = 0
        # A refusal ends the connection, so it is kept until earlier requests have their answers.
        self._refusal: bytes | None = None
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        if self._running:
            _disconnect(self._running)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refusal is not None:
            return
        # The parser reports a header only when it ends, so an endless one is caught by this count.
        self._unfinished_bytes += len(data)
        try:
            self._parse(bytes(data))
        except httptools.HttpParserError as error:
            if self._head_bytes <= MAX_HEAD_BYTES:
                cause = error.__context__ or error
                self._refuse(400, "invalid_http", f"The request is not valid HTTP: {cause}.")
                return
        if self._head_bytes > MAX_HEAD_BYTES or self._unfinished_bytes > MAX_HEAD_BYTES:
            self._refuse(431, "headers_too_large", _HEAD_TOO_LARGE)

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                if self._fast_body is not None:
                    self._begin_cycle()
                return
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade() + data[offer.args[0] :]

    def _decline_upgrade(self) -> bytes:
        """Replaces the parser, and returns the request's head without `Upgrade` to parse again.

        Java's client and `curl --http2` offer HTTP/2 in that header. A parser that has seen the
        offer takes the request's body for the start of the new protocol.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def on_url(self, url: bytes) -> None:
        self.url += url
        self._head_bytes += len(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        # The parser reports trailers here too. They are dropped, as RFC 9110 (section 6.5.1)
        # forbids merging them into the headers, which a proxy may already have checked.
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > MAX_HEAD_BYTES:
            raise httptools.HttpParserError(_HEAD_TOO_LARGE)
        if not self._is_in_body:
            HttpToolsProtocol.on_header(self, name, value)

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:
            raise httptools.HttpParserError(_HEAD_TOO_LARGE)
        self._head_bytes = self._unfinished_bytes = 0
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError("this service is not a proxy")
        elif self.url == b"/predict" and self._may_take_fast_path():
            self._fast_body = b""
        else:
            self._begin_cycle()
        self._is_in_body = True

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        if self._fast_body == b"":
            self._fast_body = body
            return
        if self._fast_body is not None:
            self._begin_cycle()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body = False
        self._head_bytes = self._unfinished_bytes = 0
        if self._fast_body is not None:
            if answer := self.app_state["fast_path"].answer(self.scope, self._fast_body):
                self._fast_body = None
                defaults = [b"%b: %b\r\n" % one for one in self.server_state.default_headers]
                self.transport.write(b"".join([b"HTTP/1.1 200 OK\r\n", *defaults, answer]))
                self.on_response_complete()
                return
            self._begin_cycle()
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _may_take_fast_path(self) -> bool:
        """Whether an answer could be written at once, and would leave the connection open."""
        parser = self.parser
        return (
            parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and time.monotonic() < self.deadline
            and (self.cycle is None or self.cycle.response_complete)
            and not (self.flow.write_paused or self.root_path)
            # One request is answered per iteration, so a long pipeline cannot keep others waiting.
            and not self._buffer.pending
        )

    def _begin_cycle(self) -> None:
        """Hands the request to the ASGI application."""
        body, self._fast_body = self._fast_body, None
        super().on_headers_complete()
        if self.scope["http_version"] == "1.0":
            _answer_in_http_1_0(self.cycle)
        if body:
            super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._idle_since, self._running = self.loop.time(), None
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.server_state.total_requests += 1
            self.flow.resume_reading()
            if self._refusal is not None:
                self._send_refusal(self._refusal)

    def _refuse(self, status: int, code: str, detail: str) -> None:
        """Ends the connection with an error, after the answers to any earlier requests."""
        scope = {"path": self.url.partition(b"?")[0].decode("latin-1")}
        answer = problem_response(scope, status, code, detail, headers={"Connection": "close"})
        headers = [*self.server_state.default_headers, *answer.raw_headers]
        lines = [b"%b: %b\r\n" % header for header in headers]
        self._refusal = b"".join([STATUS_LINE[status], *lines, b"\r\n", answer.body])
        if self._is_in_body and self.cycle and self.cycle.scope is self.scope:
            # The application already has this request. It must not answer a second time.
            _disconnect(self.cycle)
            if self.cycle.response_started:
                self._refusal = b""
            if self.pipeline:
                self.pipeline.popleft()
            else:
                self._running = None
        if self._running is None:
            self._send_refusal(self._refusal)

    def _send_refusal(self, refusal: bytes) -> None:
        self.transport.write(refusal)
        self._buffer.flush()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(LINGER_SECONDS, self.transport.close)

    def shutdown(self) -> None:
        """Drops the connection near the end of the grace period, which cancels its request."""
        super().shutdown()
        if grace := self.config.timeout_graceful_shutdown:
            self.loop.call_later(grace - CLEANUP_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._unread_bytes = 0
        super().resume_writing()

    def _close_if_idle(self) -> None:
        """Closes after a keep-alive period with no request, or in which the client read nothing."""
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
        """Flushes, as the client may still be reading and the transport closes on return."""
        self._buffer.flush()


def _disconnect(cycle: RequestResponseCycle) -> None:
    """Tells the application that its client is gone, and discards whatever it still sends."""
    cycle.disconnected = True
    cycle.waiting_for_100_continue = False
    cycle.message_event.set()


def _answer_in_http_1_0(cycle: RequestResponseCycle) -> None:
    """HTTP/1.0 has no `100 Continue` and no chunks. A stream ends when the connection closes."""
    send = cycle.send

    async def send_unchunked(message: Any) -> None:
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.waiting_for_100_continue = False
    cycle.chunked_encoding = False
    cycle.send = send_unchunked  # type: ignore[method-assign]


class _Flusher:
    """Flushes every transport that has buffered output, with one callback per loop iteration."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._transports: list[_BufferedTransport] = []

    def add(self, transport: "_BufferedTransport") -> None:
        if not self._transports:
            self._loop.call_soon(self._flush)
        self._transports.append(transport)

    def _flush(self) -> None:
        transports, self._transports = self._transports, []
        for transport in transports:
            transport.flush()


_flusher = lru_cache(maxsize=1)(_Flusher)


class _BufferedTransport:
    """Wraps a transport, and holds short writes until the event loop's next iteration."""

    def __init__(self, transport: asyncio.Transport, flusher: _Flusher) -> None:
        self._transport = transport
        self._flusher = flusher
        self.pending = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self.pending) + len(data) > MAX_BUFFERED_BYTES:
            self.flush()
            self._transport.write(data)
            return
        if not self.pending:
            self._flusher.add(self)
        self.pending += data

    def flush(self) -> None:
        pending, self.pending = self.pending, b""
        if pending and not self.is_closing():
            self._transport.write(pending)

    def close(self) -> None:
        self.flush()
        self._transport.close()
