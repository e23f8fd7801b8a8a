"""Reads all that `"promote": "if_better"` needs to know about the live version."""

from contextlib import suppress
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


class _SuspectRowsOnly(msgspec.Struct):
    """Decodes only the ranges of rows that a model's run left out."""

    suspect_rows: list[dict[str, int]] = []


class _Dataset(NamedTuple):
    rows: int
    extends: str | None


def read(database: Database, claim: Claim) -> Champion:
    """Raises NotFoundError if the run's model has no live version."""
    live, predictor = models.get_with_predictor(database, claim.model_name)
    request = None
    with suppress(NotFoundError):  # The run may have been deleted.
        request = runs.get(database, live.run).request if live.run else None
    with database.read() as connection:
        fitted_to = _dataset(connection, live.dataset)
        seen = fitted_to.rows if fitted_to else live.training_rows + _left_out(live.report)
        dataset = _dataset(connection, claim.request.dataset)
        is_appended = bool(dataset and dataset.extends)
        starts: list[int] = []
        while dataset and dataset.rows > seen:
            dataset = _dataset(connection, dataset.extends)
            starts.insert(0, max(dataset.rows, seen) if dataset else seen)
    identity = Identity(live.ref, live.created_at)
    return Champion(identity, live.report, predictor, request, starts, is_appended)


def _left_out(report: bytes) -> int:
    ranges = msgspec.json.decode(report, type=_SuspectRowsOnly).suspect_rows
    return sum(one["stop"] - one["start"] for one in ranges)


def _dataset(connection: Connection, id: str | None) -> _Dataset | None:
    query = select(datasets.c.stored, datasets.c.extends).where(datasets.c.id == id)
    row = connection.execute(query).first()
    if row is None:
        return None
    return _Dataset(msgspec.json.decode(row.stored, type=_RowCountOnly).rows, row.extends)
