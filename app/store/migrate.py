"""Brings the database up to this version's tables. Any number of processes may try at once."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import Connection

from app.settings import StartupError
from app.store.database import Database

POSTGRES_LOCK = 0x6669746C696E65  # "fitline"


def migrate(database: Database) -> None:
    if database.file:
        database.file.parent.mkdir(parents=True, exist_ok=True)
        # Changing the journal mode fails, rather than waits, when another process is doing so.
        with FileLock(f"{database.file}.lock"):
            with database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with database.write() as connection:
                _upgrade(connection)
    else:
        with database.write() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({POSTGRES_LOCK})")
            _upgrade(connection)


def _upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("app.migrations")).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise StartupError(
            f"The database was written by a newer fitline, so upgrade this one. ({error})"
        ) from error
