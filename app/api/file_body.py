"""Presents a request's file as a blocking iterator, which a thread parses as it arrives."""

import asyncio
import codecs
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any

import anyio
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from app.api import workloads
from app.api.admission import Ticket, ticket_of
from app.api.request_body import body_chunks
from app.core.errors import InvalidError, TooLargeError, quoted
from app.tables import ReadOptions

# The upload pauses when it is this far ahead of the thread that parses it.
BUFFER_BYTES = 16 * 2**20
# The parser takes a MiB at a time, so a smaller file gains nothing by being streamed.
SMALL_BYTES = 2**20
# A file's first bytes show whether it is binary, which changes the estimate of its work.
HEAD_BYTES = 2**12
# A body may exceed the limit on files by the bytes that a form or an archive adds.
WRAPPING_BYTES = 2**20
# HTTP libraries declare one of the common charsets for any text, so detection is more reliable than
# such a label.
_UNTRUSTED_CHARSETS = {"ascii", "utf-8", "iso8859-1", "cp1252"}


def file_request_body(example: str) -> dict[str, Any]:
    """Returns a route's `openapi_extra`. The form is first, so /docs shows a file picker."""
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    content = {
        "multipart/form-data": {"schema": form},
        "text/csv": {"schema": {"type": "string"}, "example": example},
        "application/octet-stream": {"schema": file},
    }
    return {"requestBody": {"required": True, "content": content}}


@dataclass(frozen=True)
class File:
    chunks: Iterator[bytes]
    content_type: str | bytes | None

    def with_charset(self, options: ReadOptions) -> ReadOptions:
        """Takes `encoding` from the content type's `charset`, unless detection is more reliable."""
        charset = parse_options_header(self.content_type)[1].get(b"charset", b"").decode("latin-1")
        with suppress(LookupError, ValueError):  # A charset may be no encoding, as "binary" is.
            if not options.encoding and codecs.lookup(charset).name not in _UNTRUSTED_CHARSETS:
                # Building the options refuses a codec that is not for text.
                ReadOptions(encoding=charset)
                return options.model_copy(update={"encoding": charset})
        return options


@asynccontextmanager
async def open_file(request: Request, limit: int, *, uses_storage: bool) -> AsyncIterator[File]:
    """Yields the raw body, or its multipart field `file`, once the budget has room for it.

    The chunks must be read off the event loop. They raise if the client hangs up or falls silent,
    and after the block has ended, so no thread stays blocked. The reader must enforce `limit`
    exactly.
    """
    content_type = request.headers.get("content-type")
    media_type, parameters = parse_options_header(content_type)
    async with _admitted(ticket_of(request.scope), limit, uses_storage) as body:
        if media_type.lower() != b"multipart/form-data":
            yield File(body, content_type)
            return
        form = _Form()
        chunks = _file_field(body, parameters.get(b"boundary"), form)
        # The field's own content type arrives just ahead of its first chunk.
        first = await anyio.to_thread.run_sync(next, chunks, b"", limiter=anyio.CapacityLimiter(1))
        yield File(chain([first], chunks), form.content_type)


@asynccontextmanager
async def _admitted(
    ticket: Ticket, limit: int, uses_storage: bool
) -> AsyncIterator[Iterator[bytes]]:
    """Streams a large file if there is room. Otherwise it spools the file, and waits for room."""
    incoming = body_chunks(ticket, limit + WRAPPING_BYTES, partial(_too_large, limit))
    head, spool = b"", ticket.spool()
    with closing(spool):
        async for chunk in incoming:
            head += chunk[: HEAD_BYTES - len(head)]
            await spool.write(chunk)
            if spool.size > SMALL_BYTES and ticket.try_streaming(workloads.STREAM):
                break
        else:
            await ticket.wait(workloads.file(spool.size, head, uses_storage=uses_storage))
        pipe = _Pipe()
        pump = asyncio.create_task(pipe.fill(incoming, ticket))
        try:
            yield pipe.drain(spool.pieces())
        finally:
            pump.cancel()
            pipe.abort(ClientDisconnect())


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        "too_large",
        f"The file is over the limit of {limit:,} bytes (FITLINE_MAX_UPLOAD_BYTES)."
        " Send it in several pieces.",
    )


class _Pipe:
    """Passes chunks from the event loop to a thread, and pauses while too many are unread."""

    def __init__(self) -> None:
        # An empty chunk marks the end of the body, or a failure.
        self._chunks: SimpleQueue[bytes] = SimpleQueue()
        self._failure: Exception | None = None
        self._loop = asyncio.get_running_loop()
        self._has_room = asyncio.Event()
        # Only one side writes each of these counters, so they need no lock.
        self._filled = self._drained = 0
        self._is_paused = False

    async def fill(self, incoming: AsyncIterator[bytes], ticket: Ticket) -> None:
        try:
            async for chunk in incoming:
                if chunk:
                    self._filled += len(chunk)
                    self._chunks.put(chunk)
                    await self._wait_for_room()
            self._chunks.put(b"")
            await asyncio.shield(ticket.watch_for_disconnect())
        except Exception as error:
            self.abort(error)
        finally:
            self.abort(ClientDisconnect())

    def abort(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        self._chunks.put(b"")

    def drain(self, earlier: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chain(earlier, iter(self._take, b"")):
            if self._failure:
                break
            yield chunk
        if self._failure:
            raise self._failure

    def _take(self) -> bytes:
        chunk = self._chunks.get()
        self._drained += len(chunk)
        if self._is_paused and self._filled - self._drained < BUFFER_BYTES // 2:
            self._is_paused = False
            self._loop.call_soon_threadsafe(self._has_room.set)
        return chunk

    async def _wait_for_room(self) -> None:
        if self._filled - self._drained > BUFFER_BYTES:
            self._has_room.clear()
            self._is_paused = True
            # The reader may have drained the queue before it could see the pause.
            if self._filled - self._drained > BUFFER_BYTES // 2:
                await self._has_room.wait()


def _file_field(body: Iterator[bytes], boundary: bytes | None, form: "_Form") -> Iterator[bytes]:
    try:
        if not boundary:
            raise FormParserError("the Content-Type names no boundary")
        parser = MultipartParser(boundary, form.callbacks())
        for chunk in body:
            parser.write(chunk)
            while form.data:
                yield form.data.popleft()
        if not form.has_ended:
            raise FormParserError("it ends before its closing boundary")
    except FormParserError as error:
        raise InvalidError("invalid_form", f"The multipart body is broken: {error}.") from None
    if not form.fields:
        raise InvalidError("invalid_form", "The form has no field `file`.", "file")


class _Form:
    """Holds the multipart parser's callbacks, for a form whose only field is `file`."""

    def __init__(self) -> None:
        self.data: deque[bytes] = deque()
        self.fields = 0
        self.content_type = b""
        self.has_ended = False
        self._header = [b"", b""]
        self._name = b""

    def callbacks(self) -> Any:
        return {
            "on_header_field": self._collector(0),
            "on_header_value": self._collector(1),
            "on_header_end": self._end_header,
            "on_headers_finished": self._begin_field,
            "on_part_data": lambda data, start, end: self.data.append(data[start:end]),
            "on_end": self._end,
        }

    def _collector(self, side: int) -> Callable[[bytes, int, int], None]:
        def collect(data: bytes, start: int, end: int) -> None:
            self._header[side] += data[start:end]

        return collect

    def _end_header(self) -> None:
        (name, value), self._header = self._header, [b"", b""]
        if name.lower() == b"content-disposition":
            self._name = parse_options_header(value)[1].get(b"name", b"")
        elif name.lower() == b"content-type":
            self.content_type = value

    def _begin_field(self) -> None:
        name, self._name = self._name.decode(errors="replace"), b""
        self.fields += 1
        if name != "file" or self.fields > 1:
            raise InvalidError(
                "invalid_form",
                f"The form has the unexpected field {quoted(name)}. Send only one field, `file`,"
                " and put any options in the query.",
                name[:200],
            )

    def _end(self) -> None:
        self.has_ended = True
