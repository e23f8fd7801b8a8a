"""Starts and stops everything that an API process needs."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from types import FrameType
from typing import Any

from app.api.routing import Service
from app.api.watcher import Watcher
from app.backend import open_backend
from app.memory import share_freed_memory
from app.settings import Settings
from app.store.errors import surviving
from app.training.leadership import running_if_leader
from app.training.pool import TrainerPool
from app.training.reaper import reaper
from app.training.threads import hold_blas_to_one_thread, local_workers

# At a shutdown, a request that waits on a run gets this long to see it end.
LAST_WAIT_SECONDS = 1
# After the requests' grace period, the process has this long to requeue its runs and close.
CLOSING_SECONDS = 7
DATABASE_THREADS = 32


@asynccontextmanager
async def running_service(settings: Settings) -> AsyncIterator[Service]:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(DATABASE_THREADS))
    hold_blas_to_one_thread()
    share_freed_memory()
    _end_with_parent()
    workers = local_workers()
    with workers.executor, open_backend(settings) as backend, reaper(backend):
        with surviving("Checking the storage"):
            # The first check writes the marker file into the storage of a new or upgraded store.
            backend.guard.reading.problem()
        watcher = Watcher(backend.database, backend.notifier)
        pool = TrainerPool(backend, watcher.announce_end)
        watching = asyncio.create_task(watcher.watch())

        def begin_shutdown() -> None:
            _exit_within(settings.shutdown_seconds + CLOSING_SECONDS)
            loop.call_later(LAST_WAIT_SECONDS, watcher.close)

        try:
            with running_if_leader(pool), _at_exit_signal(begin_shutdown):
                yield Service(backend, pool, watcher, workers)
        finally:
            watching.cancel()


@contextmanager
def _at_exit_signal(callback: Callable[[], object]) -> Iterator[None]:
    """Calls `callback` at SIGINT or SIGTERM.

    The server ends the lifespan only after the last request, which is too late to wake the requests
    that are waiting.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    loop = asyncio.get_running_loop()
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}

    def relay(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        handlers[number](number, frame)

    for number in handlers:
        signal.signal(number, relay)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _exit_within(seconds: float) -> None:
    """Forces an exit later, as Python would wait for ever on a thread that is stuck on a disk."""

    def give_up() -> None:
        logging.getLogger("fitline").error("Some work would not stop, and was left unfinished")
        os._exit(0)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


def _end_with_parent() -> None:
    """Ends this process with its parent, so that a killed server's workers free the port."""
    if parent := multiprocessing.parent_process():

        def wait() -> None:
            parent.join()
            signal.raise_signal(signal.SIGTERM)

        threading.Thread(target=wait, name="parent", daemon=True).start()
