"""The routes for runs, each of which trains one model version."""

import asyncio
from typing import Annotated

import msgspec
from fastapi import Body, Path, Query, Response
from pydantic import BaseModel

from app.api import examples
from app.api.problems import problems
from app.api.routing import (
    IdempotencyKey,
    TheBackend,
    ThePage,
    TheService,
    api_router,
    json_response,
    look_up,
)
from app.core.errors import InvalidError
from app.core.inference.surface import surface
from app.core.reports import Point, Surface
from app.core.request.spec import RunSpec
from app.store import costs, runs
from app.store.notifier import Topic
from app.store.runs import Run, Status
from app.store.schema import new_id
from app.training.submit import submit

router = api_router("runs")

RunId = Annotated[str, Path(description="The run's id.", openapi_examples=examples.RUN_ID)]
# The default is None and not 0, so that /docs fills in the example.
Wait = Annotated[
    float | None,
    Query(
        ge=0,
        le=300,
        allow_inf_nan=False,
        description="Wait at most this many seconds for the run to end.",
        openapi_examples=examples.WAIT,
    ),
]


class RunList(BaseModel):
    """A page of runs."""

    items: list[Run]
    next: str | None


class Costs(BaseModel):
    """A run's cost history."""

    costs: list[Point]


@router.post(
    "/runs", summary="Train a model", status_code=202, responses=problems(404, 413, 429, 507)
)
async def create_run(
    request: Annotated[RunSpec, Body(openapi_examples=examples.RUNS)],
    service: TheService,
    response: Response,
    wait: Wait = None,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """The answer is the run, even if training then fails, so check its `status`.

    In the examples, put the `id` of your own dataset and the names of its columns. They work
    unchanged on a service that was started with `--example`.
    """
    id = new_id()
    with service.watcher.follow(id):
        run = await asyncio.to_thread(submit, service.pool, id, request, idempotency_key)
        response.headers["Location"] = f"/runs/{run.id}"
        return await service.watcher.wait_for_end(run, wait or 0)


@router.get("/runs", summary="List runs, newest first")
def list_runs(
    backend: TheBackend,
    paging: ThePage,
    dataset: Annotated[
        str | None, Query(description="List only the runs on the dataset with this id.")
    ] = None,
    status: Status | None = None,
    model: Annotated[
        str | None, Query(description="List only the runs for this model name.")
    ] = None,
    search: Annotated[
        str | None,
        Query(
            max_length=255,
            description="Find part of a model's or a dataset's name, or the start of a run's id."
            " Case is ignored.",
        ),
    ] = None,
) -> RunList:
    page = runs.page(
        backend.database, paging, dataset=dataset, status=status, model=model, search=search
    )
    return RunList(items=page.items, next=page.next)


@router.get("/runs/{id}", summary="Get a run, or wait for its end", responses=problems(404))
async def get_run(id: RunId, service: TheService, wait: Wait = None) -> Run:
    with service.watcher.follow(id):
        run = await look_up(runs.get, service.backend.database, id)
        return await service.watcher.wait_for_end(run, wait or 0)


@router.get(
    "/runs/{id}/costs",
    summary="Get a run's cost history so far",
    response_model=Costs,
    responses=problems(404),
)
def get_costs(id: RunId, backend: TheBackend) -> Response:
    """Every iteration up to 10,000 is recorded. Later ones are thinned, and the last is kept."""
    run = runs.get(backend.database, id)
    points = costs.joined(costs.read(backend.database, id, run.attempt))
    return json_response(b'{"costs":%b}' % points)


@router.get(
    "/runs/{id}/surface",
    summary="Get the cost on a grid around a run's path",
    responses=problems(404),
)
def get_surface(id: RunId, backend: TheBackend) -> Surface:
    """Only a regression with two coefficients, such as an intercept and a slope, has one."""
    run = runs.get(backend.database, id)
    bowl = runs.get_bowl(backend.database, id)
    if bowl is None:
        raise InvalidError(
            "no_surface",
            "Only a regression with exactly two coefficients has a surface, once it has read its"
            " data. Train with one numeric input and an intercept.",
        )
    points = costs.joined(costs.read(backend.database, id, run.attempt))
    return surface(bowl, msgspec.json.decode(points))


@router.post("/runs/{id}/cancel", summary="Cancel a run", responses=problems(404, 507))
def cancel_run(id: RunId, backend: TheBackend) -> Run:
    """A run that has already ended stays as it is."""
    run = runs.cancel(backend.database, id)
    backend.notifier.notify(Topic.RUN_ENDED, id)
    return run


@router.delete(
    "/runs/{id}",
    summary="Delete a run that has ended",
    status_code=204,
    responses=problems(404, 409, 507),
)
def delete_run(id: RunId, backend: TheBackend) -> None:
    """The run's model keeps serving."""
    runs.remove(backend.database, id)
