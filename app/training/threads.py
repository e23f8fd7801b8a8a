"""Provides the threads that take the passes over a dataset in this process."""

import os
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from app.core.data.rows import Workers


def hold_blas_to_one_thread() -> None:
    """Limits BLAS to one thread, as passes are already parallel and more threads would contend."""
    import scipy.linalg  # noqa: F401 (it brings a BLAS of its own, which must be loaded first)

    threadpool_limits(1)


def local_workers() -> Workers:
    """Returns a pool with a thread for each core that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return Workers(ThreadPoolExecutor(cores, thread_name_prefix="pass"), cores)
