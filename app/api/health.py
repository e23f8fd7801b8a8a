"""Whether the service can do its work, and if not, what is wrong."""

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
# Anyone may call /health, and must not thereby make the service write without pause.
LOOK_SECONDS = 1
NO_WORKER = Note(
    "no_worker",
    "No worker is ready, so no run can start. Start `fitline worker`, or set FITLINE_TRAINERS"
    " above 0. GET /workers lists those that are unable or lost.",
)


class Probe(BaseModel):
    status: Literal["ok"]


class Health(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    status: Literal["ok", "degraded"]
    version: str
    problems: list[Note]
    """What this service lacks, though one that is meant only to predict needs none of it."""


@router.get(
    "/health",
    summary="Check the database, the storage and the workers",
    response_model=Health,
    openapi_extra=NO_KEY,
)
async def get_health(request: Request, backend: TheBackend) -> Health | Response:
    """For monitoring; it needs no key. It is a 503 that names the cause while the database or the
    storage is lost, read-only or full, or runs wait and no worker is ready. Cached models predict
    all the same, so give a load balancer `/health/ready`.
    """
    faults, lacks = await asyncio.to_thread(_examine, backend)
    if faults:
        detail = " ".join(dict.fromkeys(note.detail for note in faults + lacks))
        return problem_response(request.scope, 503, faults[0].code, detail)
    return Health(status="degraded" if lacks else "ok", version=VERSION, problems=lacks)


@router.get("/health/live", summary="Check that this process is alive", openapi_extra=NO_KEY)
async def get_liveness() -> Probe:
    """For deciding on a restart. It needs no key, and depends on nothing outside the process."""
    return Probe(status="ok")


@router.get("/health/ready", summary="Check that this process can predict", openapi_extra=NO_KEY)
async def get_readiness() -> Probe:
    """For a load balancer; it needs no key. It answers from the end of start-up until the port
    closes at a shutdown, whatever becomes of the database, as cached models need none.
    """
    return Probe(status="ok")


def _examine(backend: Backend) -> tuple[list[Note], list[Note]]:
    """What makes requests fail or runs wait, and what would do so if any came."""
    faults: list[Note] = []
    lacks: list[Note] = []
    try:
        backend.database.check()
        if problem := backend.guard.reading.problem(LOOK_SECONDS):
            # A replica that only predicts needs no dataset files, so it may have another folder.
            is_needed = backend.settings.trainers > 0 or problem in (UNREADABLE, SILENT)
            (faults if is_needed else lacks).append(problem)
        elif problem := backend.guard.writing.problem(LOOK_SECONDS):
            faults.append(problem)
        if not workers.count_trainers(backend.database):
            is_needed = any(runs.backlog(backend.database).counts.values())
            (faults if is_needed else lacks).append(NO_WORKER)
    except UnavailableError as error:
        faults.append(Note(error.code, error.detail))
    return faults, lacks
