"""Stores the workers, each of which reports its state every few seconds."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Row, delete, func, insert, select, update

from app.core.errors import Note
from app.store.database import Database
from app.store.paging import Page, Paging, read_page
from app.store.schema import runs, workers

LOST_AFTER = timedelta(seconds=10)
FORGOTTEN_AFTER = timedelta(hours=1)


class Worker(BaseModel):
    """A process that trains."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: str
    """The worker's runs have this id as `worker`. It is new at each start."""
    host: str
    version: str
    status: Literal["ready", "unable", "lost"]
    """An `unable` worker takes no runs. A `lost` one has been silent for ten seconds."""
    problem: Note | None
    """`problem` says why the worker is unable."""
    trainers: int
    """`trainers` counts the worker's trainer processes that are alive."""
    runs: list[str]
    """`runs` lists the ids of the runs that the worker is training."""
    started_at: datetime
    last_seen_at: datetime


@dataclass(frozen=True)
class WorkerState:
    """The state that a worker reports with each heartbeat."""

    id: str
    host: str
    version: str
    trainers: int
    problem: Note | None


def beat(database: Database, state: WorkerState) -> None:
    seen_at = database.now()
    row = vars(state) | {"last_seen_at": seen_at}
    with database.write(sync=False) as connection:
        if not connection.execute(update(workers).where(workers.c.id == row["id"]), row).rowcount:
            connection.execute(insert(workers), row | {"started_at": seen_at})
            connection.execute(
                delete(workers).where(workers.c.last_seen_at < seen_at - FORGOTTEN_AFTER)
            )


def remove(database: Database, id: str) -> None:
    with database.write(sync=False) as connection:
        connection.execute(delete(workers).where(workers.c.id == id))


def count_trainers(database: Database, besides: str = "") -> int:
    """Counts the trainers of the ready workers, leaving out the worker `besides`."""
    ready = (workers.c.last_seen_at >= database.now() - LOST_AFTER) & workers.c.problem.is_(None)
    total = select(func.sum(workers.c.trainers)).where(ready, workers.c.id != besides)
    with database.read() as connection:
        return int(connection.scalar(total) or 0)


def page(database: Database, paging: Paging) -> Page[Worker]:
    now = database.now()
    running = select(runs.c.id, runs.c.worker).where(runs.c.status == "running")
    with database.read() as connection:
        held = connection.execute(running.order_by(runs.c.position)).all()

    def to_worker(row: Row[*tuple[Any, ...]]) -> Worker:
        is_lost = row.last_seen_at < now - LOST_AFTER
        status = "lost" if is_lost else "unable" if row.problem else "ready"
        own = [run.id for run in held if run.worker == row.id]
        return Worker.model_validate({**row._asdict(), "status": status, "runs": own})

    shown = select(*(column for column in workers.c if column.name != "position"))
    recent = shown.where(workers.c.last_seen_at >= now - FORGOTTEN_AFTER)
    return read_page(database, workers, recent, paging, to_worker)
