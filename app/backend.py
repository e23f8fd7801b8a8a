"""Opens the database and the storage that every process of the service works on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from app import disk
from app.core.table import Table
from app.settings import Settings, StartupError
from app.storage_guard import StorageGuard
from app.store import datasets
from app.store.connect import connect
from app.store.database import Database
from app.store.errors import DamagedError, DiskFullError, ForbiddenError, UnavailableError
from app.store.migrate import migrate
from app.store.notifier import Notifier
from app.tables import Storage, Stored, open_table


@dataclass(frozen=True)
class Backend:
    """The resources that the API and the workers of one process share."""

    settings: Settings
    database: Database
    storage: Storage
    notifier: Notifier
    guard: StorageGuard

    def stored(self, dataset: str, field: str | None = None) -> Stored:
        """`field` is the request's field that named the dataset."""
        return Stored.model_validate_json(datasets.get_stored(self.database, dataset, field))

    def table(self, dataset: str, field: str | None = None, *, join_small: bool = True) -> Table:
        return open_table(self.stored(dataset, field), self.storage, join_small=join_small)


@contextmanager
def open_backend(settings: Settings) -> Iterator[Backend]:
    """Connects to the database and migrates it."""
    storage = open_storage(settings)
    with closing(connect(settings.database_location)) as database:
        try:
            migrate(database)
        except UnavailableError as error:
            raise StartupError(explain(error)) from error
        except OSError as error:
            fault = "is on a disk that is full" if disk.is_full(error) else "cannot be written"
            raise StartupError(f"FITLINE_DATA_DIR {fault}: {error}") from error
        with closing(Notifier(settings.database_location)) as notifier:
            yield Backend(settings, database, storage, notifier, StorageGuard(database, storage))


def open_storage(settings: Settings) -> Storage:
    try:
        return Storage(settings.storage_location)
    except ValueError as error:
        raise StartupError(f"FITLINE_STORAGE_URL {error}.") from None


def explain(error: UnavailableError) -> str:
    """Describes an outage for an operator, with the file's path and the driver's own message."""
    name = f"database {error.file}" if error.file else "database"
    cause = " ".join(str(getattr(error.__cause__, "orig", error)).split())
    if isinstance(error, DiskFullError):
        return f"The disk of the {name} is full. Free some space, then try again."
    if isinstance(error, DamagedError):
        return (
            f"The {name} is damaged, or is no SQLite file. Move its folder aside, and load a sound"
            " backup with `fitline restore`."
        )
    if isinstance(error, ForbiddenError):
        return f"{error.detail} PostgreSQL says: {cause.partition(' LINE ')[0]}"
    return f"The {name} cannot be used: {cause}"
