"""What a process needs in order to predict, and the choice of where a request's work runs."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

from app.backend import Backend
from app.cancellation import raise_if_cancelled
from app.memory import collect_seldom, reuse_freed_memory
from app.serving.cache import ModelCache
from app.serving.metrics import Metrics
from app.serving.model import Options, ServedModel

MAX_BODY_BYTES = 64 * 2**20
# Work of a millisecond or two is done on the event loop, as a thread would only add to it.
QUICK_BYTES = 2**18
QUICK_NANOSECONDS = 2_000_000
# Each busy thread competes with the event loop for the interpreter's lock.
THREADS = 3

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


@dataclass(frozen=True)
class Serving:
    models: ModelCache
    metrics: Metrics
    threads: Executor
    max_body_bytes: int

    async def in_thread(
        self, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Runs `work` in the request's context, unless its caller hangs up while it is queued."""

        def run() -> Result:
            raise_if_cancelled()
            return work(*arguments)

        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self.threads, copy_context().run, run)


def is_quick_to_predict(model: ServedModel, size: int, options: Options) -> bool:
    if options.interval is not None and not model.has_warm_intervals:
        return False
    return prediction_nanoseconds(model, size, options) <= QUICK_NANOSECONDS


def prediction_nanoseconds(model: ServedModel, size: int, options: Options) -> int:
    return model.footprint.call_time + size * model.row_cost(options).nanoseconds


@asynccontextmanager
async def running_serving(backend: Backend, metrics: Metrics) -> AsyncIterator[Serving]:
    settings = backend.settings
    collect_seldom()
    # A short switch interval limits how long a busy thread can keep the event loop waiting.
    sys.setswitchinterval(0.001)
    reuse_freed_memory()
    cache = ModelCache(backend.database, backend.notifier, settings.model_cache_bytes, metrics)
    await cache.preload()
    watching = asyncio.create_task(cache.watch())
    try:
        with ThreadPoolExecutor(THREADS, "predict") as threads:
            yield Serving(cache, metrics, threads, min(MAX_BODY_BYTES, settings.max_upload_bytes))
    finally:
        watching.cancel()
