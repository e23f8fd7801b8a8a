"""Makes a retried request return what its first try created, so that nothing is created twice."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Row, Select, Table, exc

from app.core.errors import InvalidError, quoted
from app.store.database import Database

Created = TypeVar("Created")


@dataclass(frozen=True)
class Idempotency:
    """An Idempotency-Key, and a digest of the request that it came with."""

    key: str
    digest: str


def idempotency(key: str | None, *request: str | bytes) -> Idempotency | None:
    if key is None:
        return None
    return Idempotency(key, hashlib.sha256(repr(request).encode()).hexdigest())


def columns(once: Idempotency | None) -> dict[str, str | None]:
    key, digest = (once.key, once.digest) if once else (None, None)
    return {"idempotency_key": key, "request_digest": digest}


def create_once(
    database: Database,
    table: Table,
    query: Select[*tuple[Any, ...]],
    once: Idempotency | None,
    to_item: Callable[[Row[*tuple[Any, ...]]], Created],
    create: Callable[[], Created],
) -> Created:
    """Calls `create`, unless `table` has a row with this key. That row is then read by `query`."""
    if once is None:
        return create()
    query = query.add_columns(table.c.request_digest).where(table.c.idempotency_key == once.key)

    def earlier() -> Created | None:
        with database.read() as connection:
            row = connection.execute(query).first()
        if row and row.request_digest != once.digest:
            raise InvalidError(
                "idempotency_key_reused",
                f"The Idempotency-Key {quoted(once.key)} came with a different request before."
                " Use a new key for each new request.",
            )
        return to_item(row) if row else None

    try:
        return earlier() or create()
    except exc.IntegrityError:
        # Two tries arrived together, and the other one won.
        if winner := earlier():
            return winner
        raise
