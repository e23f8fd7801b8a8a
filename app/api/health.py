"""The routes that report whether the service can do its work, and what is wrong if it cannot."""

import asyncio
from typing import Literal

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict

from app.api.problems import problem_response
from app.api.routing import TheBackend, api_router
from app.backend import Backend
from app.core.errors import Note
from app.storage_guard import SILENT, UNREADABLE
from app.store import runs, workers
from app.store.errors import UnavailableError
from app.version import VERSION

router = api_router("service")

NO_KEY: dict[str, list[object]] = {"security": []}
# Anyone may call /health, so its checks of the storage are cached for this long.
CACHE_SECONDS = 1
NO_WORKER = Note(
    "no_worker",
    "No worker is ready, so no run can start. Start `fitline worker`, or set FITLINE_TRAINERS"
    " above 0. GET /workers lists those that are unable or lost.",
)


class Probe(BaseModel):
    """The answer of a probe that passed."""

    status: Literal["ok"]


class Health(BaseModel):
    """The state of a service that can do its work."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    status: Literal["ok", "degraded"]
    version: str
    problems: list[Note]
    """The listed problems do not affect a service that only predicts."""


@router.get(
    "/health",
    summary="Check the database, the storage and the workers",
    response_model=Health,
    openapi_extra=NO_KEY,
)
async def get_health(request: Request, backend: TheBackend) -> Health | Response:
    """Use this route for monitoring. It needs no key, and answers a 503 that names the cause while
    the database or the storage is lost, read-only or full, or while runs wait and no worker is
    ready. Cached models still predict then, so give a load balancer `/health/ready`.
    """
    faults, warnings = await asyncio.to_thread(_examine, backend)
    if faults:
        detail = " ".join(dict.fromkeys(note.detail for note in faults + warnings))
        return problem_response(request.scope, 503, faults[0].code, detail)
    return Health(status="degraded" if warnings else "ok", version=VERSION, problems=warnings)


@router.get("/health/live", summary="Check that this process is alive", openapi_extra=NO_KEY)
async def get_liveness() -> Probe:
    """Use this route to decide on a restart. It needs no key, and depends on nothing outside the
    process.
    """
    return Probe(status="ok")


@router.get("/health/ready", summary="Check that this process can predict", openapi_extra=NO_KEY)
async def get_readiness() -> Probe:
    """Use this route for a load balancer. It needs no key, and answers from the time the live
    models are loaded until the port closes, even if the database is lost.
    """
    return Probe(status="ok")


def _examine(backend: Backend) -> tuple[list[Note], list[Note]]:
    """Returns the faults, which make requests fail or runs wait now, and the lesser problems."""
    faults: list[Note] = []
    warnings: list[Note] = []
    try:
        backend.database.check()
        if problem := backend.guard.reading.problem(CACHE_SECONDS):
            # A replica that only predicts needs no dataset files, so it may have another folder.
            is_needed = backend.settings.trainers > 0 or problem in (UNREADABLE, SILENT)
            (faults if is_needed else warnings).append(problem)
        elif problem := backend.guard.writing.problem(CACHE_SECONDS):
            faults.append(problem)
        if not workers.count_trainers(backend.database):
            is_needed = any(runs.backlog(backend.database).counts.values())
            (faults if is_needed else warnings).append(NO_WORKER)
    except UnavailableError as error:
        faults.append(Note(error.code, error.detail))
    return faults, warnings
