"""The threads on which routes read or delete dataset files.

A frozen disk or S3 server blocks every thread that touches it. This pool is separate so that those
threads are never the ones that query the database or compute predictions.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_THREADS = ThreadPoolExecutor(32, "storage")


async def in_storage_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Runs `work` in the request's context, so that it can see a cancellation."""
    context = copy_context()
    return await asyncio.wrap_future(_THREADS.submit(lambda: context.run(work, *arguments)))
