"""Checks a request against its datasets, and queues it."""

from datetime import timedelta

from app.backend import Backend
from app.core.plan import plan_run
from app.core.spec import GradientDescent, Learned, RunSpec
from app.core.table import Table
from app.store import runs
from app.store.bell import Topic
from app.store.idempotency import idempotency
from app.store.runs import NewRun, Run

MAX_HANDICAP_SECONDS = 600


def submit(backend: Backend, id: str, request: RunSpec, idempotency_key: str | None = None) -> Run:
    """The new run with this id, or the earlier one with this key."""

    def plan() -> NewRun:
        table = backend.table(request.dataset, "dataset")
        other = request.validation.dataset if request.validation else None
        validation = None if other is None else backend.table(other, "validation.dataset")
        planned = plan_run(request, table, validation, backend.settings.max_features)
        spec = planned.spec.model_copy(update={"model": request.model or id})
        return NewRun(id, request, spec, list(planned.warnings), _handicap(request, table))

    once = idempotency(idempotency_key, request.model_dump_json())
    run = runs.add(backend.database, plan, backend.settings.max_queued_runs, once)
    backend.bell.ring(Topic.RUN_QUEUED, run.id)
    return run


def _handicap(request: RunSpec, table: Table) -> timedelta:
    """Lets short runs overtake a long one in the queue, for a bounded time, so that none starves.

    Only the order of magnitude matters. Short runs keep the order that they came in.
    """
    solver = request.solver
    seconds = table.rows * len(request.inputs or table.columns) / 1e7
    if isinstance(request.featurizer, Learned):
        seconds *= 1_000
    if isinstance(solver, GradientDescent) and solver.batch_size:
        seconds = solver.max_iterations * (seconds + table.rows / solver.batch_size / 1e5)
    elif isinstance(solver, GradientDescent):
        seconds += solver.max_iterations / 1e5
    return timedelta(seconds=0 if seconds < 1 else min(10 * seconds, MAX_HANDICAP_SECONDS))
