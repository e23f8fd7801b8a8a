"""The database's record of the marker file, which identifies the storage that belongs to it."""

from typing import NamedTuple

from sqlalchemy import Connection, exists, select, update

from app.store.database import Database, unavailable
from app.store.schema import datasets, storage_marker, uploads

PREFIX = "fitline-store-"


class Marker(NamedTuple):
    store_id: str
    """The id never changes."""
    token: str | None
    """The token is None until a storage is marked, and changes when another one replaces it."""

    @property
    def file_name(self) -> str:
        return f"{PREFIX}{self.store_id}-{self.token}"


_READ = select(storage_marker)
_IS_IN_USE = select(
    exists(datasets.select()) | exists(uploads.select().where(~uploads.c.abandoned))
)


def read(database: Database) -> Marker:
    with database.read() as connection:
        row = connection.execute(_READ).first()
    if row is None:
        raise unavailable("The database lacks its rows, as it does during a restore.")
    return Marker(*row)


def lock(connection: Connection) -> Marker:
    """Reads the marker, and keeps it from being replaced until the transaction ends."""
    return Marker(*connection.execute(_READ.with_for_update(read=True)).one())


def replace(database: Database, old: Marker, new: Marker, *, only_if_unused: bool) -> bool:
    """Replaces the marker unless another process already has, and says whether it did.

    With `only_if_unused`, the marker also stays if there is a dataset or an upload under way.
    """
    unchanged = storage_marker.c.token.is_not_distinct_from(old.token)
    with database.write() as connection:
        # Locking first waits for uploads that are beginning, so the next query sees them.
        connection.execute(_READ.with_for_update())
        if only_if_unused and connection.scalar(_IS_IN_USE):
            return False
        replacing = update(storage_marker).where(unchanged).values(token=new.token)
        return bool(connection.execute(replacing).rowcount)
