"""What every process of the service works on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from app.core.table import Table
from app.settings import Settings, StartupError
from app.store import datasets
from app.store.bell import Bell
from app.store.database import Database
from app.store.errors import UnavailableError
from app.store.migrate import migrate
from app.tables import Storage, Stored, open_table


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    storage: Storage
    bell: Bell

    def stored(self, dataset: str, field: str | None = None) -> Stored:
        """`field` is the request's field that named the dataset."""
        return Stored.model_validate_json(datasets.get(self.database, dataset, field).stored)

    def table(self, dataset: str, field: str | None = None) -> Table:
        return open_table(self.stored(dataset, field), self.storage)


@contextmanager
def open_backend(settings: Settings) -> Iterator[Backend]:
    """Connects to the database and migrates it."""
    location = settings.storage_location
    if "://" in location and not location.startswith(("s3://", "file://")):
        raise StartupError("FITLINE_STORAGE_URL must be a folder or look like s3://bucket/prefix.")
    with closing(Database(settings.database_location)) as database:
        try:
            migrate(database)
        except UnavailableError as error:
            cause = " ".join(str(getattr(error.__cause__, "orig", error)).split())
            raise StartupError(f"The database cannot be opened: {cause}") from error
        except OSError as error:
            raise StartupError(f"FITLINE_DATA_DIR cannot be written: {error}") from error
        with closing(Bell(settings.database_location)) as bell:
            yield Backend(settings, database, Storage(location), bell)
