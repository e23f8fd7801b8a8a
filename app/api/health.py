"""Whether the service can do its work."""

import asyncio
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel

from app.api.routing import TheBackend, api_router

router = api_router("service")

VERSION = version("fitline")


class Health(BaseModel):
    status: Literal["ok"]
    version: str


@router.get("/health", summary="Check that a run can start", openapi_extra={"security": []})
async def get_health(backend: TheBackend) -> Health:
    """Needs no key. It is a 503 while the database is lost, though cached models still predict."""
    await asyncio.to_thread(backend.database.check)
    return Health(status="ok", version=VERSION)
