"""Implements the database as one SQLite file on this host."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event

from app import disk
from app.store.database import LOCK_WAIT_SECONDS, Database
from app.store.errors import DamagedError, DiskFullError, UnavailableError
from app.store.schema import now

# Pages are twice the usual size, which halves the time to write a large model.
PAGE_BYTES = 8_192
CHECKPOINT_PAGES = 1_000
# The write-ahead log usually stays under CHECKPOINT_PAGES, and is cut back after a large write.
LOG_BYTES = 16 * 2**20
# Up to SPARE_PAGES free pages are kept for new rows. More are released, SHRINK_PAGES at a time.
SPARE_PAGES = 64
SHRINK_PAGES = 2_000
# SQLite reports the incremental mode of `auto_vacuum` as a number.
INCREMENTAL = 2
# Only a small file is checked at start, to keep that quick. Damage in a larger one is found when it
# is read.
CHECKED_BYTES = 64 * 2**20


class Sqlite(Database):
    """A SQLite file in WAL mode, with one writer at a time."""

    file: Path

    def __init__(self, file: Path) -> None:
        self.file = file
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_use_lifo=True,
            max_overflow=-1,
            connect_args={"timeout": LOCK_WAIT_SECONDS},
        )
        event.listen(self.engine, "connect", _configure)
        # Queueing on a lock is quicker and fairer than SQLite's own sleep and retry.
        self._writer = threading.Lock()

    @contextmanager
    def write(
        self, *, sync: bool = True, bulky: bool = False, slow: bool = False
    ) -> Iterator[Connection]:
        with self._writer, self.read() as connection:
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

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        # Changing the journal mode fails, rather than waits, when another process is doing so.
        with FileLock(f"{self.file}.lock"):
            with self.read() as connection:
                if not _pragma(connection, "page_count"):
                    connection.exec_driver_sql(f"PRAGMA page_size = {PAGE_BYTES}")
                    connection.exec_driver_sql(f"PRAGMA auto_vacuum = {INCREMENTAL}")
                elif self.file.stat().st_size <= CHECKED_BYTES:
                    self._check_pages(connection, "quick_check")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write() as connection:
                yield connection
            # An older file must be rewritten before it can shrink. Each start tries that.
            with suppress(UnavailableError), self.read() as connection:
                if _pragma(connection, "auto_vacuum") != INCREMENTAL:
                    connection.exec_driver_sql(f"PRAGMA auto_vacuum = {INCREMENTAL}")
                    connection.exec_driver_sql("VACUUM")
                    _empty_log(connection)

    def check(self) -> None:
        with self.read() as connection:
            _pragma(connection, "schema_version")
        if outage := self._write_failure():
            raise outage

    def now(self) -> datetime:
        return now()

    def shrink(self) -> None:
        with self.read() as connection:
            free = _pragma(connection, "freelist_count")
            if free <= SPARE_PAGES or _pragma(connection, "auto_vacuum") != INCREMENTAL:
                return
        for start in range(0, free, SHRINK_PAGES):
            with self.write(sync=False) as connection:
                # Python's driver takes only the first step of this statement, which frees one page.
                for _ in range(min(SHRINK_PAGES, free - start)):
                    connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
        with self._writer, self.read() as connection:
            _empty_log(connection)

    def seal(self) -> None:
        """Checks a copy that no one else uses, and leaves it as one file that needs no log."""
        self.shrink()
        self.close()
        with self.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = DELETE")
            self._check_pages(connection, "integrity_check")
        self.close()
        Path(f"{self.file}.lock").unlink(missing_ok=True)

    def _check_pages(self, connection: Connection, check: str) -> None:
        if connection.exec_driver_sql(f"PRAGMA {check}(1)").scalar() != "ok":
            error = _damaged()
            error.file = self.file
            raise error

    def _special_outage(self, cause: BaseException) -> UnavailableError | None:
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return _damaged()
        if code == sqlite3.SQLITE_FULL:
            return DiskFullError.of_database()
        # SQLite gives no cause for these errors, but it is often a full disk.
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            return self._write_failure()
        return None

    def _write_failure(self) -> UnavailableError | None:
        try:
            disk.check_writable(self.file.parent)
        except OSError as error:
            if disk.is_full(error):
                return DiskFullError.of_database()
            detail = f"The database's folder cannot be written: {error.strerror}."
            return UnavailableError("database_unavailable", detail)
        return None


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # On macOS, SQLite's usual flush stops at the drive's cache.
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")


def _damaged() -> DamagedError:
    detail = "The database's file is damaged. Restore it from a backup."
    return DamagedError("database_unavailable", detail)


def _pragma(connection: Connection, name: str) -> int:
    value: int = connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
    return value


def _empty_log(connection: Connection) -> None:
    """Checkpoints the log, which shrinks the file. It gives up soon, as it blocks writers."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 100")
    try:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000}")
