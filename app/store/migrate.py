"""Brings the database up to this version's tables. Any number of processes may try at once."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import Connection, inspect

from app.core.errors import listed
from app.settings import StartupError
from app.store.database import Database
from app.store.schema import metadata

# Every release has had these tables. Together they tell its database from another application's.
_OWN_TABLES = {"alembic_version", "cost_chunks", "model_names", "registry"}


def migrate(database: Database, revision: str = "head") -> None:
    with database.migrating() as connection:
        current_revision(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("app.migrations")).replace("%", "%%"))
        try:
            command.upgrade(config, revision)
        except CommandError as error:
            raise StartupError(
                f"The database was written by a newer fitline, so upgrade this one. ({error})"
            ) from error


def current_revision(connection: Connection) -> str | None:
    """Returns None for a new database, and refuses one where another application is in the way."""
    tables = set(inspect(connection).get_table_names())
    if tables >= _OWN_TABLES:
        return MigrationContext.configure(connection).get_current_revision()
    if taken := sorted(tables & {"alembic_version", *metadata.tables}):
        raise StartupError(
            f"The database holds another application's tables under names that fitline needs:"
            f" {listed(taken)}. Give fitline a database or a schema of its own."
        )
    return None
