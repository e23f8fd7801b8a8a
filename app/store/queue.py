"""Uses the `runs` table as a work queue.

A worker claims a run, and then holds one attempt at it. Each of its writes is fenced: once the run
has been cancelled or taken from it, the write changes nothing and raises `FencedError`.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Update,
    bindparam,
    case,
    delete,
    func,
    select,
    text,
    update,
)

from app.core.errors import Note
from app.store import costs, datasets, models
from app.store.database import Database
from app.store.records import Attempt, Claim, Identity, Progress, RunPromotion, Success
from app.store.runs import SHOWN, Run, to_run
from app.store.schema import model_versions, now, runs

MAX_DEATHS = 3
# A run that keeps being preempted was misjudged, and then counts as long.
MAX_PREEMPTIONS = 3
BULKY_BYTES = 2**20


class FencedError(Exception):
    """The attempt is no longer the one that is running."""


class ComparisonNeededError(Exception):
    """The new version has yet to be compared with the one that is live now."""


class Pick(Enum):
    """The rule that chooses which queued run to claim."""

    FIRST_DUE = auto()
    NEWEST_SHORT = auto()
    SHORTEST = auto()


class Waiting(NamedTuple):
    """The numbers of queued runs."""

    runs: int
    short: int
    untried: int
    """`untried` counts the short runs that were never preempted."""


# The column `recalls` counts a run's preemptions.
_IS_SHORT = runs.c.short_seconds.is_not(None) & (runs.c.recalls < MAX_PREEMPTIONS)


def _claiming(*order: ColumnElement[Any], only_short: bool) -> Update:
    """Returns the statement that claims the first queued run in this order."""
    queued = select(runs.c.position).where(runs.c.status == "queued")
    if only_short:
        queued = queued.where(_IS_SHORT).order_by(runs.c.recalls)
    first = queued.order_by(*order).limit(1).with_for_update(skip_locked=True)
    return (
        update(runs)
        .where(runs.c.position == first.scalar_subquery())
        .values(
            status="running",
            attempt=runs.c.attempt + case((runs.c.started_at.is_(None), 0), else_=1),
            worker=bindparam("by"),
            started_at=bindparam("now"),
            pulse=runs.c.pulse + 1,
            progress=0,
            iterations=None,
            cost=None,
        )
        .returning(*runs.c["id", "attempt", "request", "dataset", "validation_dataset", "recalls"])
    )


_CLAIMS = {
    Pick.FIRST_DUE: _claiming(runs.c.due_at, runs.c.position, only_short=False),
    Pick.NEWEST_SHORT: _claiming(runs.c.position.desc(), only_short=True),
    Pick.SHORTEST: _claiming(runs.c.short_seconds, runs.c.position, only_short=True),
}
_WAITING = select(
    func.count(),
    func.count().filter(_IS_SHORT),
    func.count().filter(_IS_SHORT, runs.c.recalls == 0),
).where(runs.c.status == "queued")
_COUNT_FAILURE = text(
    "INSERT INTO failures (code, runs) VALUES (:code, 1)"
    " ON CONFLICT (code) DO UPDATE SET runs = failures.runs + 1"
)
_HELD = (
    (runs.c.id == bindparam("run"))
    & (runs.c.attempt == bindparam("number"))
    & (runs.c.status == "running")
)
_FENCED_UPDATE = update(runs).where(_HELD).values(pulse=runs.c.pulse + 1).returning(*SHOWN)
_RUNNING = select(*runs.c["id", "attempt", "pulse"]).where(runs.c.status == "running")


def waiting(database: Database) -> Waiting:
    with database.read() as connection:
        return Waiting(*connection.execute(_WAITING).one())


def claim(database: Database, worker: str, pick: Pick = Pick.FIRST_DUE) -> Claim | None:
    with database.write(sync=False) as connection:
        row = connection.execute(_CLAIMS[pick], {"by": worker, "now": now()}).first()
        if row is None:
            return None
        if row.attempt > 1:
            costs.clear(connection, row.id)
        ids = filter(None, (row.dataset, row.validation_dataset))
        stored = [datasets.read_stored(connection, id) for id in ids]
        return Claim(Attempt(row.id, row.attempt), row.request, stored, row.recalls)


def record(database: Database, attempt: Attempt, progress: Progress | None) -> None:
    """Writes a heartbeat, with any progress."""
    with database.write(sync=False) as connection:
        _write(connection, attempt, progress)


def succeed(database: Database, claim: Claim, progress: Progress | None, success: Success) -> Run:
    """Commits the new version, the run's success and the deletions of `keep_versions` together.

    If `if_better` has no verdict on the version that is live now, this changes nothing and raises
    `ComparisonNeededError`.
    """
    with database.write(bulky=len(success.documents.predictor) > BULKY_BYTES) as connection:
        reservation = models.reserve(connection, claim.model_name)
        promotion = _promotion(claim, success, reservation.live)
        version = models.insert_version(
            connection,
            reservation,
            success.documents,
            promote=bool(promotion and promotion.promoted),
            run=claim.attempt.run,
            dataset=claim.request.dataset,
        )
        if keep := claim.request.keep_versions:
            outdated = models.outdated(claim.model_name, keep)
            made_them = select(model_versions.c.run).where(outdated)
            connection.execute(delete(runs).where(runs.c.id.in_(made_them)))
            connection.execute(delete(model_versions).where(outdated))
        settled = {}
        if success.spec:
            settled["spec"] = success.spec.model_copy(update={"model": claim.model_name})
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
            promotion=promotion,
            warnings=[*success.warnings, *version.warnings],
            **settled,
        )


def _promotion(claim: Claim, success: Success, live: Identity | None) -> RunPromotion | None:
    if not claim.request.promote:
        return None
    if live is None:
        return RunPromotion(True, "It is the first version, so no other was live.")
    if not success.converged:
        return RunPromotion(False, f"The fit is `not_converged`, so {live.ref} stays live.")
    if claim.request.promote is True:
        return RunPromotion(True, f"It replaces {live.ref}, as asked, with no comparison.")
    if success.verdict is None or success.verdict.against != live:
        raise ComparisonNeededError
    return success.verdict.promotion


def fail(database: Database, attempt: Attempt, progress: Progress | None, error: Note) -> Run:
    with database.write() as connection:
        return _write(connection, attempt, progress, **_failure(error))


def release(database: Database, attempt: Attempt) -> None:
    """Puts the run back in the queue, without counting a death or a preemption."""
    with database.write() as connection:
        _write(connection, attempt, None, status="queued")


def preempt(database: Database, claim: Claim) -> None:
    """Puts back in the queue a run that took longer than expected, and counts the preemption."""
    with database.write() as connection:
        _write(connection, claim.attempt, None, status="queued", recalls=claim.preemptions + 1)


def report_death(database: Database, attempt: Attempt, how: str, pulse: int | None = None) -> None:
    """Queues the run again, or fails it after MAX_DEATHS.

    If `pulse` is given and the run's heartbeat counter has moved on from it, the worker is alive
    after all, and this raises FencedError.
    """
    held = select(runs.c.deaths, runs.c.pulse).where(_HELD).with_for_update()
    with database.write() as connection:
        row = connection.execute(held, vars(attempt)).first()
        if row is None or pulse not in (None, row.pulse):
            raise FencedError
        deaths = [*row.deaths, how]
        outcome = {"status": "queued"} if len(deaths) < MAX_DEATHS else _failure(_lost(deaths))
        _write(connection, attempt, None, deaths=deaths, **outcome)


def pulses(database: Database) -> dict[Attempt, int]:
    """Returns the heartbeat counter of each running attempt."""
    with database.read() as connection:
        return {Attempt(row.id, row.attempt): row.pulse for row in connection.execute(_RUNNING)}


def _write(
    connection: Connection, attempt: Attempt, progress: Progress | None, /, **changes: Any
) -> Run:
    """Applies progress and `changes` to the run, or raises FencedError if the attempt lost it."""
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
    if error := changes.get("error"):
        connection.execute(_COUNT_FAILURE, {"code": error.code})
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
