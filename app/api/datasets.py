"""Datasets: immutable typed tables."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import anyio
import msgspec
from fastapi import Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from app.api import examples, workloads
from app.api.admission import TheTurn
from app.api.file_body import file_request_body, open_file
from app.api.problems import problems
from app.api.routing import IdempotencyKey, TheBackend, ThePage, api_router, json_response
from app.core.default_inputs import Reason, default_inputs
from app.core.errors import InvalidError, Note
from app.core.formula.binding import find_column
from app.core.table import ColumnType, clean_text
from app.store import datasets, parts
from app.store.errors import UnavailableError
from app.store.schema import new_id
from app.tables import ReadOptions, format_timestamp, read_rows
from app.training.intake import Upload, add_dataset

router = api_router("datasets")

MAX_CELLS_SHOWN = 2_000_000

DatasetId = Annotated[
    str, Path(description="The dataset's id.", openapi_examples=examples.DATASET_ID)
]


class UploadOptions(ReadOptions):
    name: str | None = Field(
        default=None,
        max_length=255,
        description="Stands for the newest dataset that has it. An append keeps its base's.",
    )
    extends: str | None = Field(
        default=None,
        description="The id or name of a dataset whose rows come first, without being copied. The"
        " file is read with its types and options.",
    )


class ColumnProfile(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    type: ColumnType
    missing: int
    min: float | str | None
    """ISO 8601 text for a timestamp, 0 or 1 for a boolean, and null for text."""
    max: float | str | None
    mean: float | str | None
    distinct: int | None
    """For text, how many levels there are; an estimate when there are very many."""


class Dataset(BaseModel):
    id: str
    name: str | None
    extends: str | None
    rows: int
    created_at: datetime
    notes: list[Note]
    columns: list[ColumnProfile]


class DatasetList(BaseModel):
    items: list[Dataset]
    next: str | None


class DefaultInputs(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    inputs: list[str]
    skipped: dict[str, Reason]
    """The other columns, each with why it is left out."""
    warnings: list[Note]


class Rows(BaseModel):
    rows: list[dict[str, Any]]


@router.post(
    "/datasets",
    summary="Upload a table",
    status_code=201,
    responses=problems(404, 409, 413, 507),
    openapi_extra=file_request_body(examples.CSV),
)
async def create_dataset(
    request: Request,
    response: Response,
    backend: TheBackend,
    query: Annotated[UploadOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Dataset:
    """The body is the file itself, or a multipart field `file`: delimited text; xlsx, xls or ods;
    Parquet; Arrow IPC; JSON Lines; or JSON as `[{...}]`, `{"rows": [{...}]}` or
    `{"columns": {"a": [...]}}`. It may be compressed or zipped. The options settle what a file
    leaves ambiguous, and are seldom needed.
    """
    options = ReadOptions(**query.model_dump(exclude={"name", "extends"}, exclude_defaults=True))
    name = clean_text(query.name or "") or None
    async with open_file(request, backend.settings.max_upload_bytes) as file:
        upload = Upload(new_id(), name, file.with_charset(options), query.extends, idempotency_key)
        # With a limiter of its own, so that slow senders cannot use up other routes' threads.
        dataset = await anyio.to_thread.run_sync(
            add_dataset, backend, upload, file.chunks, limiter=anyio.CapacityLimiter(1)
        )
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return _described(dataset)


@router.get("/datasets", summary="List datasets, newest first")
def list_datasets(backend: TheBackend, paging: ThePage) -> DatasetList:
    page = datasets.page(backend.database, paging)
    return DatasetList(items=[_described(dataset) for dataset in page.items], next=page.next)


@router.get("/datasets/{id}", summary="Get a dataset's columns and notes", responses=problems(404))
def get_dataset(id: DatasetId, backend: TheBackend) -> Dataset:
    return _described(datasets.get(backend.database, id))


@router.get(
    "/datasets/{id}/rows",
    summary="Get some of a dataset's rows",
    response_model=Rows,
    responses=problems(404),
)
def get_rows(
    id: DatasetId,
    backend: TheBackend,
    turn: TheTurn,
    offset: Annotated[int, Query(ge=0, le=10**15, description="The first row, from 0.")] = 0,
    limit: Annotated[int, Query(ge=0, le=10_000, description="The most rows to answer.")] = 100,
) -> Response:
    stored = backend.stored(id)
    most = MAX_CELLS_SHOWN // max(1, len(stored.columns))
    count = max(0, min(limit, stored.rows - offset))
    if count > most:
        detail = f"A table this wide is read at most {most:,} rows at a time. Lower `limit`."
        raise InvalidError("too_many_cells", detail, "limit")
    turn.wait_in_thread(workloads.page_of_rows(count * len(stored.columns)))
    rows = read_rows(stored, backend.storage, offset, limit)
    return json_response(msgspec.json.encode({"rows": rows}))


@router.get(
    "/datasets/{id}/inputs",
    summary="Get the inputs that a run would take by default",
    responses=problems(404),
)
def get_default_inputs(
    id: DatasetId,
    backend: TheBackend,
    target: Annotated[str | None, Query(description="A column that is no input.")] = None,
    missing: Annotated[Literal["drop", "impute"], Query(description="As in the run.")] = "drop",
) -> DefaultInputs:
    table = backend.table(id)
    name = target and find_column(target, {column.name: column for column in table.columns}).name
    others = [column for column in table.columns if column.name != name]
    found = default_inputs(others, table, missing == "impute", backend.settings.max_features)
    names = [column.name for column in found.inputs]
    return DefaultInputs(inputs=names, skipped=found.skipped, warnings=found.warnings)


@router.delete(
    "/datasets/{id}",
    summary="Delete a dataset",
    status_code=204,
    responses=problems(404, 409, 507),
)
def delete_dataset(id: DatasetId, backend: TheBackend) -> None:
    """Refused while an unfinished run needs it. Its models and extensions keep working."""
    datasets.remove(backend.database, id)
    # The dataset is gone either way. The caretaker deletes any files that cannot be reached now.
    with suppress(OSError, UnavailableError):
        parts.delete_unused(backend.database, backend.storage.delete)


class _Shown(BaseModel):
    """The part of an outline that an answer shows. It is much quicker to load, for a wide table."""

    rows: int
    notes: list[Note]
    columns: list[ColumnProfile]


def _described(dataset: datasets.Dataset) -> Dataset:
    stored = _Shown.model_validate_json(dataset.outline)
    return Dataset(
        id=dataset.id,
        name=dataset.name,
        extends=dataset.extends,
        rows=stored.rows,
        created_at=dataset.created_at,
        notes=stored.notes,
        columns=[_with_times(column) for column in stored.columns],
    )


def _with_times(column: ColumnProfile) -> ColumnProfile:
    if column.type != "timestamp":
        return column
    days = column.model_dump(include={"min", "max", "mean"}, exclude_none=True)
    return column.model_copy(update={key: format_timestamp(day) for key, day in days.items()})
