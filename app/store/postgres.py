"""Implements the database on a PostgreSQL server, which may be pooled, demoted, frozen or lost.

Behind PgBouncer, each transaction may run in a different session. So no transaction leaves a
prepared statement, a setting or a lock behind. Nothing depends on the server's defaults either:
times and floats are read in binary, which ignores `DateStyle` and `extra_float_digits`, and each
transaction names its isolation level.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

import psycopg
from psycopg import errors, pq
from psycopg.abc import PQGen
from sqlalchemy import URL, Connection, DateTime, Float, create_engine, event, func, select
from sqlalchemy.engine import ExceptionContext, ExecutionContext

from app.settings import StartupError
from app.store.database import LOCK_WAIT_SECONDS, Database, unavailable
from app.store.errors import DiskFullError, ForbiddenError, UnavailableError
from app.store.schema import Instant

log = logging.getLogger("fitline")

MIGRATION_LOCK = 0x6669746C696E65  # The bytes spell "fitline".
# A server counts as frozen if a ping or a new connection takes longer than this.
PING_SECONDS = 2
POLL_SECONDS = 0.1
# Timeouts and keepalives detect a host that has vanished. Options in the URL take precedence.
OPTIONS = {"connect_timeout": "3", "keepalives_idle": "5", "tcp_user_timeout": "10000"}
READ_ONLY = "The database is read-only, as a standby is after a failover."
FORBIDDEN = (
    "The database's user lacks a privilege. It needs a schema on its search_path where it may"
    " create tables, as after `GRANT ALL ON SCHEMA public TO name`, and must own fitline's tables."
)

Result = TypeVar("Result")


class Postgres(Database):
    """A pool of connections to PostgreSQL, which fails quickly while the server is silent."""

    def __init__(self, url: URL) -> None:
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**OPTIONS, **url.query}),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_use_lifo=True,
            pool_pre_ping=True,
            pool_size=10,
            max_overflow=0,
            creator=self._open_unless_silent,
        )
        _, self._options = self.engine.dialect.create_connect_args(self.engine.url)
        if "," in self._options.get("host", ""):
            self._options.setdefault("target_session_attrs", "read-write")
        self._options["client_encoding"] = "UTF8"
        self._breaker = _CircuitBreaker(self._ping)
        # The pool pings a connection just before it checks it out.
        event.listen(self.engine, "checkout", lambda raw, *_: raw.set_timeout(LOCK_WAIT_SECONDS))
        event.listen(self.engine, "checkin", lambda raw, _: raw and raw.set_timeout(PING_SECONDS))
        event.listen(self.engine, "handle_error", _leave_a_standby)
        event.listen(self.engine, "before_cursor_execute", _ask_for_binary, named=True)

    @contextmanager
    def write(
        self, *, sync: bool = True, bulky: bool = False, slow: bool = False
    ) -> Iterator[Connection]:
        with self._transaction("BEGIN ISOLATION LEVEL READ COMMITTED", slow=slow) as connection:
            yield connection
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._transaction(begin, slow=True) as connection:
            yield connection

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.write(slow=True) as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            # SQL_ASCII stores any bytes unchanged, so it holds UTF-8 too.
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StartupError(
                    f"The database's encoding is {encoding}, which cannot hold all text. Create"
                    " one with ENCODING 'UTF8', and move any data with `fitline backup` and"
                    " `fitline restore`."
                )
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
            yield connection

    def check(self) -> None:
        with self.read() as connection:
            if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
                connection.invalidate()
                raise unavailable(READ_ONLY)

    def now(self) -> datetime:
        with self.read() as connection:
            moment = connection.execute(select(func.now())).scalar_one()
        return moment.astimezone(UTC)

    def shrink(self) -> None:
        """Does nothing, as autovacuum reuses the space."""

    def close(self) -> None:
        self._breaker.stop()
        super().close()

    @contextmanager
    def _transaction(self, begin: str, *, slow: bool) -> Iterator[Connection]:
        with self.read() as connection:
            raw = connection.connection.driver_connection
            if slow and raw:
                raw.set_timeout(math.inf)
            # A process that stalls inside a transaction must not keep its locks from the others.
            limits = {"idle_in_transaction_session_timeout": "5min" if slow else "5s"}
            if slow:
                limits |= {"statement_timeout": "0", "lock_timeout": "0"}
            settings = [f"SET LOCAL {name} = '{value}'" for name, value in limits.items()]
            connection.exec_driver_sql("; ".join([begin, *settings]))
            yield connection

    def _connect(self) -> Connection:
        if self._breaker.is_tripped:
            raise unavailable("The database does not answer.")
        return super()._connect()

    def _open_unless_silent(self) -> "_TimedConnection":
        if self._breaker.is_tripped:
            raise psycopg.OperationalError("the server does not answer")
        started = time.monotonic()
        try:
            return self._open()
        except psycopg.OperationalError:
            if time.monotonic() - started >= PING_SECONDS:
                self._breaker.trip()
            raise

    def _open(self) -> "_TimedConnection":
        raw = _TimedConnection.connect(**self._options, prepare_threshold=None)
        raw.breaker = self._breaker
        return raw

    def _ping(self) -> None:
        # A pooler accepts connections whatever its server's state, so a query is needed.
        with closing(self._open()) as raw:
            raw.execute("SELECT 1")

    def _special_outage(self, cause: BaseException) -> UnavailableError | None:
        if isinstance(cause, errors.DiskFull):
            return DiskFullError.of_database()
        if isinstance(cause, errors.ReadOnlySqlTransaction):
            return unavailable(READ_ONLY)
        if isinstance(cause, errors.UndefinedTable):
            return unavailable("The database lacks its tables, as it does during a restore.")
        if isinstance(cause, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            return ForbiddenError("database_unavailable", FORBIDDEN)
        return None


class _CircuitBreaker:
    """Once the server has fallen silent, one thread waits for it, and all others fail at once."""

    def __init__(self, ping: Callable[[], None]) -> None:
        self._ping = ping
        self._waiting = threading.Lock()
        self._stopped = threading.Event()

    @property
    def is_tripped(self) -> bool:
        return self._waiting.locked()

    def trip(self) -> None:
        if self._waiting.acquire(blocking=False):
            threading.Thread(target=self._wait, name="breaker", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _wait(self) -> None:
        while not self._stopped.is_set():
            try:
                self._ping()
            except psycopg.Error:
                self._stopped.wait(POLL_SECONDS)
            else:
                log.info("The database answers again")
                break
        self._waiting.release()


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that gives up on a silent server.

    The kernel of a frozen server still acknowledges every packet, so TCP never times out. A slow
    statement looks the same to the client, so only an unanswered ping trips the breaker.
    """

    breaker: _CircuitBreaker | None = None
    _timeout: float = PING_SECONDS

    def set_timeout(self, seconds: float) -> None:
        self._timeout = seconds

    def wait(self, gen: PQGen[Result], *_: Any, **options: Any) -> Result:
        return super().wait(self._watched(gen), **options | {"interval": POLL_SECONDS})

    def _watched(self, steps: PQGen[Result]) -> PQGen[Result]:
        """Counts empty polls and not seconds, so that a pause of this process is not a timeout."""
        polls = 0
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                polls = 0 if ready else polls + 1
                if polls * POLL_SECONDS >= PING_SECONDS:
                    self._give_up_after(polls * POLL_SECONDS)
                wanted = steps.send(ready)
        except StopIteration as stop:
            result: Result = stop.value
            return result

    def _give_up_after(self, seconds: float) -> None:
        if self.breaker and self._timeout == PING_SECONDS:
            self.breaker.trip()
        if seconds >= self._timeout or (self.breaker and self.breaker.is_tripped):
            self.pgconn.finish()
            raise psycopg.OperationalError(f"the server was silent for {seconds:.0f} seconds")


def _ask_for_binary(cursor: psycopg.Cursor[Any], context: ExecutionContext, **_: object) -> None:
    """Only times and floats need binary, and SQLAlchemy's catalog queries work only in text."""
    columns = getattr(context.invoked_statement, "exported_columns", ())
    if any(isinstance(column.type, Instant | DateTime | Float) for column in columns):
        cursor.format = pq.Format.BINARY


def _leave_a_standby(context: ExceptionContext) -> None:
    """Drops every pooled connection, as the address may lead to the new primary by now."""
    if isinstance(context.original_exception, errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
