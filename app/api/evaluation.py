"""`POST /models/{ref}/evaluate`."""

import asyncio
from typing import Annotated

import fastapi
from pydantic import BaseModel, ConfigDict, Field

from app.api import examples, workloads
from app.api.admission import TheTicket
from app.api.effects import by_inputs
from app.api.models import ModelRef
from app.api.problems import problems
from app.api.routing import Body, Service, TheService, TheServing, api_router
from app.api.storage_threads import in_storage_thread
from app.cancellation import cancellable_table
from app.core.errors import InvalidError, Note
from app.core.evaluate import drift_of, evaluate, rows_for
from app.core.reports import Drift, Metrics
from app.core.request.plan import filter_of
from app.core.table import Table
from app.serving.model import Options, ServedModel
from app.serving.row_warnings import counted_notes
from app.store import datasets, models
from app.tables import readings_of, reconciled

router = api_router("models")


class EvaluationRequest(Body):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    dataset: str
    """An id or a name. It needs the model's inputs and, for `metrics`, its target and weights."""
    filter: str | None = None
    """A condition that picks the rows, such as `sold >= '2015-01-01'`. The run's is not applied."""
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Adds `coverage` to `metrics`: the share of rows that intervals of this level hold."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """For two classes, as in /predict."""


class Evaluation(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    model: str
    dataset: str
    """Its id."""
    metrics: Metrics | None
    """Null if the dataset lacks the target."""
    drift: list[Drift] | None
    """For each input, the largest first. Null for a model that has no effects."""
    warnings: list[Note]
    """Counts of the rows that were left out, and of those out of range, imputed or averaged."""


@router.post(
    "/models/{ref}/evaluate",
    summary="Measure a model, and the drift of its inputs, on a dataset",
    responses=problems(404, 413),
)
async def evaluate_model(
    ref: ModelRef,
    request: Annotated[EvaluationRequest, fastapi.Body(openapi_examples=examples.EVALUATION)],
    service: TheService,
    serving: TheServing,
    ticket: TheTicket,
) -> Evaluation:
    """It judges every row that the model can predict, and `warnings` counts the others."""
    size = await asyncio.to_thread(models.predictor_bytes, service.backend.database, ref)
    database = service.backend.database
    dataset = await asyncio.to_thread(datasets.find, database, request.dataset, "dataset")
    request = request.model_copy(update={"dataset": dataset.id})
    table = await asyncio.to_thread(service.backend.table, dataset.id, "dataset")
    await ticket.wait(workloads.evaluation(size, table.rows * len(table.columns)))
    model, warnings = await serving.models.get(ref), []
    if model.predictor.distributions is None:
        try:
            model = await by_inputs(model, serving, ticket)
        except InvalidError as error:
            warnings.append(Note(error.code, error.detail))
    return await in_storage_thread(_evaluation, model, table, request, service, warnings)


def _evaluation(
    model: ServedModel, table: Table, request: EvaluationRequest, service: Service, more: list[Note]
) -> Evaluation:
    predictor, plain = model.predictor, Options()
    model.reader(Options(request.interval, request.threshold))  # It checks them.
    readings = readings_of(predictor.response, predictor.inputs, None)
    table = reconciled(cancellable_table(table), readings, "dataset", takes_strays=True)
    table = cancellable_table(table)  # Reconciling may have copied the columns.
    row_filter = filter_of(request.filter, {column.name: column for column in table.columns})
    rows = rows_for(predictor, table, service.workers, row_filter)
    found = evaluate(model.predicting, rows, request.interval, request.threshold)
    reader = model.reader(plain)
    doubts = counted_notes(
        found.judged, lambda batch: model.findings(reader.with_gaps(batch, batch.size), plain)
    )
    return Evaluation(
        model=model.ref,
        dataset=request.dataset,
        metrics=found.metrics,
        drift=drift_of(predictor, rows) if predictor.distributions else None,
        warnings=[*found.warnings, *doubts, *more],
    )
