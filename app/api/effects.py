"""`GET /models/{ref}/effects`, and what it shares with `"explain": "inputs"` and with drift."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import Query, Response

from app.api import workloads
from app.api.admission import TheTicket, Ticket
from app.api.models import ModelRef
from app.api.problems import problems
from app.api.routing import Service, TheServing, api_router, json_response
from app.api.storage_threads import in_storage_thread
from app.cancellation import cancellable_table
from app.core.errors import InvalidError, NotFoundError, quoted
from app.core.inference.effects import effects_of
from app.core.model.predictor import Predictor
from app.core.reports import Effects, ModelReport
from app.core.restate import restated
from app.serving.model import ServedModel
from app.serving.service import Serving
from app.store import models, runs

router = api_router("models")


@router.get(
    "/models/{ref}/effects",
    summary="Get what each input does to the prediction",
    response_model=Effects,
    responses=problems(404),
)
async def get_effects(
    ref: ModelRef,
    serving: TheServing,
    ticket: TheTicket,
    limit: Annotated[
        int | None, Query(ge=1, description="Answer only so many of the most important.")
    ] = None,
) -> Response:
    """Features that read the same inputs make one effect, on the scale of the linear predictor."""
    model = await by_inputs(await serving.models.get(ref), serving, ticket)
    explaining = model.explaining
    assert explaining is not None
    await ticket.wait(workloads.effects(model, limit))
    answer = await serving.in_thread(lambda: effects_of(explaining, limit).model_dump_json())
    return json_response(answer.encode())


async def by_inputs(
    model: ServedModel, serving: Serving, ticket: Ticket, *, has_body: bool = True
) -> ServedModel:
    """The model with its effects ready. They are prepared when first asked for, and then kept."""
    if model.explaining is None:
        service: Service = ticket.scope["state"]["service"]
        explain = partial(model.prepare_effects, lambda: _restated(model, service))
        if model.predictor.effects is None:
            if has_body:  # Waiting would discard a body that is still to be read.
                await ticket.wait(workloads.STREAM)
            await in_storage_thread(explain)
        else:
            await serving.in_thread(explain)
    return model


def _restated(model: ServedModel, service: Service) -> Predictor:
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
        why = "which rows of its dataset those were can no longer be told"
    raise InvalidError(
        "no_effects",
        f"{quoted(model.ref)} was made by fitline 0.1, which kept no statistics of the training "
        f"rows, and {why}. Train it again to get its effects and its drift.",
    )
