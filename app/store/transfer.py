"""Copies all the rows of a database into another one, of either kind."""

from collections.abc import Generator
from contextlib import closing
from datetime import datetime

from sqlalchemy import Connection, MetaData, RowMapping, Table, func, insert, select, update

from app.core.errors import ConflictError, NotFoundError
from app.store import datasets, models, runs, schema
from app.store.database import Database
from app.store.migrate import current_revision, migrate

# A copy starts with its own rows in the tables that describe a database's processes and storage.
LEFT_OUT = {"registry", "storage_marker", "uploads", "workers"}
BATCH_ROWS = 500


def copy_snapshot(source: Database, target: Database) -> None:
    """Copies a snapshot of `source` into the new database `target`, and then migrates the copy.

    `source` is only read, as an earlier release may be running on it.
    """
    with source.snapshot() as reading:
        revision = current_revision(reading)
        if revision is None:
            raise NotFoundError("no_store", "The database has none of fitline's tables.")
        migrate(target, revision)
        with target.write(slow=True) as writing:
            _copy_tables(source, reading, writing)
    migrate(target)
    with target.write() as connection:
        running = update(schema.runs).where(schema.runs.c.status == "running")
        connection.execute(running.values(status="queued"))


def load(source: Database, target: Database) -> None:
    """Copies `source` in one transaction into an empty database that has the same tables."""
    with source.snapshot() as reading, target.write(slow=True) as writing:
        _refuse_unless_empty(writing)
        _copy_tables(source, reading, writing)


def check_empty(database: Database) -> None:
    with database.read() as connection:
        _refuse_unless_empty(connection)


def drop_deleted_datasets(copy: Database, source: Database) -> None:
    """Deletes from a snapshot the datasets that its source has deleted since."""
    for id in _dataset_ids(copy) - _dataset_ids(source):
        with copy.read() as connection:
            unfinished = connection.scalars(datasets.unfinished_runs(id)).all()
        for run in unfinished:
            runs.cancel(copy, run)
        datasets.remove(copy, id)


def count(database: Database) -> dict[str, int]:
    tables = {
        "dataset": schema.datasets,
        "run": schema.runs,
        "model version": schema.model_versions,
    }
    with database.read() as connection:
        return {name: _count(connection, table) for name, table in tables.items()}


def _refuse_unless_empty(connection: Connection) -> None:
    for table in (schema.parts, schema.runs, schema.model_names, schema.failures):
        if _count(connection, table):
            raise ConflictError(
                "store_not_empty",
                "The store is not empty, and a restore replaces nothing."
                " Name a new one in FITLINE_DATA_DIR or FITLINE_DATABASE_URL.",
            )


def _dataset_ids(database: Database) -> set[str]:
    with database.read() as connection:
        return set(connection.scalars(select(schema.datasets.c.id)))


def _copy_tables(source: Database, reading: Connection, writing: Connection) -> None:
    """Copies the tables by reflection, which fits any revision and leaves JSON unparsed."""

    def batches(name: str) -> Generator[list[dict[str, object]], None, None]:
        size = 1 if name == "model_versions" else BATCH_ROWS  # A single model may be huge.
        # Without this, the target's transaction would report a failure of the source as its own.
        with source.translating_errors():
            table = Table(name, MetaData(), autoload_with=reading)
            with reading.execute(select(table), execution_options={"yield_per": size}) as rows:
                yield from ([*map(_in_utc, batch)] for batch in rows.mappings().partitions())

    targets = MetaData()
    targets.reflect(writing, only=lambda name, _: name in schema.metadata.tables.keys() - LEFT_OUT)
    for target in targets.sorted_tables:
        with closing(batches(target.name)) as unread:
            for batch in unread:
                writing.execute(insert(target), batch)
        if "position" in target.c and writing.dialect.name == "postgresql":
            sequence = func.pg_get_serial_sequence(target.name, "position")
            writing.execute(select(func.setval(sequence, func.max(target.c.position))))
    models.revise(writing)


def _in_utc(row: RowMapping) -> dict[str, object]:
    return {
        name: schema.in_utc(value) if isinstance(value, datetime) else value
        for name, value in row.items()
    }


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()
