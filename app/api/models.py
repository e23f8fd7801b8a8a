"""Models: names, their immutable versions, and which version is live."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import fastapi
import msgspec
from fastapi import Path, Response
from pydantic import BaseModel, Field

from app.api import examples
from app.api.problems import problems
from app.api.routing import (
    Body,
    TheBackend,
    ThePage,
    api_router,
    json_response,
    look_up,
)
from app.core.errors import Note, NotFoundError, quoted
from app.core.model.formats import upgraded_report
from app.core.reports import Diagnostics, Input, ModelReport
from app.store import models
from app.store.bell import Topic
from app.store.models import Version
from app.store.paging import Page
from app.tables import format_timestamp

router = api_router("models")

ModelRef = Annotated[
    str,
    Path(
        description="`name:version`, or `name` alone for the live version.",
        openapi_examples=examples.MODEL_REF,
    ),
]
ModelName = Annotated[
    str, Path(description="The model's name.", openapi_examples=examples.MODEL_REF)
]


class ModelInput(Input):
    earliest: str | None = None
    """For a timestamp, `min` as ISO 8601."""
    latest: str | None = None


class Model(ModelReport):
    inputs: list[ModelInput]  # type: ignore[assignment]
    name: str
    version: int
    live: bool
    run: str | None
    """The run that made this version; null for one that was imported."""
    dataset: str | None
    """What it was trained on. That dataset may have been deleted since."""
    created_at: datetime


class ModelList(BaseModel):
    items: list[Model]
    next: str | None


class Promotion(Body):
    version: Annotated[int, Field(strict=True, ge=1, le=999_999_999)]
    dry_run: Annotated[bool, Field(strict=True)] = False
    """Changes nothing, and answers with the `warnings` that the promotion would give."""


def model_json(version: Version) -> bytes:
    """A `Model`. The stored report is spliced in unparsed, as it may be large."""
    head = {name: value for name, value in vars(version).items() if name != "report"}
    report = upgraded_report(version.report)
    if warnings := head.pop("warnings"):
        report = _with_warnings(report, warnings)
    report = _with_dates(report) if b'"timestamp"' in report else report
    return msgspec.json.encode(head)[:-1] + b"," + report[1:]


def _with_warnings(report: bytes, more: Sequence[Note]) -> bytes:
    fields = msgspec.json.decode(report, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(
        fields | {"warnings": [*msgspec.json.decode(fields["warnings"]), *more]}
    )


def _with_dates(report: bytes) -> bytes:
    fields = msgspec.json.decode(report, type=dict[str, msgspec.Raw])
    inputs = msgspec.json.decode(fields["inputs"])
    for one in inputs:
        if one["type"] == "timestamp" and None not in (one.get("min"), one.get("max")):
            one.update(earliest=format_timestamp(one["min"]), latest=format_timestamp(one["max"]))
    return msgspec.json.encode(fields | {"inputs": inputs})


@router.get("/models", summary="List each model's live version", response_model=ModelList)
def list_models(backend: TheBackend, paging: ThePage) -> Response:
    return _listed(models.live_page(backend.database, paging))


@router.get(
    "/models/{ref}",
    summary="Get a model's coefficients and metrics",
    response_model=Model,
    responses=problems(404),
)
async def get_model(ref: ModelRef, backend: TheBackend) -> Response:
    return json_response(model_json(await look_up(models.get, backend.database, ref)))


@router.get(
    "/models/{name}/versions",
    summary="List a model's versions, newest first",
    response_model=ModelList,
    responses=problems(404),
)
def list_versions(name: ModelName, backend: TheBackend, paging: ThePage) -> Response:
    return _listed(models.versions_page(backend.database, name, paging))


@router.put(
    "/models/{name}/live",
    summary="Make a version the live one",
    response_model=Model,
    responses=problems(404, 413, 507),
)
def promote_version(
    name: ModelName,
    promotion: Annotated[Promotion, fastapi.Body(openapi_examples=examples.LIVE)],
    backend: TheBackend,
) -> Response:
    """Every process of the service predicts with it within a second. This answer's `warnings`
    also say if it needs inputs that the version before did not, or has other classes."""
    version = models.promote(backend.database, name, promotion.version, promotion.dry_run)
    backend.bell.ring(Topic.MODELS, version.name)
    return json_response(model_json(version))


@router.delete(
    "/models/{ref}",
    summary="Delete a model with all of its versions, or one version",
    status_code=204,
    responses=problems(404, 409, 507),
)
def delete_model(ref: ModelRef, backend: TheBackend) -> None:
    """The live version cannot be deleted on its own. A version's number is never used again."""
    models.remove(backend.database, ref)
    backend.bell.ring(Topic.MODELS, models.split_ref(ref)[0])


@router.get(
    "/models/{ref}/diagnostics",
    summary="Get a sample of residuals, and tests of the noise",
    response_model=Diagnostics,
    responses=problems(404),
)
def get_diagnostics(ref: ModelRef, backend: TheBackend) -> Response:
    diagnostics = models.get_diagnostics(backend.database, ref)
    if diagnostics is None:
        raise NotFoundError(
            "no_diagnostics",
            f"{quoted(ref)} has no diagnostics. It was imported from an export made without "
            "`diagnostics=true`.",
        )
    return json_response(diagnostics)


def _listed(page: Page[Version]) -> Response:
    items = [msgspec.Raw(model_json(version)) for version in page.items]
    return json_response(msgspec.json.encode({"items": items, "next": page.next}))
