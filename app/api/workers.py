"""The route that lists the workers, which are the processes that train."""

from pydantic import BaseModel

from app.api.routing import TheBackend, ThePage, api_router
from app.store import workers
from app.store.workers import Worker

router = api_router("service")


class WorkerList(BaseModel):
    """A page of workers."""

    items: list[Worker]
    next: str | None


@router.get("/workers", summary="List the workers and what they run, newest first")
def list_workers(backend: TheBackend, paging: ThePage) -> WorkerList:
    """Each `fitline worker` is a worker, and so is each `fitline serve` that has trainers. A worker
    that shuts down leaves the list at once, and a lost one leaves it after an hour.
    """
    page = workers.page(backend.database, paging)
    return WorkerList(items=page.items, next=page.next)
