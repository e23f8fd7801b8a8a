"""Opens the datasets of a claimed run, with their columns as its request reads them."""

from functools import lru_cache

from app.core.request.date_uses import used_as_numbers
from app.core.request.spec import RunSpec
from app.core.table import Table
from app.store.records import Claim
from app.tables import Storage, Stored, open_table, retyped, with_stored_numbers


def open_tables(claim: Claim, storage: Storage) -> tuple[Table, Table | None]:
    """Returns the run's dataset, and its validation dataset if it has one."""
    table = training_table(claim, claim.request, storage)
    if len(claim.stored) == 1:
        return table, None
    readings = {c.name: c.reading for c in table.columns if c.reading}
    return table, retyped(_table(claim.stored[1], storage), readings)


def training_table(claim: Claim, request: RunSpec, storage: Storage) -> Table:
    """Returns the run's dataset as `request` reads it. That may be the live version's request."""
    table = _table(claim.stored[0], storage)
    columns = {column.name: column for column in table.columns}
    return with_stored_numbers(table, used_as_numbers(request, columns))


@lru_cache(maxsize=8)
def _table(stored: str, storage: Storage) -> Table:
    return open_table(Stored.model_validate_json(stored), storage)
