"""A model's way out, as JSON or SQL, and the JSON's way back in."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.openapi.models import Example
from pydantic import BaseModel, ConfigDict

from app.api import workloads
from app.api.admission import TheTicket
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
from app.cancellation import raise_if_cancelled
from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.core.reports import Diagnostics, ModelReport
from app.core.request.spec import MODEL_NAME
from app.serving.export import MAX_EXPORT_BYTES, export_json, read_export
from app.serving.sql.dialects import DIALECTS
from app.serving.sql.query import export_sql
from app.store import models
from app.store.idempotency import idempotency
from app.store.notifier import Topic

router = api_router("models")


class ModelExport(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    format: Literal[1, 2]
    name: str | None = None
    """Where it came from. An import gets a name and a version of its own."""
    version: int | None = None
    report: ModelReport
    predictor: dict[str, Any]
    """The terms and their weights: data, and never code."""
    diagnostics: Diagnostics | None = None
    """Null unless it was asked for, as it holds a sample of the training rows."""


_EXPORT_BODY = {"schema": {"$ref": "#/components/schemas/ModelExport"}}


@router.get(
    "/models/{ref}/export",
    summary="Export a model as JSON or SQL",
    response_model=ModelExport,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}, **problems(404)},
)
def export_model(
    ref: ModelRef,
    backend: TheBackend,
    ticket: TheTicket,
    format: Annotated[
        Literal["json", "sql"],
        Query(description="`json` is for `POST /models`; `sql` adds `prediction` to a table."),
    ] = "json",
    dialect: Annotated[
        Literal["sqlite", "postgresql"] | None, Query(description="For SQL. Default: `sqlite`.")
    ] = None,
    table: Annotated[
        str | None,
        Query(min_length=1, max_length=255, description="What SQL reads. Default: `input`."),
    ] = None,
    probabilities: Annotated[
        bool, Query(description="For a classifier's SQL: add `probability_CLASS` for each class.")
    ] = False,
    diagnostics: Annotated[
        bool, Query(description="For JSON: add the diagnostics, which hold some training rows.")
    ] = False,
) -> Response:
    """The SQL gives NULL for a row that `/predict` would refuse."""
    ticket.wait_in_thread(workloads.model_document(models.predictor_bytes(backend.database, ref)))
    version, predictor = models.get_with_predictor(backend.database, ref)
    if format == "sql":
        written_in = DIALECTS[dialect or "sqlite"]
        sql = export_sql(
            Predictor.from_json(predictor), written_in, table or "input", probabilities
        )
        return Response(sql, media_type="text/plain")
    if dialect or table or probabilities:
        option = "dialect" if dialect else "table" if table else "probabilities"
        raise InvalidError("invalid_request", f"`{option}` needs `format=sql`.", option)
    sample = models.get_diagnostics(backend.database, version.ref) if diagnostics else None
    return json_response(export_json(version, predictor, sample))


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
    """The document is checked and tried, and never executed. It holds at most 512 MiB."""
    settings = backend.settings
    limit = min(MAX_EXPORT_BYTES, settings.max_upload_bytes)
    body = await read_body(request.scope, limit, weigh=workloads.model_document)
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
