"""Datasets, and which files they keep alive."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, or_, select

from app.core.errors import ConflictError, NotFoundError, quoted
from app.store import idempotency, uploads
from app.store.database import Database
from app.store.paging import Page, Paging, read_page
from app.store.schema import UNFINISHED, datasets, parts, runs

# Well under each database's limit on the parameters of a statement.
KEYS_PER_QUERY = 1_000


@dataclass(frozen=True)
class Dataset:
    id: str
    name: str | None
    extends: str | None
    stored: str
    """The JSON of `app.tables.Stored`."""
    created_at: datetime


_ALL = select(*datasets.c["id", "name", "extends", "stored", "created_at"])
_ONE = _ALL.where(datasets.c.id == bindparam("id"))
_HOLD = select(datasets.c.id).where(datasets.c.id == bindparam("id")).with_for_update(read=True)


def add(
    database: Database,
    dataset: Dataset,
    keys: Sequence[str],
    upload: str,
    once: idempotency.Idempotency | None,
) -> Dataset:
    """Ends `upload` as `dataset`, or answers the dataset that an earlier try made."""

    def create() -> Dataset:
        with database.write() as connection:
            if dataset.extends:
                hold(connection, dataset.extends, "extends")
            connection.execute(insert(datasets), asdict(dataset) | idempotency.columns(once))
            if keys:
                connection.execute(insert(parts), [{"dataset": dataset.id, "key": k} for k in keys])
            uploads.complete(connection, upload)
        return dataset

    return idempotency.create_once(database, datasets, _ALL, once, _to_dataset, create)


def get(database: Database, id: str, field: str | None = None) -> Dataset:
    with database.read() as connection:
        return read(connection, id, field)


def read(connection: Connection, id: str, field: str | None = None) -> Dataset:
    """`field` is the request's field that gave the id."""
    # PostgreSQL refuses even to compare text that holds a NUL.
    row = None if "\0" in id else connection.execute(_ONE, {"id": id}).first()
    if row is None:
        raise _not_found(id, field)
    return _to_dataset(row)


def hold(connection: Connection, id: str, field: str) -> None:
    """Keeps the dataset from being deleted until the transaction ends."""
    if not connection.execute(_HOLD, {"id": id}).first():
        raise _not_found(id, field)


def page(database: Database, paging: Paging) -> Page[Dataset]:
    return read_page(database, datasets, _ALL, paging, _to_dataset)


def remove(database: Database, id: str) -> None:
    """Its files stay until `release_files`."""
    needing = select(runs.c.id).where(
        runs.c.status.in_(UNFINISHED),
        or_(runs.c.dataset == id, runs.c.validation_dataset == id),
    )
    with database.write() as connection:
        # Deleting first waits for whoever holds the dataset, so their run is seen below.
        if not connection.execute(delete(datasets).where(datasets.c.id == id)).rowcount:
            raise _not_found(id)
        if run := connection.scalar(needing.limit(1)):
            raise ConflictError(
                "dataset_in_use",
                f"The unfinished run {quoted(run)} needs this dataset. Wait for it, or cancel it.",
            )


def release_files(database: Database, delete_files: Callable[[list[str]], None]) -> None:
    """Deletes the files that only deleted datasets referred to."""
    ownerless = select(parts.c.position, parts.c.key).where(parts.c.dataset.is_(None))
    while True:
        with database.read() as connection:
            rows = connection.execute(ownerless.limit(KEYS_PER_QUERY)).all()
        if not rows:
            return
        delete_files(unreferenced(database, {row.key for row in rows}))
        done = delete(parts).where(parts.c.position.in_([row.position for row in rows]))
        with database.write(sync=False) as connection:
            connection.execute(done.where(parts.c.dataset.is_(None)))


def unreferenced(database: Database, keys: Collection[str]) -> list[str]:
    keys = list(keys)
    used: set[str] = set()
    with database.read() as connection:
        for start in range(0, len(keys), KEYS_PER_QUERY):
            among = parts.c.key.in_(keys[start : start + KEYS_PER_QUERY])
            owned = select(parts.c.key).where(among, parts.c.dataset.is_not(None))
            used.update(connection.scalars(owned))
    return [key for key in keys if key not in used]


def _to_dataset(row: Row[*tuple[Any, ...]]) -> Dataset:
    return Dataset(row.id, row.name, row.extends, row.stored, row.created_at)


def _not_found(id: str, field: str | None = None) -> NotFoundError:
    return NotFoundError(
        "dataset_not_found",
        f"There is no dataset with the id {quoted(id)}. GET /datasets lists them.",
        field,
    )
