"""The routes for models: their names, their immutable versions and their live version."""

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
from app.store.models import Version
from app.store.notifier import Topic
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
    """An input of a model, with a timestamp's range as dates."""

    earliest: str | None = None
    """For a timestamp, `earliest` and `latest` are `min` and `max` in ISO 8601."""
    latest: str | None = None


class Model(ModelReport):
    """One version of a model, with its report."""

    inputs: list[ModelInput]  # type: ignore[assignment]
    name: str
    version: int
    live: bool
    run: str | None
    """`run` is the id of the run that made the version, or null if the version was imported."""
    dataset: str | None
    """`dataset` is the id of the training dataset, which may have been deleted since."""
    created_at: datetime


class ModelList(BaseModel):
    """A page of model versions."""

    items: list[Model]
    next: str | None


class Promotion(Body):
    """A request to make a version the live one."""

    version: Annotated[int, Field(strict=True, ge=1, le=999_999_999)]
    dry_run: Annotated[bool, Field(strict=True)] = False
    """A dry run changes nothing, and answers with the `warnings` that the promotion would give."""


def model_json(version: Version) -> bytes:
    """Encodes a `Model`. The stored report is spliced in unparsed, as it may be large."""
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
    """Every process of the service predicts with the version within a second. The answer's
    `warnings` say if it needs new inputs or has other classes than the previous live version.
    """
    version = models.promote(backend.database, name, promotion.version, promotion.dry_run)
    backend.notifier.notify(Topic.MODELS, version.name)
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
    backend.notifier.notify(Topic.MODELS, models.split_ref(ref)[0])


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
