"""Declares the tables. A change here needs a migration, and a test checks that the two agree."""

import secrets
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from app.core.errors import Note
from app.core.reports import Bowl, Candidate
from app.core.request.spec import RunSpec
from app.store.records import RunPromotion

UNFINISHED = ("queued", "running")


def new_id() -> str:
    return secrets.token_hex(8)


def now() -> datetime:
    return datetime.now(UTC)


def in_utc(stored: datetime) -> datetime:
    """Converts a stored time to UTC. SQLite keeps no zone, and PostgreSQL uses the session's."""
    return stored.astimezone(UTC) if stored.tzinfo else stored.replace(tzinfo=UTC)


class Instant(TypeDecorator[datetime]):
    """A time in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return None if value is None else in_utc(value)


class Json(TypeDecorator[Any]):
    """A value of the given Python type, kept as JSON text."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape
        self._adapter = TypeAdapter(shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else self._adapter.dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value)


class Request(Json):
    """A run's request. Only given fields are stored, as some defaults depend on other fields."""

    cache_ok = True

    def process_bind_param(self, value: RunSpec | None, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json(include=value.model_fields_set)


def _position() -> Column[int]:
    """Returns an auto-increment column, which gives lists their order and their cursors."""
    return Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _idempotency() -> list[Column[str]]:
    """Returns the columns for the creating request's Idempotency-Key and the request's digest."""
    return [Column("idempotency_key", Text, unique=True), Column("request_digest", Text)]


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

datasets = Table(
    "datasets",
    metadata,
    _position(),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text),
    Column("extends", Text),
    # `stored` is the JSON of `app.tables.Stored`, less its parts, which have a table of their own.
    Column("stored", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    *_idempotency(),
    Column("last_part", Text, index=True),
    # Python folds the name's case for searches, as a database may fold only ASCII letters.
    Column("folded_name", Text),
    Index(None, "name", "position"),
)

# `storage_marker` has one row, which `app.storage_guard` explains.
storage_marker = Table(
    "storage_marker",
    metadata,
    Column("store_id", Text, primary_key=True),
    Column("token", Text),
)

# Each file has one row. `app.store.parts` explains how the rows are linked.
parts = Table(
    "parts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("previous", Text, index=True),
)

# A part is released when a dataset that held it is deleted, and may be unused from then on. No
# position is used twice.
released_parts = Table(
    "released_parts",
    metadata,
    _position(),
    Column("key", Text, nullable=False),
    sqlite_autoincrement=True,
)

# An upload has a row while it may have written files that no dataset refers to.
uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started_at", Instant, nullable=False),
    Column("pulse", BigInteger, nullable=False, default=0),
    Column("abandoned", Boolean, nullable=False, default=False),
)

runs = Table(
    "runs",
    metadata,
    _position(),
    Column("id", Text, nullable=False, unique=True),
    # The datasets and the model are not foreign keys, because a finished run outlives them.
    Column("dataset", Text, nullable=False),
    Column("validation_dataset", Text),
    Column("model_name", Text, nullable=False),
    Column("model_version", Integer),
    Column("request", Request(RunSpec), nullable=False),
    Column("spec", Json(RunSpec), nullable=False),
    Column("status", Text, nullable=False),
    # Queued runs start in the order of `due_at`, which lets short runs overtake long ones.
    Column("due_at", Instant, nullable=False),
    Column("attempt", Integer, nullable=False, default=1),
    # `deaths` keeps the cause of each attempt's death, for the `worker_lost` error.
    Column("deaths", Json(list[str]), nullable=False),
    # `pulse` goes up with every write, so it is the worker's heartbeat while the run is running.
    Column("pulse", BigInteger, nullable=False, default=0),
    Column("progress", Double, nullable=False, default=0),
    Column("iterations", Integer),
    Column("converged", Boolean),
    Column("cost", Double),
    Column("candidates", Json(list[Candidate])),
    Column("bowl", Json(Bowl)),
    Column("warnings", Json(list[Note]), nullable=False),
    Column("error", Json(Note)),
    Column("created_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("finished_at", Instant),
    *_idempotency(),
    # `worker` is the id of the worker that had the latest attempt.
    Column("worker", Text),
    # `short_seconds` is the expected duration, or null if the run is expected to be long.
    Column("short_seconds", Double),
    # `recalls` counts how often the run was preempted to let other short runs in.
    Column("recalls", Integer, nullable=False, server_default="0"),
    Column("promotion", Json(RunPromotion)),
    Index(None, "status", "position"),
    Index(None, "dataset", "position"),
    Index(None, "model_name", "position"),
)

workers = Table(
    "workers",
    metadata,
    _position(),
    Column("id", Text, nullable=False, unique=True),
    Column("host", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("trainers", Integer, nullable=False),
    Column("problem", Json(Note)),
    # Both times are by the database's clock.
    Column("started_at", Instant, nullable=False),
    Column("last_seen_at", Instant, nullable=False),
)

# Failures are counted by code apart from `runs`, so that deleting a run never lowers a metric.
failures = Table(
    "failures",
    metadata,
    Column("code", Text, primary_key=True),
    Column("runs", BigInteger, nullable=False),
)

# A cost history is stored in chunks, each a JSON array of consecutive points, to save rows.
cost_chunks = Table(
    "cost_chunks",
    metadata,
    Column("run", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("last_iteration", Integer, primary_key=True),
    Column("points", LargeBinary, nullable=False),
)

# A name's row is never deleted, so no version number is used twice. It is also the name's lock.
model_names = Table(
    "model_names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

model_versions = Table(
    "model_versions",
    metadata,
    _position(),
    Column("name", ForeignKey("model_names.name"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("run", Text, unique=True),
    Column("dataset", Text),
    Column("created_at", Instant, nullable=False),
    *_idempotency(),
    # The large JSON documents come last, where SQLite can leave them unread.
    Column("report", LargeBinary, nullable=False),
    Column("diagnostics", LargeBinary),
    Column("predictor", LargeBinary, nullable=False),
    UniqueConstraint("name", "version"),
)
Index(
    "ix_model_versions_one_live",
    model_versions.c.name,
    unique=True,
    sqlite_where=model_versions.c.live == True,  # noqa: E712 (SQL, not Python)
    postgresql_where=model_versions.c.live,
)

# The one row gets a random revision at each change, as a counter would repeat after a restore.
registry = Table(
    "registry",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False),
)
