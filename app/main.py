"""Builds the ASGI application, for `fitline serve` and for `uvicorn app.main:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI
from starlette.types import ASGIApp

from app.api import (
    dashboard,
    datasets,
    effects,
    evaluation,
    events,
    exports,
    health,
    inference_protocol,
    metrics,
    models,
    predict,
    predict_file,
    runs,
    workers,
)
from app.api.access import Access
from app.api.admission import Admission
from app.api.application import new_application
from app.api.fast_path import FastPath
from app.api.lifespan import running_service
from app.api.request_log import RequestLog
from app.logs import configure_logs
from app.serving.metrics import Metrics
from app.serving.service import running_serving
from app.settings import Settings, read_settings


def create_app(settings: Settings) -> ASGIApp:
    configure_logs(settings.log_level)
    counts = Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        """Yields the dict that becomes each request's `scope["state"]`."""
        async with (
            running_service(settings) as service,
            running_serving(service.backend, counts) as serving,
        ):
            yield {
                "service": service,
                "serving": serving,
                "fast_path": FastPath(log, access, serving),
            }

    routes = new_application(lifespan)
    serving = (effects, evaluation, predict, predict_file, exports, inference_protocol, metrics)
    for resource in (datasets, runs, events, models, *serving, workers, health, dashboard):
        routes.include_router(resource.router)
    # The log, access and admission layers wrap FastAPI, so that /predict skips its middleware.
    access = Access(Admission(predict.PredictShortcut(routes), settings), settings)
    log = RequestLog(access, partial(metrics.count_request, counts))
    return log


app = create_app(read_settings())
