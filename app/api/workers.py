"""Workers: the processes that train."""

from pydantic import BaseModel

from app.api.routing import TheBackend, ThePage, api_router
from app.store import workers
from app.store.workers import Worker

router = api_router("service")


class WorkerList(BaseModel):
    items: list[Worker]
    next: str | None


@router.get("/workers", summary="List the workers and what they run, newest first")
def list_workers(backend: TheBackend, paging: ThePage) -> WorkerList:
    """Each `fitline worker` is one, and so is each `fitline serve` that has trainers. One that
    shuts down leaves the list at once, and one that is lost after an hour.
    """
    page = workers.page(backend.database, paging)
    return WorkerList(items=page.items, next=page.next)
