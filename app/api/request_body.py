"""Reads a request's body, decompresses it, limits its size, and gives up if it stalls."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, closing

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from app.api.admission import Ticket, ticket_of
from app.api.problems import StalledError, UnknownEncodingError
from app.api.spool import FREE_BYTES
from app.api.workloads import Work
from app.core.errors import InvalidError, TooLargeError, quoted

ENCODINGS = {"gzip", "x-gzip", "deflate"}
# A step of decompression takes about a millisecond, so it may run on the event loop.
STEP_BYTES = 2**18


async def read_body(
    scope: Scope, limit: int, advice: str = "", estimate: Callable[[int], Work] | None = None
) -> bytes:
    """Returns the whole body. `advice` is added to the error for one that is too large.

    `estimate` gives the work for a body's size. A large body is returned only when the budget has
    room for that work.
    """
    ticket = ticket_of(scope)
    with closing(ticket.spool()) as spool:
        async with aclosing(
            body_chunks(ticket, limit, lambda: _too_large(limit, advice))
        ) as chunks:
            async for chunk in chunks:
                await spool.write(chunk)
        if estimate and spool.size > FREE_BYTES:
            await ticket.wait(estimate(spool.size))
        return await spool.whole()


async def body_chunks(
    ticket: Ticket, limit: int, too_large: Callable[[], TooLargeError]
) -> AsyncGenerator[bytes, None]:
    """Yields the body's chunks. The limit applies both before and after decompression."""
    headers = Headers(scope=ticket.scope)
    inflater = _inflater(headers)
    if int(headers.get("content-length", 0)) > limit:
        raise too_large()
    sent = inflated = 0
    has_more = True
    while has_more:
        chunk, has_more = await _next_chunk(ticket)
        if (sent := sent + len(chunk)) > limit:
            raise too_large()
        if inflater is None:
            yield chunk
            continue
        for piece in inflater.feed(chunk):
            if (inflated := inflated + len(piece)) > limit:
                raise too_large()
            yield piece
            await asyncio.sleep(0)  # Other requests must be able to run between the steps.
    if inflater:
        inflater.finish()


async def _next_chunk(ticket: Ticket) -> tuple[bytes, bool]:
    seconds = ticket.admission.silence_seconds
    try:
        async with asyncio.timeout(seconds):
            message = await ticket.receive()
    except TimeoutError:
        detail = f"No more of the body came for {seconds:g} seconds. Send the request again."
        raise StalledError("body_stalled", detail) from None
    if message["type"] != "http.request":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


def _too_large(limit: int, advice: str) -> TooLargeError:
    detail = f"This route takes a body of at most {limit:,} bytes, uncompressed.{advice}"
    return TooLargeError("body_too_large", detail)


def _inflater(headers: Headers) -> "_Inflater | None":
    named = ", ".join(headers.getlist("content-encoding"))
    encodings = [word for word in named.lower().replace(",", " ").split() if word != "identity"]
    if not encodings:
        return None
    if len(encodings) > 1 or encodings[0] not in ENCODINGS:
        detail = f"The Content-Encoding {quoted(named)} is not supported. Use gzip or deflate."
        raise UnknownEncodingError("unsupported_encoding", detail)
    return _Inflater(encodings[0])


class _Inflater:
    # Adding 32 makes zlib accept both a gzip header and a zlib header, which HTTP calls deflate.
    _WINDOW_BITS = 32 + zlib.MAX_WBITS

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._stream = zlib.decompressobj(self._WINDOW_BITS)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._stream.eof:  # A gzip file may hold several members in a row.
                self._stream = zlib.decompressobj(self._WINDOW_BITS)
            try:
                piece = self._stream.decompress(data, STEP_BYTES)
            except zlib.error as error:
                raise self._damaged(str(error).rpartition(": ")[2]) from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece

    def finish(self) -> None:
        if not self._stream.eof:
            raise self._damaged("it is cut short")

    def _damaged(self, cause: str) -> InvalidError:
        form = "zlib" if self._encoding == "deflate" else "gzip"
        return InvalidError(
            "invalid_encoding",
            f"The Content-Encoding is {self._encoding}, but the body is not valid {form} data"
            f" ({cause}). Compress it again, or leave that header out.",
        )
