"""Stores the model registry: names, their immutable versions, and which version is live.

A reference is `name:version`, or `name` alone for the live version. Whoever changes the registry
must then notify `Topic.MODELS`, so that caches on this host learn of it at once. Other hosts learn
of it by polling `revision`.
"""

import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    Row,
    Select,
    bindparam,
    delete,
    func,
    insert,
    select,
    text,
    update,
)

from app.core.errors import ConflictError, Note, NotFoundError, quoted
from app.core.model.interface import changes_for_callers
from app.core.request.spec import MODEL_NAME
from app.store import idempotency
from app.store.database import KEYS_PER_QUERY, Database
from app.store.paging import Page, Paging, read_page
from app.store.records import Documents, Identity
from app.store.schema import model_names, now, registry
from app.store.schema import model_versions as versions


@dataclass(frozen=True)
class Version:
    """A stored version of a model, without its predictor and diagnostics."""

    name: str
    version: int
    live: bool
    run: str | None
    dataset: str | None
    created_at: datetime
    report: bytes
    warnings: Sequence[Note] = ()
    """`warnings` come from the promotion that just made the version live, and are not stored."""

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.version}"

    @property
    def training_rows(self) -> int:
        return int(msgspec.json.decode(self._fields["metrics"])["rows"])

    @property
    def dataset_rows(self) -> int:
        """The rows of its dataset. A model of an earlier release knows only those it fitted."""
        stored = self._fields.get("dataset_rows")
        return self.training_rows if stored is None else msgspec.json.decode(stored, type=int)

    @property
    def _fields(self) -> dict[str, msgspec.Raw]:
        return msgspec.json.decode(self.report, type=dict[str, msgspec.Raw])


class Reservation(NamedTuple):
    """The number of a name's next version, and the version that is live now."""

    name: str
    number: int
    live: Identity | None


_REF = re.compile(rf"({MODEL_NAME.strip('^$')})(?::([0-9]{{1,9}}))?")
_ALL = select(*versions.c["name", "version", "live", "run", "dataset", "created_at", "report"])
_IS_LIVE = (versions.c.name == bindparam("of")) & versions.c.live
_LIVE = select(versions.c.version).where(_IS_LIVE).correlate(None)
# `_IS_REFERENCED` matches the version that a reference means, when run with its `_parameters`.
_IS_REFERENCED = (versions.c.name == bindparam("of")) & (
    versions.c.version == func.coalesce(bindparam("number", type_=Integer), _LIVE.scalar_subquery())
)
_ONE = _ALL.where(_IS_REFERENCED)
_NEXT_VERSION = text(
    "INSERT INTO model_names (name, last_version) VALUES (:name, 1) ON CONFLICT (name)"
    " DO UPDATE SET last_version = model_names.last_version + 1 RETURNING last_version"
)
_INSERT = insert(versions)
_REVISION = select(registry.c.revision)
_IDENTITY = select(
    *versions.c["name", "version", "created_at"], _REVISION.scalar_subquery().label("revision")
).where(_IS_REFERENCED)
_REVISE = update(registry)
_IDENTITIES = select(*versions.c["name", "version", "created_at", "live"])
_ALL_LIVE = _IDENTITIES.where(versions.c.live).order_by(versions.c.position.desc())


def add(
    database: Database,
    name: str,
    documents: Documents,
    *,
    promote: bool = False,
    once: idempotency.Idempotency | None = None,
) -> Version:
    """Adds a version that no run made."""

    def create() -> Version:
        with database.write() as connection:
            reservation = reserve(connection, name)
            return insert_version(connection, reservation, documents, promote=promote, once=once)

    return idempotency.create_once(database, versions, _ALL, once, _to_version, create)


def reserve(connection: Connection, name: str) -> Reservation:
    """Reserves the next number and locks the name, so the live version cannot change."""
    number = connection.execute(_NEXT_VERSION, {"name": name}).scalar_one()
    row = None if number == 1 else connection.execute(_IDENTITY, _parameters(name)).first()
    return Reservation(name, number, _to_identity(row) if row else None)


def insert_version(
    connection: Connection,
    reservation: Reservation,
    documents: Documents,
    *,
    promote: bool,
    run: str | None = None,
    dataset: str | None = None,
    once: idempotency.Idempotency | None = None,
) -> Version:
    name, number, live = reservation
    warnings = []
    if promote and live:
        warnings = _retire_live(connection, name, documents.predictor)
    added = Version(name, number, promote or not live, run, dataset, now(), documents.report)
    row = {column.name: getattr(added, column.name) for column in _ALL.selected_columns}
    connection.execute(_INSERT, row | vars(documents) | idempotency.columns(once))
    revise(connection)
    return replace(added, warnings=warnings)


def outdated(name: str, keep: int) -> ColumnElement[bool]:
    """Matches the name's versions that are neither live nor among its `keep` newest."""
    own = versions.c.name == name
    older = select(versions.c.version).where(own).order_by(versions.c.version.desc()).offset(keep)
    return own & ~versions.c.live & versions.c.version.in_(older.correlate(None))


def get(database: Database, ref: str) -> Version:
    return _to_version(_read(database, ref, _ONE))


def get_with_predictor(database: Database, ref: str) -> tuple[Version, bytes]:
    row = _read(database, ref, _ONE.add_columns(versions.c.predictor))
    return _to_version(row), row.predictor


def predictor_bytes(database: Database, ref: str) -> int:
    """Returns the size of the stored predictor without loading it."""
    return int(
        _read(database, ref, select(func.length(versions.c.predictor)).where(_IS_REFERENCED))[0]
    )


def get_diagnostics(database: Database, ref: str) -> bytes | None:
    row = _read(database, ref, select(versions.c.diagnostics).where(_IS_REFERENCED))
    diagnostics: bytes | None = row.diagnostics
    return diagnostics


def resolve(database: Database, ref: str) -> tuple[Identity, int]:
    """Returns the version that `ref` means and the registry's revision, and loads no document."""
    row = _read(database, ref, _IDENTITY)
    return _to_identity(row), row.revision


def resolve_many(database: Database, refs: Collection[str]) -> dict[str, Identity]:
    """Returns the version that each reference means, and leaves out those that mean none."""
    found: dict[str, Identity] = {}
    ordered = sorted(refs)
    with database.read() as connection:
        for start in range(0, len(ordered), KEYS_PER_QUERY):
            batch = {ref: split_ref(ref) for ref in ordered[start : start + KEYS_PER_QUERY]}
            names, numbers = map(set, zip(*batch.values(), strict=True))
            is_meant = versions.c.live | versions.c.version.in_(numbers - {None})
            known: dict[tuple[str, int | None], Identity] = {}
            for row in connection.execute(_IDENTITIES.where(versions.c.name.in_(names), is_meant)):
                known[row.name, row.version] = _to_identity(row)
                if row.live:
                    known[row.name, None] = _to_identity(row)
            found |= {ref: known[meant] for ref, meant in batch.items() if meant in known}
    return found


def live_named(database: Database) -> list[Identity]:
    """Returns the live version of each model that a user has named, newest first."""
    query = _ALL_LIVE.where(versions.c.name.is_distinct_from(versions.c.run))
    with database.read() as connection:
        return [*map(_to_identity, connection.execute(query))]


def live_unnamed(database: Database, most: int) -> list[Identity]:
    """Returns the newest live versions whose name is their run's id."""
    query = _ALL_LIVE.where(versions.c.name == versions.c.run).limit(most)
    with database.read() as connection:
        return [*map(_to_identity, connection.execute(query))]


def revision(database: Database) -> int | None:
    """Returns a number that identifies the registry's state, or None in the middle of a restore."""
    with database.read() as connection:
        number: int | None = connection.scalar(_REVISION)
    return number


def revise(connection: Connection) -> None:
    """Draws a new revision. Every transaction that changes the registry must call this."""
    connection.execute(_REVISE, {"revision": secrets.randbits(62)})


def live_page(database: Database, paging: Paging) -> Page[Version]:
    return read_page(database, versions, _ALL.where(versions.c.live), paging, _to_version)


def versions_page(database: Database, name: str, paging: Paging) -> Page[Version]:
    resolve(database, name)
    query = _ALL.where(versions.c.name == split_ref(name)[0])
    return read_page(database, versions, query, paging, _to_version)


def promote(database: Database, name: str, version: int, dry_run: bool = False) -> Version:
    bare, number = split_ref(name)
    if number is not None:
        detail = f"{quoted(name)} is a version. Use PUT /models/{bare}/live."
        raise NotFoundError("model_not_found", detail)
    ref = f"{name}:{version}"
    if dry_run:
        live, predecessor = get_with_predictor(database, name)
        candidate, successor = get_with_predictor(database, ref)
        return replace(candidate, warnings=changes_for_callers(live.ref, predecessor, successor))
    with database.write() as connection:
        _lock(connection, ref)
        predictor = select(versions.c.predictor).where(_IS_REFERENCED)
        successor = connection.execute(predictor, _parameters(ref)).scalar_one()
        warnings = _retire_live(connection, name, successor)
        going_live = (
            update(versions)
            .where(_IS_REFERENCED)
            .values(live=True)
            .returning(*_ALL.selected_columns)
        )
        promoted = connection.execute(going_live, _parameters(ref)).one()
        revise(connection)
    return replace(_to_version(promoted), warnings=warnings)


def remove(database: Database, ref: str) -> None:
    """Deletes a name with all of its versions, or one version that is not live."""
    name, version = split_ref(ref)
    with database.write() as connection:
        is_live = _lock(connection, ref)
        if is_live and version is not None:
            raise ConflictError(
                "version_is_live",
                f"{quoted(ref)} is the live version. Make another one live first, or delete"
                f" {quoted(name)} with all of its versions.",
            )
        to_delete = versions.c.name == name if version is None else _IS_REFERENCED
        connection.execute(delete(versions).where(to_delete), _parameters(ref))
        revise(connection)


def split_ref(ref: str) -> tuple[str, int | None]:
    """Returns the name and the number. A malformed reference gets a name that no model has."""
    match = _REF.fullmatch(ref)
    return (match[1], int(match[2]) if match[2] else None) if match else ("", None)


def _parameters(ref: str) -> dict[str, object]:
    name, version = split_ref(ref)
    return {"of": name, "number": version}


def _read(database: Database, ref: str, query: Select[*tuple[Any, ...]]) -> Row[*tuple[Any, ...]]:
    with database.read() as connection:
        row = connection.execute(query, _parameters(ref)).first()
        if row is None:
            raise _not_found(connection, ref)
    return row


def _lock(connection: Connection, ref: str) -> bool:
    """Takes the name's lock, checks that the version exists, and says whether it is live."""
    name = model_names.c.name
    connection.execute(select(name).where(name == split_ref(ref)[0]).with_for_update())
    is_live: bool | None = connection.scalar(
        select(versions.c.live).where(_IS_REFERENCED), _parameters(ref)
    )
    if is_live is None:
        raise _not_found(connection, ref)
    return is_live


def _retire_live(connection: Connection, name: str, successor: bytes) -> list[Note]:
    """Demotes the live version, and returns the changes that callers will notice in `successor`."""
    retiring = update(versions).where(_IS_LIVE).values(live=False)
    row = connection.execute(
        retiring.returning(*versions.c["version", "predictor"]), {"of": name}
    ).one()
    return changes_for_callers(f"{name}:{row.version}", row.predictor, successor)


def _to_identity(row: Row[*tuple[Any, ...]]) -> Identity:
    return Identity(f"{row.name}:{row.version}", row.created_at)


def _to_version(row: Row[*tuple[Any, ...]]) -> Version:
    return Version(*row[: len(_ALL.selected_columns)])


def _not_found(connection: Connection, ref: str) -> NotFoundError:
    name, version = split_ref(ref)
    if version is not None and connection.scalar(_LIVE, {"of": name}):
        detail = f"{quoted(name)} has no version {version}. GET /models/{name}/versions lists them."
    else:
        detail = f"There is no model {quoted(ref)}. GET /models lists them."
    return NotFoundError("model_not_found", detail)
