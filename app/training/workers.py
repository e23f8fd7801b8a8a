"""What takes the passes over a dataset: this process's threads, or a Dask cluster."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits

from app.core.data.rows import Workers
from app.core.table import Table

log = logging.getLogger("fitline")

CONNECT_SECONDS = 3


def hold_blas_to_one_thread() -> None:
    """Passes are parallel already, block by block. Threads within each would only contend."""
    import scipy.linalg  # noqa: F401 (it brings a BLAS of its own, which must be loaded first)

    threadpool_limits(1)


def local_workers() -> Workers:
    """A thread for each core that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return Workers(ThreadPoolExecutor(cores, thread_name_prefix="pass"), cores)


def is_worth_distributing(table: Table) -> bool:
    """A task is a part, and a round trip costs more than a pass over a small table."""
    return len(table.parts) > 1 and table.rows >= 50_000


class Cluster:
    """A Dask client that connects when first needed, and again after it lost its scheduler."""

    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._client: Any = None

    def is_connected(self) -> bool:
        return self._client is not None and self._client.status == "running"

    def workers(self) -> Workers | None:
        """None when the cluster cannot be reached or has no workers."""
        try:
            if not self.is_connected():
                self._connect()
            threads = sum(self._client.nthreads().values())
        except OSError as error:
            log.warning("The Dask scheduler cannot be reached: %s", error)
            return None
        executor = self._client.get_executor(pure=False)
        return Workers(executor, threads, remote=True) if threads else None

    def _connect(self) -> None:
        distributed = import_module("distributed")  # An optional extra, and slow to import.
        if self._client is not None:
            self._client.close()
        self._client = distributed.Client(
            self._scheduler, timeout=CONNECT_SECONDS, set_as_default=False
        )
        self._client.register_worker_callbacks(setup=hold_blas_to_one_thread)
