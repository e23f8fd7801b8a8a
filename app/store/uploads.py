"""Tracks the uploads under way. While an upload's heartbeat lasts, the reaper spares its files."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, delete, insert, select, update

from app.store import marker
from app.store.database import Database
from app.store.errors import UnavailableError
from app.store.marker import Marker
from app.store.schema import new_id, now, uploads


def begin(database: Database, storage: Marker) -> str:
    """Registers an upload to the storage with this marker, and returns its id."""
    upload = new_id()
    with database.write() as connection:
        if marker.lock(connection) != storage:
            raise UnavailableError(
                "storage_unavailable",
                "The datasets' storage has changed. Send the file again.",
            )
        connection.execute(insert(uploads), {"id": upload, "started_at": now()})
    return upload


def beat(database: Database, upload: str) -> None:
    with database.write(sync=False) as connection:
        connection.execute(
            update(uploads).where(uploads.c.id == upload).values(pulse=uploads.c.pulse + 1)
        )


def complete(connection: Connection, upload: str) -> None:
    """Ends the upload in its dataset's transaction, and fails if the reaper may have its files."""
    unless_abandoned = delete(uploads).where(uploads.c.id == upload, ~uploads.c.abandoned)
    if not connection.execute(unless_abandoned).rowcount:
        raise UnavailableError(
            "upload_interrupted", "The service stalled during the upload. Send the file again."
        )


def pulses(database: Database) -> dict[str, int]:
    """Returns the heartbeat counter of each upload under way."""
    query = select(uploads.c.id, uploads.c.pulse).where(~uploads.c.abandoned)
    with database.read() as connection:
        return {row.id: row.pulse for row in connection.execute(query)}


def abandon(database: Database, upload: str, pulse: int) -> None:
    """Marks the upload as abandoned, unless its counter has moved on from `pulse`."""
    silent = update(uploads).where(uploads.c.id == upload, uploads.c.pulse == pulse)
    with database.write() as connection:
        connection.execute(silent.values(abandoned=True))


def abandoned(database: Database) -> dict[str, datetime]:
    """Returns the start time of each abandoned upload whose files have not been swept yet."""
    query = select(uploads.c.id, uploads.c.started_at).where(uploads.c.abandoned)
    with database.read() as connection:
        return {row.id: row.started_at for row in connection.execute(query)}


def forget(database: Database, ids: Collection[str]) -> None:
    """Deletes the rows of uploads that have left no stray file."""
    with database.write(sync=False) as connection:
        connection.execute(delete(uploads).where(uploads.c.id.in_(ids)))
