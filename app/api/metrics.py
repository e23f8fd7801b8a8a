"""`GET /metrics`, and the count of requests that it shows."""

from contextlib import suppress

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import Scope

from app.api.routing import TheBackend, TheServing, api_router
from app.serving.metrics import Metrics
from app.store import runs
from app.store.errors import UnavailableError

router = api_router("service")

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}


@router.get("/metrics", summary="Get counts for Prometheus", response_class=PlainTextResponse)
def get_metrics(serving: TheServing, backend: TheBackend) -> Response:
    """Requests, their durations and rows predicted, over all `--workers`; and unfinished runs."""
    unfinished = {}
    with suppress(UnavailableError):
        unfinished = runs.count_unfinished(backend.database)
    return Response(serving.metrics.exposition(unfinished), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def count_request(metrics: Metrics, scope: Scope, status: int, seconds: float) -> None:
    """The route is its template, or `other` for a request that reached none."""
    path, method = scope["path"], scope["method"]
    route = path if path == "/predict" else getattr(scope.get("route"), "path", "other")
    metrics.count_request(method if method in _METHODS else "other", route, status, seconds)
