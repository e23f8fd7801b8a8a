"""Checks a request against its datasets, and queues it."""

from datetime import timedelta
from functools import partial

from app.core.request.plan import plan_run
from app.core.request.spec import Automatic, GradientDescent, Learned, RunSpec
from app.core.table import Table
from app.store import datasets, runs
from app.store.database import Database
from app.store.idempotency import idempotency
from app.store.notifier import Topic
from app.store.records import Attempt, Claim
from app.store.runs import NewRun, Run
from app.tables import check_meanings, readings_of
from app.training.pool import TrainerPool
from app.training.run_tables import open_tables

MAX_QUEUE_DELAY_SECONDS = 600
SHORT_SECONDS = 10
# A descent with a tolerance is expected to stop within this many iterations.
USUAL_ITERATIONS = 10_000


def submit(pool: TrainerPool, id: str, request: RunSpec, idempotency_key: str | None = None) -> Run:
    """Returns the new run with this id, or the earlier run with this idempotency key."""
    backend, settings = pool.backend, pool.backend.settings

    def plan(asked: RunSpec) -> NewRun:
        request, stored = _with_datasets(backend.database, asked)
        claim = Claim(Attempt(id, 1), request, stored)
        table, validation = open_tables(claim, backend.storage)
        planned = plan_run(request, table, validation, settings.max_features)
        if validation is not None:
            readings = readings_of(planned.response, planned.inputs, planned.filter)
            check_meanings(validation, readings, "validation.dataset")
        spec = planned.spec.model_copy(update={"model": claim.model_name})
        seconds = _expected_seconds(request, table)
        short_seconds = seconds if seconds < SHORT_SECONDS else None
        warnings, begin = list(planned.warnings), partial(start, claim)
        return NewRun(id, request, spec, warnings, _queue_delay(seconds), short_seconds, begin)

    once = idempotency(idempotency_key, request.model_dump_json())
    with pool.immediate_start() as start:
        run = runs.add(backend.database, partial(plan, request), settings.max_queued_runs, once)
    if run.status == "queued":
        backend.notifier.notify(Topic.RUN_QUEUED, run.id)
    return run


def _with_datasets(database: Database, request: RunSpec) -> tuple[RunSpec, list[str]]:
    """Returns the request with dataset names replaced by ids, and each dataset's stored JSON.

    A name means the dataset that has it now, however long the run then waits.
    """
    dataset, stored = datasets.find_stored(database, request.dataset, "dataset")
    request, validation = request.model_copy(update={"dataset": dataset.id}), request.validation
    if not validation or validation.dataset is None:
        return request, [stored]
    other, held_out = datasets.find_stored(database, validation.dataset, "validation.dataset")
    validation = validation.model_copy(update={"dataset": other.id})
    return request.model_copy(update={"validation": validation}), [stored, held_out]


def _queue_delay(seconds: float) -> timedelta:
    """Lets short runs overtake a long one in the queue, for a bounded time, so that none starves.

    Short runs keep the order that they came in.
    """
    return timedelta(seconds=0 if seconds < 1 else min(10 * seconds, MAX_QUEUE_DELAY_SECONDS))


def _expected_seconds(request: RunSpec, table: Table) -> float:
    """Estimates a run's duration. Only the order of magnitude matters."""
    solver = request.solver
    seconds = table.rows * len(request.inputs or table.columns) / 1e7
    if isinstance(request.featurizer, Learned):
        seconds *= 1_000
    if isinstance(request.featurizer, Automatic):
        seconds = 5 * seconds + min(200 * seconds, 5)
    if not isinstance(solver, GradientDescent):
        return seconds
    iterations = solver.max_iterations
    if solver.tolerance:
        iterations = min(iterations, USUAL_ITERATIONS)
    if solver.batch_size:
        return iterations * (seconds + table.rows / solver.batch_size / 1e5)
    return seconds + iterations / 1e5
