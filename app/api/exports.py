"""Exports a model as JSON, as SQL or as a table, and imports one from JSON."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.models import Example
from pydantic import BaseModel, ConfigDict, Field

from app.api import workloads
from app.api.admission import TheTicket
from app.api.effects import with_effects
from app.api.models import Model, ModelRef, model_json
from app.api.problems import problems
from app.api.request_body import read_body
from app.api.routing import (
    IdempotencyKey,
    TheBackend,
    TheServing,
    api_router,
    json_response,
)
from app.backend import Backend
from app.cancellation import raise_if_cancelled
from app.core.errors import InvalidError
from app.core.model.explain import Explaining
from app.core.model.formats import FORMAT
from app.core.model.predictor import Predictor
from app.core.reports import Diagnostics, ModelReport
from app.core.request.spec import MODEL_NAME
from app.serving.export import MAX_EXPORT_BYTES, export_json, read_export
from app.serving.sql.dialects import DIALECTS
from app.serving.sql.query import export_sql
from app.serving.table_export import Scorecard, export_table
from app.store import models
from app.store.idempotency import idempotency
from app.store.notifier import Topic

router = api_router("models")


class ModelExport(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    format: int = Field(ge=1, le=FORMAT)
    name: str | None = None
    """The model had this name. An import gets a name and a version of its own."""
    version: int | None = None
    report: ModelReport
    predictor: dict[str, Any]
    """`predictor` holds the terms and their coefficients. It is data, and never code."""
    diagnostics: Diagnostics | None = None
    """`diagnostics` is null unless it was asked for, as it holds a sample of the training rows."""


_EXPORT_BODY = {"schema": {"$ref": "#/components/schemas/ModelExport"}}
_TEXT = {"schema": {"type": "string"}}


class ExportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    format: Literal["json", "sql", "table"] = "json"
    """`json` is for `POST /models`, `sql` is a query that predicts, and `table` is a CSV file."""
    dialect: Literal["sqlite", "postgresql"] | None = None
    """For SQL: the database. Default: `sqlite`."""
    table: Annotated[str | None, Field(min_length=1, max_length=255)] = None
    """For SQL: the table that the query reads. Default: `input`."""
    probabilities: bool = False
    """For a classifier's SQL: add `probability_CLASS` for each class."""
    explain: Literal["inputs"] | None = None
    """For SQL: add `contribution_NAME` for the baseline and for each effect."""
    diagnostics: bool = False
    """For JSON: add the diagnostics, which hold some training rows."""
    points: Annotated[float | None, Field(gt=0, le=1e9)] = None
    """For the table of two classes: make a scorecard, on which this many points halve the odds."""
    base_points: Annotated[float | None, Field(ge=-1e9, le=1e9)] = None
    """For a scorecard: the score at `base_odds`. Default: 600."""
    base_odds: Annotated[float | None, Field(gt=0)] = None
    """For a scorecard: the odds against the positive class at `base_points`. Default: 50."""


# The options for SQL and for a table are refused with any other format.
_FORMATS = {
    **dict.fromkeys(["dialect", "table", "probabilities", "explain"], "sql"),
    **dict.fromkeys(["points", "base_points", "base_odds"], "table"),
}


@router.get(
    "/models/{ref}/export",
    summary="Export a model as JSON, as SQL or as a table",
    response_model=ModelExport,
    responses={200: {"content": {"text/plain": _TEXT, "text/csv": _TEXT}}, **problems(404)},
)
async def export_model(
    ref: ModelRef,
    backend: TheBackend,
    serving: TheServing,
    ticket: TheTicket,
    query: Annotated[ExportOptions, Query()],
) -> Response:
    """The SQL gives NULL for a row that `/predict` would refuse. The table has a row for each
    level, band or knot of each effect.
    """
    given = query.model_dump(exclude_defaults=True)
    for option in given:
        if (needed := _FORMATS.get(option, query.format)) != query.format:
            raise InvalidError("invalid_request", f"`{option}` needs `format={needed}`.", option)
    size = await run_in_threadpool(models.predictor_bytes, backend.database, ref)
    await ticket.wait(workloads.model_document(size))
    if query.format == "table":
        scorecard = _scorecard(given)
        model = await serving.models.get(ref)
        # A model of fitline 0.1 whose training rows are gone gets effects that are not centred.
        with suppress(InvalidError):
            await with_effects(model, serving, ticket)
        table = await run_in_threadpool(
            lambda: export_table(model.explaining or Explaining(model.predictor), scorecard)
        )
        return Response(table, media_type="text/csv")
    explaining = None
    if query.explain:
        explaining = (await with_effects(await serving.models.get(ref), serving, ticket)).explaining
    return await run_in_threadpool(_document, ref, backend, query, explaining)


def _scorecard(given: dict[str, Any]) -> Scorecard | None:
    scale = {name: value for name, value in given.items() if _FORMATS.get(name) == "table"}
    if scale and "points" not in scale:
        option = next(iter(scale))
        raise InvalidError("invalid_request", f"`{option}` needs `points`, such as 20.", option)
    return Scorecard(**scale) if scale else None


def _document(
    ref: str, backend: Backend, query: ExportOptions, explaining: Explaining | None
) -> Response:
    version, stored = models.get_with_predictor(backend.database, ref)
    if query.format == "json":
        sample = (
            models.get_diagnostics(backend.database, version.ref) if query.diagnostics else None
        )
        return json_response(export_json(version, stored, sample))
    predictor = explaining.predictor if explaining else Predictor.from_json(stored)
    dialect, table = DIALECTS[query.dialect or "sqlite"], query.table or "input"
    sql = export_sql(predictor, dialect, table, query.probabilities, explaining)
    return Response(sql, media_type="text/plain")


@router.post(
    "/models",
    summary="Import a model that was exported as JSON",
    status_code=201,
    response_model=Model,
    responses=problems(413, 507),
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": _EXPORT_BODY}}
    },
)
async def import_model(
    request: Request,
    backend: TheBackend,
    serving: TheServing,
    name: Annotated[
        str,
        Query(
            pattern=MODEL_NAME,
            description="The name that gets a new version.",
            openapi_examples={"copy": Example(value="house-price-copy")},
        ),
    ],
    promote: Annotated[bool, Query(description="Make the new version the live one.")] = False,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The document is validated and tried on a prediction, and nothing in it is executed. It may
    hold up to 512 MiB.
    """
    settings = backend.settings
    limit = min(MAX_EXPORT_BYTES, settings.max_upload_bytes)
    body = await read_body(request.scope, limit, estimate=workloads.model_document)
    documents, report = await serving.in_thread(read_export, body, settings.max_features)
    has_converged = all(warning.code != "not_converged" for warning in report.warnings)

    def add() -> models.Version:
        raise_if_cancelled()
        once = idempotency(idempotency_key, name, str(promote), body)
        goes_live = promote and has_converged
        return models.add(backend.database, name, documents, promote=goes_live, once=once)

    version = await asyncio.to_thread(add)
    backend.notifier.notify(Topic.MODELS, name)
    response = json_response(model_json(version), 201)
    response.headers["Location"] = f"/models/{version.ref}"
    return response
