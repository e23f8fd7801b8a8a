"""Gives each request an id and a line in the log, and turns any exception into an answer."""

import asyncio
import itertools
import logging
import re
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import error_response, route_path

FLUSH_SECONDS = 0.05
# Monitors call the health and metrics routes every few seconds, so only failures are logged.
QUIET_PATHS = {"/health", "/health/live", "/health/ready", "/metrics"}

_USABLE_ID = re.compile(rb"[\w.:=/+-]{1,128}")


class RequestLog:
    """Plain ASGI middleware that logs and counts each request. FastAPI's would slow /predict.

    Lines are written in batches and without `logging`, which would cost as much as a prediction.
    """

    def __init__(self, app: ASGIApp, count: Callable[[Scope, int, float], None]) -> None:
        """`count` gets each request, with its status and its duration in seconds."""
        self._count = count
        self._app = app
        self._id_prefix = secrets.token_hex(6).encode()
        self._counter = itertools.count(1)
        self._logs_successes = logging.getLogger("fitline").isEnabledFor(logging.INFO)
        self._lines: list[_Line] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            self._flush()  # The lifespan has ended.
            return
        started, status, request_id = time.perf_counter(), 0, self.identify(scope)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            answer = error_response(scope, error)
            # Once an answer has begun, leaving it unfinished makes the server drop the connection.
            if not status:
                await answer(scope, receive, send_with_id)
        finally:
            self.record(scope, status, time.perf_counter() - started)

    def identify(self, scope: Scope) -> bytes:
        for name, value in scope["headers"]:
            if name == b"x-request-id" and _USABLE_ID.fullmatch(value):
                request_id: bytes = value
                break
        else:
            request_id = b"%s-%x" % (self._id_prefix, next(self._counter))
        scope["request_id"] = request_id.decode()
        return request_id

    def record(self, scope: Scope, status: int, seconds: float) -> None:
        self._count(scope, status, seconds)
        is_routine = status < 400 and route_path(scope) in QUIET_PATHS
        if status >= 500 or (self._logs_successes and not is_routine):
            self._log(scope, status, seconds)

    def _log(self, scope: Scope, status: int, seconds: float) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush)
        # The query is never logged, as a mistaken caller might put a key there.
        line = _Line(
            datetime.now(UTC),
            "error" if status >= 500 else "info",
            "request",
            scope["request_id"],
            scope["method"],
            scope["path"][:200],
            status,
            int(seconds * 1e6) / 1e3,
            scope.get("problem"),
        )
        self._lines.append(line)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        # A full disk must not fail requests that need none.
        with suppress(OSError):
            sys.stderr.write(msgspec.json.Encoder().encode_lines(lines).decode())
            sys.stderr.flush()


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str
    method: str
    path: str
    status: int
    milliseconds: float
    code: str | None = None
