"""Connections and transactions, alike on SQLite and PostgreSQL."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, Engine, exc

from app.store.errors import UnavailableError

log = logging.getLogger("fitline")
# A command that sets up no logs tells its fault in one line of its own.
log.addHandler(logging.NullHandler())

LOCK_WAIT_SECONDS = 30
# This is well under each database's limit on the parameters of a statement.
KEYS_PER_QUERY = 1_000


class Database(ABC):
    """`app.store.connect` opens one. All that differs between the two kinds is in a subclass."""

    engine: Engine
    # SQLite's.
    file: Path | None = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection outside any transaction: each statement sees what is committed by then."""
        with self.naming_outages(), self._connect() as connection:
            yield connection

    @contextmanager
    def naming_outages(self) -> Iterator[None]:
        """Turns the driver's errors that are no fault of a statement into UnavailableError."""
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
        """A transaction, which is on disk when the block ends.

        `sync=False` is for notes on work under way. SQLite then skips the flush, as a power cut
        that loses the note also ends the work. PostgreSQL's clients may outlive it, so it flushes.
        `bulky=True` leaves the copying from SQLite's log into its main file to the next write.
        `slow=True` lets it take minutes, where PostgreSQL would take a pause for a stall.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Connection]:
        """A connection whose statements all see one moment. Writers go on meanwhile."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction that only one process has at a time, on a database that may be new."""

    @abstractmethod
    def check(self) -> None:
        """Raises UnavailableError unless the database answers, and would take a write."""

    @abstractmethod
    def now(self) -> datetime:
        """The time by the one clock that all hosts share."""

    @abstractmethod
    def shrink(self) -> None:
        """Hands the space of deleted rows back, unless the database sees to that itself."""

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> Connection:
        return self.engine.connect()

    @abstractmethod
    def _special_outage(self, cause: BaseException) -> UnavailableError | None:
        """What the driver's error means, if more is known than that the database is lost."""


def unavailable(detail: str = "The database is not available.") -> UnavailableError:
    return UnavailableError("database_unavailable", f"{detail} Try again in a moment.")


def _outage(error: exc.SQLAlchemyError) -> UnavailableError | None:
    is_lost = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
    return unavailable() if is_lost or getattr(error, "connection_invalidated", False) else None
