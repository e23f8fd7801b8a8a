"""The route for Prometheus, and the labels under which requests are counted."""

from contextlib import suppress

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import Scope

from app.api.problems import route_path
from app.api.routing import TheBackend, TheServing, api_router
from app.serving.metrics import Metrics, Training
from app.store import runs, workers
from app.store.database import Database
from app.store.errors import UnavailableError
from app.store.schema import now

router = api_router("service")

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}


@router.get("/metrics", summary="Get counts for Prometheus", response_class=PlainTextResponse)
def get_metrics(serving: TheServing, backend: TheBackend) -> Response:
    """The counts of requests and predicted rows cover all of this host's `--workers`. The counts of
    runs and trainers cover all hosts.
    """
    training = None
    with suppress(UnavailableError):
        training = _training(backend.database)
    return Response(serving.metrics.exposition(training), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _training(database: Database) -> Training:
    backlog = runs.backlog(database)
    waited = (now() - backlog.queued_since).total_seconds() if backlog.queued_since else 0
    failures, trainers = runs.count_failures(database), workers.count_trainers(database)
    return Training(backlog.counts, failures, max(waited, 0), trainers)


def count_request(metrics: Metrics, scope: Scope, status: int, seconds: float) -> None:
    """Labels a request with its route's template, or with `other` if it reached no route."""
    path, method = route_path(scope), scope["method"]
    route = path if path == "/predict" else getattr(scope.get("route"), "path", "other")
    metrics.count_request(method if method in _METHODS else "other", route, status, seconds)
