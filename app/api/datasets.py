"""The routes for datasets, which are typed tables that never change."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import anyio
import fastapi
import msgspec
from fastapi import Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from app.api import examples, workloads
from app.api.admission import TheTicket
from app.api.file_body import file_request_body, open_file
from app.api.problems import problems
from app.api.routing import Body, IdempotencyKey, TheBackend, ThePage, api_router, json_response
from app.api.storage_threads import in_storage_thread
from app.core.errors import InvalidError, Note, blaming
from app.core.formula.binding import find_column
from app.core.options import ColumnName
from app.core.reading import Reading
from app.core.reports import Task
from app.core.request.default_inputs import Reason
from app.core.request.plan import default_task, plan_inputs
from app.core.request.spec import MAX_ABSORBED, RunSpec
from app.core.table import ColumnType, clean_text
from app.serving.json_text import NULL
from app.store import datasets, parts
from app.store.errors import UnavailableError
from app.store.schema import new_id
from app.tables import (
    DatasetNote,
    Derivation,
    ReadOptions,
    count_values,
    format_timestamp,
    read_rows,
)
from app.training.intake import Upload, add_dataset, derive_dataset

router = api_router("datasets")

MAX_CELLS_SHOWN = 2_000_000

DatasetId = Annotated[
    str, Path(description="The dataset's id.", openapi_examples=examples.DATASET_ID)
]


class UploadOptions(ReadOptions):
    name: str | None = Field(
        default=None,
        max_length=255,
        description="A name stands for the newest dataset that has it. An append inherits it.",
    )
    extends: str | None = Field(
        default=None,
        description="Append the file to the dataset with this id or name. The file is read with"
        " that dataset's types and options.",
    )


class ColumnProfile(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    type: ColumnType
    missing: int
    min: float | str | None
    """`min` is ISO 8601 text for a timestamp, 0 or 1 for a boolean, and null for text."""
    max: float | str | None
    mean: float | str | None
    distinct: int | None
    """`distinct` counts the levels of a text column. It is an estimate if there are very many."""
    reading: Reading | None = None
    """`reading` says how the cells were read. It is null in a dataset that fitline 0.1 made."""


class Dataset(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    name: str | None
    extends: str | None
    """`extends` is the id of the dataset that this one adds rows to."""
    derived_from: str | None = None
    """`derived_from` is the id of the dataset that this one was derived from."""
    rows: int
    created_at: datetime
    notes: list[DatasetNote]
    columns: list[ColumnProfile]
    options: ReadOptions
    """`options` holds the reading options that the upload gave."""


class DeriveRequest(Derivation, Body):
    name: str | None = Field(default=None, max_length=255)
    """The new dataset's name. By default it takes the name of its source."""


class ValueCount(BaseModel):
    value: str | bool | int | float
    rows: int


class ValueCounts(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    values: list[ValueCount]
    """The commonest values come first. Gaps are not listed."""
    exact: bool
    """`exact` is false if the column has too many values to count fully. Counts may then be low."""


class Naming(Body):
    name: str | None = Field(max_length=255)
    """Null takes the name away."""


class DatasetList(BaseModel):
    items: list[Dataset]
    next: str | None


class DefaultInputs(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    inputs: list[str]
    skipped: dict[str, Reason]
    """`skipped` gives the reason for each column that is left out of the inputs."""
    warnings: list[Note]
    task: Task | None
    """A run that names no `task` or `family` gets this task, from its target's type."""


class InputsQuery(Body):
    """The options of a run that affect its default inputs."""

    target: ColumnName | None = None
    """The target is never an input, and its type gives the `task`."""
    missing: Literal["drop", "impute"] | None = None
    """A run that imputes can use columns with more gaps."""
    featurizer: Literal["linear", "polynomial", "learned", "auto"] = "linear"
    """Give the featurizer's `kind`."""
    weights: ColumnName | None = None
    offset: str | None = None
    cluster: list[ColumnName] = Field(default=[], max_length=2)
    absorb: list[ColumnName] = Field(default=[], max_length=MAX_ABSORBED)


class Rows(BaseModel):
    rows: list[dict[str, Any]]


@router.post(
    "/datasets",
    summary="Upload a table",
    status_code=201,
    response_model=Dataset,
    responses=problems(404, 409, 413, 507),
    openapi_extra=file_request_body(examples.CSV),
)
async def create_dataset(
    request: Request,
    backend: TheBackend,
    query: Annotated[UploadOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Send the file as the body, or as the multipart field `file`. It may be delimited text, a
    workbook (xlsx, xls or ods), Parquet, Arrow IPC, JSON Lines or JSON, and it may be compressed or
    zipped. JSON has the form `[{...}]`, `{"rows": [{...}]}` or `{"columns": {"a": [...]}}`. The
    options settle what a file leaves ambiguous, and are seldom needed.
    """
    options = ReadOptions(**query.model_dump(exclude={"name", "extends"}, exclude_defaults=True))
    name = _clean_name(query.name)
    async with open_file(request, backend.settings.max_upload_bytes, uses_storage=True) as file:
        upload = Upload(new_id(), name, file.with_charset(options), query.extends, idempotency_key)
        # Each upload has its own limiter, so that slow senders cannot use up other routes' threads.
        dataset = await anyio.to_thread.run_sync(
            add_dataset, backend, upload, file.chunks, limiter=anyio.CapacityLimiter(1)
        )
    return _created(dataset)


@router.post(
    "/datasets/{id}/derive",
    summary="Make a dataset with other types, more gaps or fewer rows",
    status_code=201,
    response_model=Dataset,
    responses=problems(404, 409, 507),
)
async def create_derived_dataset(
    id: Annotated[
        str, Path(description="The source's id or name.", openapi_examples=examples.DATASET_ID)
    ],
    body: Annotated[DeriveRequest, fastapi.Body(openapi_examples=examples.DERIVATION)],
    backend: TheBackend,
    ticket: TheTicket,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The source stays as it is. The new dataset has its own copy of the rows, so deleting the
    source frees the source's space. A model that is trained on the new dataset still takes values
    as the file wrote them.
    """
    source = await asyncio.to_thread(datasets.find, backend.database, id, "id")
    outline = msgspec.json.decode(source.outline, type=_Outline)
    await ticket.wait(workloads.scan(outline.rows * len(outline.columns)))
    name = _clean_name(body.name)
    return _created(
        await in_storage_thread(derive_dataset, backend, id, name, body, idempotency_key)
    )


@router.get("/datasets", summary="List datasets, newest first", response_model=DatasetList)
def list_datasets(backend: TheBackend, paging: ThePage) -> Response:
    page = datasets.page(backend.database, paging)
    return _answer({"items": [*map(_described, page.items)], "next": page.next})


@router.get(
    "/datasets/{id}",
    summary="Get a dataset's columns and notes",
    response_model=Dataset,
    responses=problems(404),
)
def get_dataset(id: DatasetId, backend: TheBackend) -> Response:
    return _answer(_described(datasets.get(backend.database, id)))


@router.patch(
    "/datasets/{id}", summary="Name a dataset", response_model=Dataset, responses=problems(404, 507)
)
def rename_dataset(
    id: DatasetId,
    naming: Annotated[Naming, fastapi.Body(openapi_examples=examples.NAMING)],
    backend: TheBackend,
) -> Response:
    """The dataset's id and rows stay as they are."""
    name = _clean_name(naming.name)
    return _answer(_described(datasets.rename(backend.database, id, name)))


@router.get(
    "/datasets/{id}/rows",
    summary="Get some of a dataset's rows",
    response_model=Rows,
    responses=problems(404),
)
async def get_rows(
    id: DatasetId,
    backend: TheBackend,
    ticket: TheTicket,
    offset: Annotated[int, Query(ge=0, le=10**15, description="The first row, from 0.")] = 0,
    limit: Annotated[int, Query(ge=0, le=10_000, description="The number of rows.")] = 100,
) -> Response:
    stored = await asyncio.to_thread(backend.stored, id)
    most = MAX_CELLS_SHOWN // max(1, len(stored.columns))
    count = max(0, min(limit, stored.rows - offset))
    if count > most:
        detail = f"A table this wide is read at most {most:,} rows at a time. Lower `limit`."
        raise InvalidError("too_many_cells", detail, "limit")
    await ticket.wait(workloads.page_of_rows(count * len(stored.columns)))
    return await in_storage_thread(
        lambda: _answer({"rows": read_rows(stored, backend.storage, offset, limit)})
    )


@router.get(
    "/datasets/{id}/values", summary="Count the values of a column", responses=problems(404)
)
async def get_value_counts(
    id: DatasetId,
    column: Annotated[
        ColumnName, Query(description="The column's name.", openapi_examples=examples.COLUMN)
    ],
    backend: TheBackend,
    ticket: TheTicket,
    limit: Annotated[int, Query(ge=1, le=10_000, description="The number of values.")] = 100,
) -> ValueCounts:
    stored = await asyncio.to_thread(backend.stored, id)
    with blaming("column"):
        found = find_column(column, {one.name: one for one in stored.columns})
    await ticket.wait(workloads.scan(stored.rows))
    counts, exact = await in_storage_thread(count_values, stored, found, backend.storage, limit)
    return ValueCounts.model_validate(
        {"values": [{"value": value, "rows": rows} for value, rows in counts], "exact": exact}
    )


@router.get(
    "/datasets/{id}/inputs",
    summary="Get the inputs that a run would take by default",
    responses=problems(404),
)
def get_default_inputs(
    id: DatasetId, backend: TheBackend, query: Annotated[InputsQuery, Query()]
) -> DefaultInputs:
    table = backend.table(id)
    columns = {column.name: column for column in table.columns}
    target = find_column(query.target, columns) if query.target else None
    given = query.model_dump(exclude_none=True, exclude_defaults=True)
    given["featurizer"] = {"kind": query.featurizer}
    request = RunSpec.model_validate({"dataset": id, "target": ""} | given)
    found = plan_inputs(request, table, backend.settings.max_features)
    return DefaultInputs(
        inputs=[column.name for column in found.inputs],
        skipped=found.skipped,
        warnings=found.warnings,
        task=default_task(target) if target else None,
    )


@router.delete(
    "/datasets/{id}",
    summary="Delete a dataset",
    status_code=204,
    responses=problems(404, 409, 507),
)
async def delete_dataset(id: DatasetId, backend: TheBackend) -> None:
    """A dataset cannot be deleted while an unfinished run needs it. Its models, and the datasets
    that extend it, keep working.
    """
    await asyncio.to_thread(datasets.remove, backend.database, id)
    # The dataset is gone either way. The reaper deletes any files that cannot be reached now.
    with suppress(OSError, UnavailableError):
        await in_storage_thread(parts.delete_unused, backend.database, backend.guard.delete)


class _Column(msgspec.Struct, gc=False):
    """Mirrors `ColumnProfile`, as pydantic would slow the upload of a wide table by a tenth."""

    name: str
    type: str
    missing: int
    min: float | str | None
    max: float | str | None
    mean: float | str | None
    distinct: int | None
    reading: msgspec.Raw = NULL


class _Outline(msgspec.Struct):
    rows: int
    notes: msgspec.Raw
    columns: list[_Column]
    options: dict[str, Any] = {}
    derived_from: str | None = None


def _clean_name(name: str | None) -> str | None:
    """Returns a dataset's name as it is stored, or None for a blank one."""
    # PostgreSQL refuses text that holds a NUL, and no request can look such a name up.
    if name and "\0" in name:
        raise InvalidError("invalid_request", "`name` holds a NUL character.", "name")
    return clean_text(name or "") or None


def _answer(content: object, status: int = 200) -> Response:
    return json_response(msgspec.json.encode(content), status)


def _created(dataset: datasets.Dataset) -> Response:
    response = _answer(_described(dataset), 201)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return response


def _described(dataset: datasets.Dataset) -> dict[str, Any]:
    """Returns the fields of a `Dataset`."""
    outline = msgspec.json.decode(dataset.outline, type=_Outline)
    for one in outline.columns:
        if one.type == "timestamp" and one.min is not None:
            days: Any = (one.min, one.max, one.mean)
            one.min, one.max, one.mean = map(format_timestamp, days)
    outline.options = ReadOptions(**outline.options).model_dump(mode="json")
    head = {name: value for name, value in vars(dataset).items() if name != "outline"}
    return head | msgspec.structs.asdict(outline)
