"""The `runs` table as a work queue.

A worker claims a run and so holds one attempt at it. Each of its writes is fenced: it raises
`FencedError`, and changes nothing, once the run was cancelled or taken from it.
"""

from typing import Any

from sqlalchemy import Connection, bindparam, case, select, update

from app.core.errors import Note
from app.store import costs, datasets, models
from app.store.database import Database
from app.store.records import Attempt, Claim, Progress, Success
from app.store.runs import SHOWN, Run, to_run
from app.store.schema import now, runs

MAX_DEATHS = 3
BULKY_BYTES = 2**20


class FencedError(Exception):
    """The attempt is no longer the one that is running."""


_NEXT = (
    select(runs.c.position)
    .where(runs.c.status == "queued")
    .order_by(runs.c.due_at, runs.c.position)
    .limit(1)
    .with_for_update(skip_locked=True)
    .scalar_subquery()
)
_CLAIM = (
    update(runs)
    .where(runs.c.position == _NEXT)
    .values(
        status="running",
        attempt=runs.c.attempt + case((runs.c.started_at.is_(None), 0), else_=1),
        started_at=bindparam("now"),
        pulse=runs.c.pulse + 1,
        progress=0,
        iterations=None,
        cost=None,
    )
    .returning(*runs.c["id", "attempt", "request", "dataset", "validation_dataset"])
)
_HELD = (
    (runs.c.id == bindparam("run"))
    & (runs.c.attempt == bindparam("number"))
    & (runs.c.status == "running")
)
_FENCED_UPDATE = update(runs).where(_HELD).values(pulse=runs.c.pulse + 1).returning(*SHOWN)
_RUNNING = select(*runs.c["id", "attempt", "pulse"]).where(runs.c.status == "running")


def claim(database: Database) -> Claim | None:
    with database.write(sync=False) as connection:
        row = connection.execute(_CLAIM, {"now": now()}).first()
        if row is None:
            return None
        if row.attempt > 1:
            costs.clear(connection, row.id)
        ids = filter(None, (row.dataset, row.validation_dataset))
        stored = [datasets.read(connection, id).stored for id in ids]
        return Claim(Attempt(row.id, row.attempt), row.request, stored)


def record(database: Database, attempt: Attempt, progress: Progress | None) -> None:
    """A heartbeat, with whatever progress there is."""
    with database.write(sync=False) as connection:
        _write(connection, attempt, progress)


def succeed(database: Database, claim: Claim, progress: Progress, success: Success) -> Run:
    """The version and the run's success commit together."""
    with database.write(bulky=len(success.documents.predictor) > BULKY_BYTES) as connection:
        version = models.insert_version(
            connection,
            claim.model_name,
            success.documents,
            promote=claim.request.promote and success.converged,
            run=claim.attempt.run,
            dataset=claim.request.dataset,
        )
        return _write(
            connection,
            claim.attempt,
            progress,
            status="succeeded",
            finished_at=now(),
            progress=1.0,
            model_version=version.version,
            iterations=success.iterations,
            converged=success.converged,
            cost=success.cost,
            candidates=success.candidates,
            warnings=success.warnings,
        )


def fail(database: Database, attempt: Attempt, progress: Progress | None, error: Note) -> Run:
    with database.write() as connection:
        return _write(connection, attempt, progress, **_failure(error))


def release(database: Database, attempt: Attempt) -> None:
    """Hands the run back at a shutdown, which does not count against it."""
    with database.write() as connection:
        _write(connection, attempt, None, status="queued")


def report_death(database: Database, attempt: Attempt, how: str, pulse: int | None = None) -> None:
    """Queues the run again, or fails it at the last death. With `pulse`, only if still silent."""
    held = select(runs.c.deaths, runs.c.pulse).where(_HELD).with_for_update()
    with database.write() as connection:
        row = connection.execute(held, vars(attempt)).first()
        if row is None or pulse not in (None, row.pulse):
            raise FencedError
        deaths = [*row.deaths, how]
        outcome = {"status": "queued"} if len(deaths) < MAX_DEATHS else _failure(_lost(deaths))
        _write(connection, attempt, None, deaths=deaths, **outcome)


def pulses(database: Database) -> dict[Attempt, int]:
    """The attempts that are running, each with its heartbeat's count."""
    with database.read() as connection:
        return {Attempt(row.id, row.attempt): row.pulse for row in connection.execute(_RUNNING)}


def _write(
    connection: Connection, attempt: Attempt, progress: Progress | None, /, **changes: Any
) -> Run:
    reported: dict[str, Any] = {"progress": progress.fraction} if progress else {}
    if progress and progress.chunk:
        reported |= {"iterations": progress.chunk.last_iteration, "cost": progress.cost}
    if progress and progress.bowl:
        reported["bowl"] = progress.bowl
    row = connection.execute(_FENCED_UPDATE, vars(attempt) | reported | changes).first()
    if row is None:
        raise FencedError
    if progress and progress.chunk:
        costs.append(connection, attempt.run, attempt.number, progress.chunk)
    return to_run(row)


def _failure(error: Note) -> dict[str, Any]:
    return {"status": "failed", "finished_at": now(), "error": error}


def _lost(deaths: list[str]) -> Note:
    how = "; ".join(f"({number}) {death}" for number, death in enumerate(deaths, 1))
    return Note(
        "worker_lost",
        f"All three attempts at this run died: {how}. If memory ran out, use fewer features, or"
        " give the trainers more memory or a lower FITLINE_TRAINERS.",
    )
