"""Reads all that `"promote": "if_better"` needs to know about the live version."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select

from app.core.errors import NotFoundError
from app.store import models, runs
from app.store.database import Database
from app.store.records import Champion, Claim, Identity
from app.store.schema import datasets


class _RowCountOnly(msgspec.Struct):
    """Decodes only a dataset's number of rows."""

    rows: int


class _Dataset(NamedTuple):
    rows: int
    extends: str | None
    created_at: datetime


def read(database: Database, claim: Claim) -> Champion:
    """Raises NotFoundError if the run's model has no live version."""
    live, predictor = models.get_with_predictor(database, claim.model_name)
    request = None
    with suppress(NotFoundError):  # The run may have been deleted.
        request = runs.get(database, live.run).request if live.run else None
    with database.read() as connection:
        fitted_to = _dataset(connection, live.dataset)
        seen = fitted_to.rows if fitted_to else live.dataset_rows
        dataset = _dataset(connection, claim.request.dataset)
        is_appended = bool(dataset and dataset.extends)
        starts: list[int] = []
        # An append that is newer than the live version is unseen even if its dataset has fewer rows
        # than that version saw, as it may extend a shorter history that was uploaded again.
        while dataset and (
            dataset.rows > seen or (dataset.extends and dataset.created_at > live.created_at)
        ):
            earlier = _dataset(connection, dataset.extends)
            starts.insert(0, earlier.rows if earlier else min(seen, dataset.rows))
            dataset = earlier
    identity = Identity(live.ref, live.created_at)
    return Champion(identity, live.report, predictor, request, starts, is_appended)


def _dataset(connection: Connection, id: str | None) -> _Dataset | None:
    query = select(*datasets.c["stored", "extends", "created_at"]).where(datasets.c.id == id)
    row = connection.execute(query).first()
    if row is None:
        return None
    rows = msgspec.json.decode(row.stored, type=_RowCountOnly).rows
    return _Dataset(rows, row.extends, row.created_at)
