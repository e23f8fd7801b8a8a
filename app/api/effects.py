"""The route for a model's effects, and `with_effects`, which prepares them for other routes."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import Query, Response

from app.api import workloads
from app.api.admission import TheTicket, Ticket
from app.api.models import ModelRef
from app.api.problems import problems
from app.api.routing import Service, TheService, TheServing, api_router, json_response
from app.api.storage_threads import in_storage_thread
from app.cancellation import cancellable_table
from app.core.data.batches import Sample
from app.core.errors import InvalidError, NotFoundError, listed, quoted, suggestion
from app.core.evaluate import training_sample
from app.core.inference.effects import combined_effect, effects_of
from app.core.model.predictor import Predictor
from app.core.reading import Reading
from app.core.reports import Effects, ModelReport
from app.core.request.date_uses import calculated_with
from app.core.restate import restated
from app.core.table import Table, match_name
from app.serving.model import ServedModel
from app.serving.service import Serving
from app.store import models, runs
from app.tables import readings_of, reconciled, with_stored_numbers

router = api_router("models")
_MAX_COMBINED = 50


@router.get(
    "/models/{ref}/effects",
    summary="Get what each input does to the prediction",
    response_model=Effects,
    responses=problems(404),
)
async def get_effects(
    ref: ModelRef,
    service: TheService,
    serving: TheServing,
    ticket: TheTicket,
    limit: Annotated[
        int | None, Query(ge=1, description="Return only this many of the most important effects.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Query(
            max_length=_MAX_COMBINED,
            description="Return one effect: the sum of all the effects that read only these "
            "inputs. Repeat the option for each input.",
        ),
    ] = None,
) -> Response:
    """Features that read the same inputs make one effect, on the scale of the linear predictor."""
    model = await with_effects(await serving.models.get(ref), serving, ticket)
    explaining = model.explaining
    assert explaining is not None
    make = partial(effects_of, explaining, limit)
    if inputs:
        names, rows = _input_names(model.predictor, inputs), None
        await ticket.wait(workloads.combined_effect(model))
        if len(names) > 1:
            rows = await in_storage_thread(_dataset_sample, model, service, names)
        make = partial(combined_effect, explaining, names, rows)
    else:
        await ticket.wait(workloads.effects(model, limit))
    answer = await serving.in_thread(lambda: make().model_dump_json())
    return json_response(answer.encode())


def _input_names(predictor: Predictor, wanted: list[str]) -> list[str]:
    known, names = [one.name for one in predictor.inputs], []
    for one in wanted:
        if (name := match_name(one, known)) is None:
            raise InvalidError(
                "unknown_column",
                f"The model has no input {quoted(one)}.{suggestion(one, known)} "
                f"Its inputs are {listed([*map(quoted, known)])}.",
                "inputs",
            )
        names.append(name)
    return list(dict.fromkeys(names))


def _dataset_sample(model: ServedModel, service: Service, names: list[str]) -> Sample | None:
    """Samples the dataset's rows that pass the run's filter, or returns None if they are gone."""
    backend, condition = service.backend, None
    version = models.get(backend.database, model.ref)
    with suppress(NotFoundError):
        condition = runs.get(backend.database, version.run or "").spec.filter
    with suppress(NotFoundError, InvalidError):
        readings = readings_of(model.predictor.response, model.predictor.inputs, None)
        table = as_read_by(backend.table(version.dataset or ""), readings, [condition])
        return training_sample(model.predictor, table, service.workers, condition, names)
    return None


def as_read_by(table: Table, readings: dict[str, Reading], expressions: list[str | None]) -> Table:
    """Returns the dataset as a model with these `readings` would have read it.

    A column of inferred dates turns back into numbers if `expressions` do arithmetic on it.
    """
    columns = {column.name: column for column in table.columns}
    table = with_stored_numbers(table, calculated_with(expressions, columns))
    table = reconciled(cancellable_table(table), readings, "dataset", allows_misfits=True)
    return cancellable_table(table)  # Reconciling may have copied the columns.


async def with_effects(
    model: ServedModel, serving: Serving, ticket: Ticket, *, has_read_body: bool = True
) -> ServedModel:
    """Returns the model with its effects, which are prepared on first use and then kept."""
    if model.explaining is None:
        service: Service = ticket.scope["state"]["service"]
        explain = partial(model.prepare_effects, lambda: _restated(model, service))
        if model.predictor.effects is None:
            if has_read_body:  # Waiting would discard a body that is still to be read.
                await ticket.wait(workloads.STREAM)
            await in_storage_thread(explain)
        else:
            await serving.in_thread(explain)
    return model


def _restated(model: ServedModel, service: Service) -> Predictor:
    """Adds the training statistics that a model of fitline 0.1 lacks, by reading its dataset."""
    backend, spec = service.backend, None
    version = models.get(backend.database, model.ref)
    with suppress(NotFoundError):
        spec = runs.get(backend.database, version.run or "").spec
    try:
        # The holdouts of release 0.1 depend on where each file ends.
        table = cancellable_table(backend.table(version.dataset or "", join_small=False))
    except NotFoundError:
        why = "its dataset was deleted" if version.dataset else "it was imported without them"
    else:
        report = ModelReport.model_validate_json(version.report)
        with suppress(InvalidError):
            if found := restated(model.predictor, report, spec, table, service.workers):
                return found
        why = "those rows can no longer be found in its dataset"
    raise InvalidError(
        "no_effects",
        f"{quoted(model.ref)} was made by fitline 0.1, which kept no statistics of the training "
        f"rows, and {why}. Train it again to get its effects and its drift.",
    )
