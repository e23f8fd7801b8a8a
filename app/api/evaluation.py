"""The route that measures a model on a dataset."""

import asyncio
from typing import Annotated

import fastapi
from pydantic import BaseModel, ConfigDict, Field

from app.api import examples, workloads
from app.api.admission import TheTicket
from app.api.effects import as_read_by, with_effects
from app.api.models import ModelRef
from app.api.problems import problems
from app.api.routing import Body, Service, TheService, TheServing, api_router
from app.api.storage_threads import in_storage_thread
from app.core.errors import InvalidError, Note
from app.core.evaluate import drift_of, evaluate, rows_for
from app.core.model.segments import grouping_of, segments_of
from app.core.model.weak_spots import weak_spots
from app.core.reports import Drift, Metrics, Segment, WeakSpot
from app.core.request.plan import filter_of
from app.core.table import Table
from app.serving.model import Options, ServedModel
from app.serving.row_warnings import counted_notes
from app.store import datasets, models
from app.tables import readings_of

router = api_router("models")


class EvaluationRequest(Body):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    dataset: str
    """Give an id or a name. For `metrics`, the dataset needs the target and any weights too."""
    filter: str | None = None
    """Use only the rows where this holds, such as `sold >= '2015-01-01'`.

    The run's own `filter` is not applied.
    """
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Adds `coverage` to `metrics`: the share of rows that intervals of this level hold."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """With two classes, the positive one is picked from this probability, as in /predict."""
    by: str | None = None
    """Adds `segments`, by a column, an expression or `prediction`.

    A number with many values is cut into ten ranges of equal size.
    """


class Evaluation(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    model: str
    dataset: str
    """`dataset` is the dataset's id, even if the request gave its name."""
    metrics: Metrics | None
    """`metrics` is null if the dataset lacks the target, or if no row can be evaluated."""
    segments: list[Segment] | None = Field(None, exclude_if=lambda value: value is None)
    """With `by`, each level or range has its actual and predicted means, and its metrics."""
    weak_spots: list[WeakSpot] | None = Field(None, exclude_if=lambda value: value is None)
    """Without `by`, `weak_spots` lists up to ten clearly biased segments, the clearest first."""
    drift: list[Drift] | None
    """`drift` lists the inputs, the largest drift first. It is null if the model has no effects."""
    warnings: list[Note]
    """The warnings count the rows that were left out, out of range, imputed or averaged."""


@router.post(
    "/models/{ref}/evaluate",
    summary="Measure a model on a dataset: its metrics, where it is wrong, and drift",
    responses=problems(404, 413),
)
async def evaluate_model(
    ref: ModelRef,
    request: Annotated[EvaluationRequest, fastapi.Body(openapi_examples=examples.EVALUATION)],
    service: TheService,
    serving: TheServing,
    ticket: TheTicket,
) -> Evaluation:
    """Every row that the model can predict is evaluated, and `warnings` counts the others."""
    database = service.backend.database
    size = await asyncio.to_thread(models.predictor_bytes, database, ref)
    dataset = await asyncio.to_thread(datasets.find, database, request.dataset, "dataset")
    request = request.model_copy(update={"dataset": dataset.id})
    table = await asyncio.to_thread(service.backend.table, dataset.id, "dataset")
    await ticket.wait(workloads.evaluation(size, table.rows * len(table.columns), table.rows))
    model, warnings = await serving.models.get(ref), []
    if model.predictor.distributions is None:
        try:
            model = await with_effects(model, serving, ticket)
        except InvalidError as error:
            warnings.append(Note(error.code, error.detail))
    return await in_storage_thread(_evaluation, model, table, request, service, warnings)


def _evaluation(
    model: ServedModel, table: Table, request: EvaluationRequest, service: Service, more: list[Note]
) -> Evaluation:
    predictor, plain = model.predictor, Options()
    # `reader` refuses options that do not suit the model.
    model.reader(Options(request.interval, request.threshold))
    readings = readings_of(predictor.response, predictor.inputs, None)
    table = as_read_by(table, readings, [request.filter, request.by])
    columns = {column.name: column for column in table.columns}
    grouping = None if request.by is None else grouping_of(request.by, predictor, columns)
    row_filter = filter_of(request.filter, columns)
    rows = rows_for(
        predictor, table, service.workers, row_filter, grouping.columns if grouping else ()
    )
    found = evaluate(model.predicting, rows, request.interval, request.threshold)
    evaluation_set, rows_used = found.evaluation_set, found.evaluation_set.rows
    segments: list[Segment] = []
    spots: list[WeakSpot] = []
    if grouping and rows_used.size:
        segments = segments_of(
            model.predicting, evaluation_set, grouping, found.family, request.interval
        )
    elif found.metrics:
        unseen = _unseen_ratio(model, request, rows_used.size, service)
        spots = weak_spots(evaluation_set, unseen)
    reader = model.reader(plain)
    row_notes = counted_notes(
        rows_used, lambda batch: model.findings(reader.with_gaps(batch, batch.size), plain)
    )
    return Evaluation(
        model=model.ref,
        dataset=request.dataset,
        metrics=found.metrics,
        segments=segments if grouping else None,
        weak_spots=None if grouping else spots,
        drift=drift_of(predictor, rows) if predictor.distributions else None,
        warnings=[*found.warnings, *row_notes, *more],
    )


def _unseen_ratio(
    model: ServedModel, request: EvaluationRequest, rows: int, service: Service
) -> float:
    """Returns the number of evaluated rows that training did not see, per training row."""
    version = models.get(service.backend.database, model.ref)
    trained = max(version.training_rows, 1)
    has_training_rows = version.dataset == request.dataset and request.filter is None
    return max(rows - trained * has_training_rows, 0) / trained
