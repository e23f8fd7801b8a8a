"""Stores runs as their users see them. The `queue` module is the workers' side of this table."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, field_serializer
from sqlalchemy import Row, String, bindparam, cast, delete, func, insert, or_, select, update

from app.core.errors import ConflictError, Note, NotFoundError, quoted
from app.core.reports import Bowl, Candidate
from app.core.request.spec import RunSpec
from app.core.table import clean_text
from app.store import datasets, idempotency
from app.store.database import Database
from app.store.errors import QueueFullError
from app.store.models import split_ref
from app.store.paging import Page, Paging, read_page
from app.store.records import RunPromotion
from app.store.schema import UNFINISHED, failures, now, runs
from app.store.schema import datasets as dataset_rows

Status: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Run(BaseModel):
    """A request to train a model, and its state."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: str
    status: Status
    spec: RunSpec
    """`spec` is the request with every default filled in."""
    request: RunSpec
    """`request` has only the fields that were given. Start from it to train again with a change."""
    attempt: int
    """Attempts count from 1. The number goes up when the run starts over, as after a crash."""
    worker: str | None
    """`worker` is the id of the worker that had the latest attempt. `GET /workers` lists it."""
    progress: float
    model: str | None
    """Once the run has succeeded, `model` is the version that it made, as `name:version`."""
    iterations: int | None
    converged: bool | None
    cost: float | None
    """`cost` is the latest cost so far."""
    candidates: list[Candidate] | None
    """`candidates` lists what a search over `degree` or `strength` tried."""
    promotion: RunPromotion | None
    """`promotion` is null unless the run asked for promotion and has succeeded."""
    warnings: list[Note]
    error: Note | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @field_serializer("request")
    def _as_given(self, request: RunSpec) -> dict[str, Any]:
        given = {name for name in request.model_fields_set if getattr(request, name) is not None}
        return request.model_dump(mode="json", include=given)

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED


@dataclass(frozen=True)
class NewRun:
    """A run that has been checked and is ready to queue."""

    id: str
    request: RunSpec
    spec: RunSpec
    warnings: list[Note]
    queue_delay: timedelta
    """A run that is submitted up to `queue_delay` later may go ahead of this one."""
    short_seconds: float | None
    """`short_seconds` is the expected duration, or None if the run is expected to be long."""
    start: Callable[[], str | None]
    """`start` is called if no other run waits, and returns the worker that took the run, if any."""


@dataclass(frozen=True)
class Backlog:
    """A summary of the unfinished runs."""

    counts: dict[str, int]
    """The counts are keyed by status."""
    queued_since: datetime | None
    """`queued_since` is when the oldest queued run was submitted."""


_FIELDS = [name for name in Run.model_fields if name != "model"]
SHOWN = runs.c[*_FIELDS, "model_name", "model_version", "pulse"]
_ALL = select(*SHOWN)
_ONE = _ALL.where(runs.c.id == bindparam("id"))
_SOME = _ALL.where(runs.c.id.in_(bindparam("ids", expanding=True)))
_QUEUE_LENGTH = select(func.count()).where(runs.c.status == "queued")
_INSERT = insert(runs)


def add(
    database: Database,
    plan: Callable[[], NewRun],
    max_queued: int,
    once: idempotency.Idempotency | None,
) -> Run:
    """Queues the run that `plan` gives. A retry gets the earlier run, and is not planned again."""

    def create() -> Run:
        new = plan()
        row: dict[str, Any] = _new_row(new) | idempotency.columns(once)
        with database.write() as connection:
            datasets.hold(connection, row["dataset"], "dataset")
            if row["validation_dataset"]:
                datasets.hold(connection, row["validation_dataset"], "validation.dataset")
            waiting = connection.execute(_QUEUE_LENGTH).scalar_one()
            if waiting >= max_queued:
                raise QueueFullError(
                    "queue_full",
                    f"{max_queued:,} runs are queued already, which is the limit"
                    " (FITLINE_MAX_QUEUED_RUNS). Try again when some have started, or cancel some.",
                )
            if not waiting and (worker := new.start()):
                row |= {"status": "running", "started_at": now(), "worker": worker}
            connection.execute(_INSERT, row)
        return Run.model_validate(dict.fromkeys(Run.model_fields) | row)

    return idempotency.create_once(database, runs, _ALL, once, to_run, create)


def get(database: Database, id: str) -> Run:
    with database.read() as connection:
        row = connection.execute(_ONE, {"id": id}).first()
    if row is None:
        detail = f"There is no run with the id {quoted(id)}. GET /runs lists them."
        raise NotFoundError("run_not_found", detail)
    return to_run(row)


def get_with_pulses(database: Database, ids: Collection[str]) -> dict[str, tuple[Run, int]]:
    """Returns each run that exists with its pulse, a counter that changes whenever the run does."""
    with database.read() as connection:
        rows = connection.execute(_SOME, {"ids": list(ids)}).all()
    return {row.id: (to_run(row), row.pulse) for row in rows}


def pulses(database: Database, ids: Collection[str]) -> dict[str, int]:
    query = select(runs.c.id, runs.c.pulse).where(runs.c.id.in_(ids))
    with database.read() as connection:
        return {row.id: row.pulse for row in connection.execute(query)}


def get_bowl(database: Database, id: str) -> Bowl | None:
    with database.read() as connection:
        bowl: Bowl | None = connection.scalar(select(runs.c.bowl).where(runs.c.id == id))
    return bowl


def backlog(database: Database) -> Backlog:
    query = select(runs.c.status, func.count(), func.min(runs.c.created_at))
    unfinished = query.where(runs.c.status.in_(UNFINISHED)).group_by(runs.c.status)
    with database.read() as connection:
        rows = connection.execute(unfinished).all()
    counts = dict.fromkeys(UNFINISHED, 0) | {status: count for status, count, _ in rows}
    return Backlog(counts, next((since for status, _, since in rows if status == "queued"), None))


def count_failures(database: Database) -> dict[str, int]:
    """Counts all the runs that have ever failed, by their error's code."""
    with database.read() as connection:
        return {row.code: row.runs for row in connection.execute(select(failures))}


def page(
    database: Database,
    paging: Paging,
    *,
    dataset: str | None = None,
    status: Status | None = None,
    model: str | None = None,
    search: str | None = None,
) -> Page[Run]:
    query = _ALL
    if search := clean_text(search or "").casefold():
        named = select(dataset_rows.c.id).where(
            dataset_rows.c.folded_name.contains(search, autoescape=True)
        )
        ref = runs.c.model_name + func.coalesce(":" + cast(runs.c.model_version, String), "")
        query = query.where(
            or_(
                runs.c.id.istartswith(search, autoescape=True),
                # A run without a model name has its id in that column.
                (runs.c.model_name != runs.c.id) & ref.icontains(search, autoescape=True),
                runs.c.dataset.in_(named),
            )
        )
    if dataset is not None:
        query = query.where(runs.c.dataset == dataset)
    if status is not None:
        query = query.where(runs.c.status == status)
    if model is not None:
        name, version = split_ref(model)
        query = query.where(runs.c.model_name == name)
        if version is not None:
            query = query.where(runs.c.model_version == version)
    return read_page(database, runs, query, paging, to_run)


def cancel(database: Database, id: str) -> Run:
    """Ends the run at once, which also fences off its worker. An ended run stays as it is."""
    with database.write() as connection:
        connection.execute(
            update(runs)
            .where(runs.c.id == id, runs.c.status.in_(UNFINISHED))
            .values(status="cancelled", finished_at=now(), pulse=runs.c.pulse + 1)
        )
    return get(database, id)


def remove(database: Database, id: str) -> None:
    ended = delete(runs).where(runs.c.id == id, runs.c.status.not_in(UNFINISHED))
    with database.write() as connection:
        if connection.execute(ended).rowcount:
            return
    get(database, id)
    raise ConflictError(
        "run_unfinished", f"The run has not ended. Cancel it first: POST /runs/{id}/cancel."
    )


def _new_row(new: NewRun) -> dict[str, Any]:
    created_at = now()
    return {
        "id": new.id,
        "dataset": new.request.dataset,
        "validation_dataset": new.request.validation and new.request.validation.dataset,
        "model_name": new.spec.model,
        "request": new.request,
        "spec": new.spec,
        "status": "queued",
        "due_at": created_at + new.queue_delay,
        "short_seconds": new.short_seconds,
        "attempt": 1,
        "deaths": [],
        "progress": 0.0,
        "warnings": new.warnings,
        "created_at": created_at,
    }


def to_run(row: Row[*tuple[Any, ...]]) -> Run:
    model = f"{row.model_name}:{row.model_version}" if row.model_version else None
    return Run(model=model, **dict(zip(_FIELDS, row, strict=False)))
