"""Defines the router, the parameters and the answers that the routes share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from app.api.problems import problems
from app.api.strict_route import StrictRoute
from app.api.validation import CURSOR, PRINTABLE
from app.api.watcher import Watcher
from app.backend import Backend
from app.core.data.rows import Workers
from app.serving.service import Serving
from app.store.database import Database
from app.store.paging import Paging
from app.training.pool import TrainerPool

Found = TypeVar("Found")


@dataclass(frozen=True)
class Service:
    """What the lifespan sets up. Plain ASGI code finds it at `scope["state"]["service"]`."""

    backend: Backend
    pool: TrainerPool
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
    limit: Annotated[int, Query(ge=1, le=1_000, description="The page's size.")] = 100,
    after: Annotated[
        str | None,
        Query(pattern=CURSOR, description="To get the next page, give the previous page's `next`."),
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
        pattern=PRINTABLE,
        description="Give any text that is unique to this request. A retry with the same key"
        " then gets what the first try made, and makes no duplicate.",
    ),
]


class Body(BaseModel):
    """The base class of every JSON request body."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


async def look_up(read: Callable[[Database, str], Found], database: Database, key: str) -> Found:
    """Reads one row. SQLite is read on the event loop, as it answers before a thread could wake."""
    return read(database, key) if database.file else await asyncio.to_thread(read, database, key)


def json_response(content: bytes, status: int = 200) -> Response:
    """Answers with JSON that is already encoded. The route's `response_model` describes it."""
    return Response(content, status, media_type="application/json")


def api_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=StrictRoute, responses=problems(401, 403, 422, 503))
