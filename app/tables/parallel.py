"""Processes the pieces of a file in parallel, with only a few of them in memory at a time."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from app.cancellation import raise_if_cancelled

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds one piece, about 60 MB in its several forms.
_THREADS = min(3, pa.cpu_count())


def map_in_order(work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Maps on several threads. Once this is exhausted, closed or has raised, no work is running."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(_THREADS, "read-table") as pool:
        for item in items:
            raise_if_cancelled()
            pending.append(pool.submit(work, item))
            del item
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
