"""Sends the passes over a dataset to a Dask cluster.

Dask is an optional extra and is slow to import, so it is imported only when a run needs it.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from app.core.data.rows import Workers
from app.core.table import Table
from app.tables import count_files
from app.training.threads import hold_blas_to_one_thread

log = logging.getLogger("fitline")

CONNECT_SECONDS = 3

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_worth_distributing(table: Table) -> bool:
    """On a small table, a round trip to the cluster costs more than the pass itself."""
    return count_files(table) > 1 and table.rows >= 50_000


class Cluster:
    """A Dask client that connects when it is first needed, and again if it lost its scheduler."""

    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._client: Any = None

    def workers(self) -> Workers | None:
        """Returns None when the cluster cannot be reached or has no workers."""
        try:
            if self._client is None or self._client.status != "running":
                self._connect()
            threads = sum(self._client.nthreads().values())
        except OSError as error:
            log.warning("The Dask scheduler cannot be reached: %s", error)
            return None
        return Workers(DaskExecutor(self._client), threads, remote=True) if threads else None

    def _connect(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = import_module("distributed").Client(
            self._scheduler, timeout=CONNECT_SECONDS, set_as_default=False
        )
        self._client.register_worker_callbacks(setup=hold_blas_to_one_thread)


class DaskExecutor(Executor):
    """Runs one fit's tasks on the cluster, and tells a task's own error from the cluster's.

    Dask's `Client.get_executor` reads a task's status after it has fetched the result. If the
    worker dies in between, it takes the result for an error and raises ValueError.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._has_failed = False

    @property
    def is_broken(self) -> bool:
        """Whether the cluster has lost work that it will not redo, so the run must start over."""
        return self._has_failed or self._client.status != "running"

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        task = self._client.submit(fn, *args, pure=False, **kwargs)
        future: Future[Result] = Future()
        future.add_done_callback(lambda _: future.cancelled() and task.cancel())
        self._client.loop.add_callback(self._relay, task, future)
        return future

    async def _relay(self, task: Any, future: Future[Result]) -> None:
        """Awaiting a task makes Dask compute it again if its result is lost before it arrives."""
        with suppress(InvalidStateError):  # The fit has cancelled the future.
            try:
                result = await task
            except Exception as error:
                # The scheduler gives a task up after three workers have died while running it.
                is_given_up = isinstance(error, import_module("distributed").KilledWorker)
                if not future.cancelled() and (is_given_up or task.status != "error"):
                    self._has_failed = True
                future.set_exception(error)
            else:
                future.set_result(result)
