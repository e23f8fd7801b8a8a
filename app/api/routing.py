"""The conventions that every route follows, and the parameters that several share."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from app.api.problems import problems
from app.api.validation import invalid_request, unknown_option
from app.api.watcher import Watcher
from app.backend import Backend
from app.core.errors import InvalidError, NotFoundError, TooLargeError, quoted
from app.core.passes import Workers
from app.serving.service import Serving
from app.store.database import Database
from app.store.paging import Paging
from app.training.crew import Crew

MAX_JSON_BODY_BYTES = 2**20

Found = TypeVar("Found")


@dataclass(frozen=True)
class Service:
    """What the lifespan sets up. Pure ASGI code finds it at `scope["state"]["service"]`."""

    backend: Backend
    crew: Crew
    watcher: Watcher
    workers: Workers


async def _service(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service


async def _backend(request: Request) -> Backend:
    return (await _service(request)).backend


async def _serving(request: Request) -> Serving:
    serving: Serving = request.scope["state"]["serving"]
    return serving


async def _paging(
    limit: Annotated[int, Query(ge=1, le=1_000, description="The most items to answer.")] = 100,
    after: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}$", description="The last page's `next`.")
    ] = None,
) -> Paging:
    return Paging(limit, None if after is None else int(after))


TheService = Annotated[Service, Depends(_service)]
TheBackend = Annotated[Backend, Depends(_backend)]
TheServing = Annotated[Serving, Depends(_serving)]
ThePage = Annotated[Paging, Depends(_paging)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        pattern=r"^[ -~]+$",
        description="Any text that is unique to this request. Sent again with the same request,"
        " it answers what the first try made, and makes no twin.",
    ),
]


class Body(BaseModel):
    """A request's JSON."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


async def look_up(read: Callable[[Database, str], Found], database: Database, key: str) -> Found:
    """One row by its key. SQLite's readers never wait, and are done sooner than a thread wakes."""
    return read(database, key) if database.file else await asyncio.to_thread(read, database, key)


def json_response(content: bytes, status: int = 200) -> Response:
    """For JSON that is ready as stored. The route's `response_model` describes it."""
    return Response(content, status, media_type="application/json")


async def read_body(receive: Receive, limit: int, advice: str = "") -> bytes:
    """The whole body, for one that cannot be streamed. `advice` is for one that is too large."""
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            detail = f"This route takes a body of at most {limit:,} bytes.{advice}"
            raise TooLargeError("body_too_large", detail)
        if not message.get("more_body"):
            # A long join lets go of the interpreter's lock, so others are served meanwhile.
            return b"".join(chunks) if size < 2**22 else await asyncio.to_thread(b"".join, chunks)


class StrictRoute(APIRoute):
    """Refuses unknown query options, and reads a JSON body whatever its content type."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        options = list(_query_options(self.dependant))
        model = self.body_field.field_info.annotation if self.body_field else None

        async def handle_strictly(request: Request) -> Response:
            _check_url(request, options)
            if model:
                body = await read_body(request.receive, MAX_JSON_BODY_BYTES)
                request = _JsonRequest(request, body)
            try:
                return await handle(request)
            except RequestValidationError as error:
                raise invalid_request(error.errors(), error.body, model) from None

        return handle_strictly


def api_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=StrictRoute, responses=problems(401, 403, 422, 503))


def _query_options(dependant: Dependant) -> Iterator[str]:
    for parameter in dependant.query_params:
        # A parameter may be a model, whose fields are the options.
        yield from getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    for dependency in dependant.dependencies:
        yield from _query_options(dependency)


def _check_url(request: Request, options: list[str]) -> None:
    # PostgreSQL refuses text that holds a NUL.
    if "\0" in request.scope["path"]:
        raise NotFoundError("not_found", "No id or name holds a NUL character.")
    for name, value in request.query_params.multi_items():
        if name not in options:
            raise unknown_option(name, options)
        if "\0" in value:
            raise InvalidError("invalid_request", f"{quoted(name)} holds a NUL character.", name)


class _JsonRequest(Request):
    """The same request, parsed already and labelled as JSON."""

    def __init__(self, request: Request, body: bytes) -> None:
        others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*others, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._body = body
        try:
            # NaN gets through, so that validation can name the field that holds it.
            self._json = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True)
        except ValueError as error:
            cause = f"is not valid JSON: {error}" if body else "is empty. Send a JSON object"
            raise InvalidError("invalid_json", f"The body {cause}.") from None
