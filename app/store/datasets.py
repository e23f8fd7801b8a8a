"""Stores datasets. The `parts` module lists their files."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Select, bindparam, delete, insert, or_, select, update

from app.core.errors import ConflictError, NotFoundError, quoted
from app.core.table import clean_text
from app.store import idempotency, parts, uploads
from app.store.database import Database
from app.store.paging import Page, Paging, read_page
from app.store.schema import UNFINISHED, datasets, now, runs


@dataclass(frozen=True)
class Dataset:
    """A stored dataset, without its list of parts."""

    id: str
    name: str | None
    extends: str | None
    outline: str
    """`outline` is the JSON of `app.tables.Outline`."""
    created_at: datetime


@dataclass(frozen=True)
class NewDataset:
    """A dataset whose files are written, and whose row is not yet."""

    id: str
    name: str | None
    extends: str | None
    stored: str
    """`stored` is the JSON of `app.tables.Stored`. It may begin with some of the base's parts."""
    succeeds: str | None = None
    """The name is taken over from the dataset `succeeds`, which must still be its newest holder."""


_ALL = select(*datasets.c["id", "name", "extends", "stored", "created_at"])
_WHOLE = _ALL.add_columns(datasets.c.last_part)
_ONE = _WHOLE.where(datasets.c.id == bindparam("id"))
_HOLD = (
    select(datasets.c.last_part).where(datasets.c.id == bindparam("id")).with_for_update(read=True)
)
_NEWEST = (
    _WHOLE.where(datasets.c.name == bindparam("name")).order_by(datasets.c.position.desc()).limit(1)
)


def add(
    database: Database, new: NewDataset, upload: str, once: idempotency.Idempotency | None
) -> Dataset:
    """Completes `upload` as a dataset, or returns the dataset that an earlier try made."""
    fields = msgspec.json.decode(new.stored, type=dict[str, msgspec.Raw])
    chain = msgspec.json.decode(fields.pop("parts"), type=list[parts.Part])
    outline = msgspec.json.encode(fields).decode()

    def create() -> Dataset:
        dataset = Dataset(new.id, new.name, new.extends, outline, now())
        row = {"id": new.id, "extends": new.extends, "stored": outline, **_named(new.name)}
        more = {"created_at": dataset.created_at, "last_part": chain[-1].key}
        with database.write() as connection:
            if new.succeeds:
                connection.execute(_ONE.with_for_update(), {"id": new.succeeds})
            base_last = hold(connection, new.extends, "extends") if new.extends else None
            connection.execute(insert(datasets), row | more | idempotency.columns(once))
            # The base is checked after the insert, so that a retry is first recognized by its key.
            if new.succeeds:
                _check_base_was_newest(connection, new)
            parts.link(connection, chain, base_last)
            uploads.complete(connection, upload)
        return dataset

    return idempotency.create_once(database, datasets, _ALL, once, _to_dataset, create)


def get(database: Database, id: str) -> Dataset:
    with database.read() as connection:
        return _to_dataset(_read(connection, id, None))


def find(database: Database, id_or_name: str, field: str) -> Dataset:
    """Returns the dataset with this id, or else the newest one with this name."""
    with database.read() as connection:
        return _to_dataset(_find(connection, id_or_name, field))


def find_stored(database: Database, id_or_name: str, field: str) -> tuple[Dataset, str]:
    """Returns what `find` does, and the JSON of the dataset's `app.tables.Stored`."""
    with database.read() as connection:
        row = _find(connection, id_or_name, field)
        return _to_dataset(row), _with_parts(connection, row, field)


def get_stored(database: Database, id: str, field: str | None = None) -> str:
    with database.read() as connection:
        return read_stored(connection, id, field)


def read_stored(connection: Connection, id: str, field: str | None = None) -> str:
    """Returns the JSON of the dataset's `app.tables.Stored`."""
    return _with_parts(connection, _read(connection, id, field), field)


def hold(connection: Connection, id: str, field: str) -> str:
    """Locks the dataset against deletion until the transaction ends, and returns its last part."""
    last_part: str | None = connection.scalar(_HOLD, {"id": id})
    if last_part is None:
        raise _not_found(id, field)
    return last_part


def page(database: Database, paging: Paging) -> Page[Dataset]:
    return read_page(database, datasets, _ALL, paging, _to_dataset)


def rename(database: Database, id: str, name: str | None) -> Dataset:
    with database.write() as connection:
        connection.execute(update(datasets).where(datasets.c.id == id).values(_named(name)))
        return _to_dataset(_read(connection, id, None))


def remove(database: Database, id: str) -> None:
    """Deletes the dataset's row. Its files stay until `parts.delete_unused` runs."""
    deleting = delete(datasets).where(datasets.c.id == id).returning(datasets.c.last_part)
    with database.write() as connection:
        # The deletion waits for any transaction that holds the dataset, so its run is seen below.
        if (last_part := connection.scalar(deleting)) is None:
            raise _not_found(id)
        if run := connection.scalar(unfinished_runs(id).limit(1)):
            raise ConflictError(
                "dataset_in_use",
                f"The unfinished run {quoted(run)} needs this dataset. Wait for it, or cancel it.",
            )
        parts.release(connection, last_part)


def unfinished_runs(id: str) -> Select[str]:
    """Returns a query for the ids of the unfinished runs that need this dataset."""
    return select(runs.c.id).where(
        runs.c.status.in_(UNFINISHED), or_(runs.c.dataset == id, runs.c.validation_dataset == id)
    )


def holding(database: Database, keys: set[str]) -> list[str]:
    """Returns the ids of the datasets that have any of these parts."""
    with database.read() as connection:
        return [
            row.id
            for row in connection.execute(select(*datasets.c["id", "last_part"])).all()
            if any(part.key in keys for part in parts.chain(connection, row.last_part))
        ]


def _named(name: str | None) -> dict[str, str | None]:
    return {"name": name, "folded_name": name and name.casefold()}


def _check_base_was_newest(connection: Connection, new: NewDataset) -> None:
    """Refuses the later of two concurrent appends, which would lack the earlier one's rows."""
    if (
        connection.scalar(_NEWEST.where(datasets.c.id != new.id), {"name": new.name})
        != new.succeeds
    ):
        raise ConflictError(
            "dataset_changed",
            f"The name {quoted(new.name or '')} passed to another dataset while this one was"
            " made, so nothing was added. Send the request again.",
            "extends" if new.extends else None,
        )


def _read(connection: Connection, id: str, field: str | None) -> Row[*tuple[Any, ...]]:
    # PostgreSQL refuses even to compare text that holds a NUL.
    row = None if "\0" in id else connection.execute(_ONE, {"id": id}).first()
    if row is None:
        raise _not_found(id, field)
    return row


def _find(connection: Connection, id_or_name: str, field: str) -> Row[*tuple[Any, ...]]:
    row = None
    if "\0" not in id_or_name:
        row = connection.execute(_ONE, {"id": id_or_name}).first()
        row = row or connection.execute(_NEWEST, {"name": clean_text(id_or_name)}).first()
    if row is None:
        raise _not_found(id_or_name, field, "id or name")
    return row


def _with_parts(connection: Connection, row: Row[*tuple[Any, ...]], field: str | None) -> str:
    chain = parts.chain(connection, row.last_part)
    if not chain:
        raise _not_found(row.id, field)  # The dataset was deleted just now.
    return f'{row.stored[:-1]},"parts":{msgspec.json.encode(chain).decode()}}}'


def _to_dataset(row: Row[*tuple[Any, ...]]) -> Dataset:
    return Dataset(row.id, row.name, row.extends, row.stored, row.created_at)


def _not_found(id: str, field: str | None = None, key: str = "id") -> NotFoundError:
    return NotFoundError(
        "dataset_not_found",
        f"There is no dataset with the {key} {quoted(id)}. GET /datasets lists them.",
        field,
    )
