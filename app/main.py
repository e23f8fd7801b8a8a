"""The ASGI application, for `fitline serve` and for `uvicorn app.main:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI
from starlette.middleware import Middleware

from app.api import (
    dashboard,
    datasets,
    events,
    exports,
    health,
    inference_protocol,
    metrics,
    models,
    predict,
    predict_file,
    runs,
)
from app.api.access import Access
from app.api.application import new_application
from app.api.lifespan import running_service
from app.api.request_log import RequestLog
from app.logs import configure_logs
from app.serving.metrics import Metrics
from app.serving.service import running_serving
from app.settings import Settings, read_settings


def create_app(settings: Settings) -> FastAPI:
    configure_logs(settings.log_level)
    counts = Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        """What this yields is each request's `scope["state"]`."""
        async with (
            running_service(settings) as service,
            running_serving(service.backend, counts) as serving,
        ):
            yield {"service": service, "serving": serving}

    # Outermost first. RequestLog answers any exception from within with its problem document.
    middleware = [
        Middleware(RequestLog, partial(metrics.count_request, counts)),
        Middleware(Access, settings),
        Middleware(predict.PredictShortcut),
    ]
    app = new_application(lifespan, middleware)
    serving = (predict, predict_file, exports, inference_protocol, metrics)
    for resource in (datasets, runs, events, models, *serving, health, dashboard):
        app.include_router(resource.router)
    return app


app = create_app(read_settings())
