"""Stores cost histories in chunks of encoded JSON, so that thousands of points take one row."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, select, text

from app.store.database import Database
from app.store.records import Chunk
from app.store.schema import cost_chunks as chunks

# A write is retried if its connection is lost before the answer, and must then add nothing.
_APPEND = text(
    "INSERT INTO cost_chunks (run, attempt, last_iteration, points)"
    " VALUES (:run, :attempt, :last_iteration, :points) ON CONFLICT DO NOTHING"
)
_AFTER = (
    select(chunks.c.points, chunks.c.last_iteration)
    .where(
        chunks.c.run == bindparam("run"),
        chunks.c.attempt == bindparam("attempt"),
        chunks.c.last_iteration > bindparam("after"),
    )
    .order_by(chunks.c.last_iteration)
)


def append(connection: Connection, run: str, attempt: int, chunk: Chunk) -> None:
    connection.execute(_APPEND, {"run": run, "attempt": attempt, **vars(chunk)})


def clear(connection: Connection, run: str) -> None:
    connection.execute(delete(chunks).where(chunks.c.run == run))


def read(database: Database, run: str, attempt: int, after: int = -1) -> list[Chunk]:
    with database.read() as connection:
        rows = connection.execute(_AFTER, {"run": run, "attempt": attempt, "after": after})
        return [Chunk(*row) for row in rows]


def joined(history: Iterable[Chunk]) -> bytes:
    """Returns all the points as one JSON array."""
    return b"[" + b",".join(chunk.points[1:-1] for chunk in history) + b"]"
