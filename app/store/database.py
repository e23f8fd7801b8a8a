"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from app.settings import StartupError
from app.store.errors import DiskFullError, UnavailableError

log = logging.getLogger("fitline")

LOCK_WAIT_SECONDS = 30
CHECKPOINT_PAGES = 1_000
POSTGRES_DISK_FULL = "53100"


class Database:
    def __init__(self, location: str) -> None:
        url = _parse(location)
        self.file = Path(url.database or "") if url.drivername == "sqlite" else None
        self.engine = _sqlite_engine(url) if self.file else _postgres_engine(url)
        self._sqlite_writer = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection outside any transaction: each statement sees what is committed by then."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            raise _outage(error) from error
        except exc.DBAPIError as error:
            if error.connection_invalidated:
                raise _outage(error) from error
            raise

    @contextmanager
    def write(self, *, sync: bool = True, bulky: bool = False) -> Iterator[Connection]:
        """A transaction, which is on disk when the block ends.

        `sync=False` is for notes on work under way. SQLite then skips the flush, as a power cut
        that loses the note also ends the work. PostgreSQL's clients may outlive it, so it flushes.
        `bulky=True` leaves the copying from SQLite's log into its main file to the next write.
        """
        if not self.file:
            with self.read() as connection:
                connection.exec_driver_sql("BEGIN")
                yield connection
                connection.commit()
            return
        # Queueing on a lock is quicker and fairer than SQLite's own sleep and retry.
        with self._sqlite_writer, self.read() as connection:
            pragmas = {
                "synchronous": "FULL" if sync else "NORMAL",
                "wal_autocheckpoint": 0 if bulky else CHECKPOINT_PAGES,
            }
            for name, value in pragmas.items():
                if connection.info.get(name) != value:
                    connection.exec_driver_sql(f"PRAGMA {name} = {value}")
                    connection.info[name] = value
            # A transaction that reads first and asks for the write lock later cannot wait for it.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def check(self) -> None:
        """Raises UnavailableError unless the database answers."""
        with self.read() as connection:
            connection.exec_driver_sql("SELECT 1")

    def close(self) -> None:
        self.engine.dispose()


def _parse(location: str) -> URL:
    try:
        url = make_url(location)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise StartupError(
        "FITLINE_DATABASE_URL must look like postgresql://user:password@host/database"
        " or sqlite:////path/to/fitline.db."
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_use_lifo=True,
        max_overflow=-1,
        connect_args={"timeout": LOCK_WAIT_SECONDS},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: URL) -> Engine:
    # Notice a vanished server in seconds. Options in the URL take precedence.
    patience = {"connect_timeout": "3", "keepalives_idle": "5", "tcp_user_timeout": "10000"}
    try:
        engine = create_engine(
            url.set(query={**patience, **url.query}),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_use_lifo=True,
            pool_pre_ping=True,
            pool_size=10,
            max_overflow=0,
        )
    except ImportError:
        raise StartupError(
            "PostgreSQL needs its driver: install fitline with the `postgres` extra."
        ) from None

    @event.listens_for(engine, "engine_connect")
    def configure(connection: Connection) -> None:
        if not connection.info.get("configured"):
            # A process that stalls inside a transaction must not keep its locks from the others.
            connection.exec_driver_sql("SET idle_in_transaction_session_timeout = '5s'")
            connection.info["configured"] = True

    return engine


def _outage(error: exc.SQLAlchemyError) -> UnavailableError:
    cause = getattr(error, "orig", error)
    log.warning("The database failed: %s", cause)
    if (
        getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(cause, "sqlstate", None) == POSTGRES_DISK_FULL
    ):
        return DiskFullError(
            "disk_full", "The database's disk is full. Free some space, then try again."
        )
    return UnavailableError(
        "database_unavailable", "The database is not available. Try again in a moment."
    )
