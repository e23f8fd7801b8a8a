"""Defines the connections and transactions that SQLite and PostgreSQL both provide."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, Engine, exc

from app.store.errors import UnavailableError

log = logging.getLogger("fitline")
# A command that sets up no logging prints its own error, and the log must not repeat it.
log.addHandler(logging.NullHandler())

LOCK_WAIT_SECONDS = 30
# Long lists of keys are split, as each database limits the parameters of a statement.
KEYS_PER_QUERY = 1_000


class Database(ABC):
    """A database, as `app.store.connect` opens it. Subclasses hold all that differs by kind."""

    engine: Engine
    # Only a SQLite database has a file.
    file: Path | None = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yields a connection in autocommit mode, where each statement sees the latest commits."""
        with self.translating_errors(), self._connect() as connection:
            yield connection

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns the driver's errors into UnavailableError, unless the statement is at fault."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = getattr(error, "orig", error)
            outage = self._special_outage(cause) or _outage(error)
            if outage is None:
                raise
            log.warning("The database failed: %s", cause, extra={"fields": {"code": outage.code}})
            outage.file = self.file
            raise outage from error

    @abstractmethod
    def write(
        self, *, sync: bool = True, bulky: bool = False, slow: bool = False
    ) -> AbstractContextManager[Connection]:
        """Yields a transaction, which is on disk when the block ends.

        - `sync=False` is for notes about work under way. SQLite then skips the flush, as a power
          cut that loses the note also ends the work. PostgreSQL still flushes, as its clients may
          outlive it.
        - `bulky=True` leaves SQLite's checkpoint to the next write.
        - `slow=True` lifts PostgreSQL's timeouts, for a transaction that may take minutes.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Connection]:
        """Yields a connection whose statements all see one snapshot, without blocking writers."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Connection]:
        """Yields a transaction that excludes other migrations. The database may be new."""

    @abstractmethod
    def check(self) -> None:
        """Raises UnavailableError unless the database answers, and would take a write."""

    @abstractmethod
    def now(self) -> datetime:
        """Returns the time by the database's clock, which all hosts share."""

    @abstractmethod
    def shrink(self) -> None:
        """Returns the space of deleted rows to the disk, unless the database does so itself."""

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> Connection:
        return self.engine.connect()

    @abstractmethod
    def _special_outage(self, cause: BaseException) -> UnavailableError | None:
        """Returns a specific error for a driver's error that means more than a lost database."""


def unavailable(detail: str = "The database is not available.") -> UnavailableError:
    return UnavailableError("database_unavailable", f"{detail} Try again in a moment.")


def _outage(error: exc.SQLAlchemyError) -> UnavailableError | None:
    is_lost = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
    return unavailable() if is_lost or getattr(error, "connection_invalidated", False) else None
