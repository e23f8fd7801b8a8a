"""Brings the database up to this version's tables. Any number of processes may try at once."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from app.settings import StartupError
from app.store.database import Database


def migrate(database: Database, revision: str = "head") -> None:
    with database.migrating() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("app.migrations")).replace("%", "%%"))
        try:
            command.upgrade(config, revision)
        except CommandError as error:
            raise StartupError(
                f"The database was written by a newer fitline, so upgrade this one. ({error})"
            ) from error
