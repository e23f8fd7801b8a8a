"""This host's trainers."""

import logging
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue

from filelock import FileLock, Timeout

from app.backend import Backend
from app.settings import StartupError
from app.store.bell import Topic
from app.training.slot import Slot

log = logging.getLogger("fitline")


@contextmanager
def crew(backend: Backend, size: int) -> Iterator[None]:
    """Trains queued runs, `size` at a time. Those under way at the end go back to the queue."""
    closing = threading.Event()
    wakeups: SimpleQueue[str] = SimpleQueue()
    slots = [Slot(backend, wakeups, closing) for _ in range(size)]
    threads = [threading.Thread(target=slot.work, name="slot", daemon=True) for slot in slots]
    for thread in threads:
        thread.start()
    try:
        if not all(slot.wait_until_ready() for slot in slots):
            raise StartupError("The trainers did not start. The log above says why.")
        if slots:
            backend.bell.listen(Topic.RUN_QUEUED, wakeups.put)
            log.info("The trainers are ready", extra={"fields": {"trainers": size}})
        yield
    finally:
        closing.set()
        for _ in slots:
            wakeups.put("")
        for thread in threads:
            thread.join()


@contextmanager
def shared_crew(backend: Backend) -> Iterator[None]:
    """One crew among the API processes of a server, however many `--workers` there are."""
    size, server = backend.settings.trainers, multiprocessing.parent_process()
    if server is None:
        with crew(backend, size):
            yield
        return

    def lock(purpose: str) -> FileLock:
        name = f"fitline-{os.getuid()}-{server.pid}-{purpose}.lock"
        return FileLock(Path(tempfile.gettempdir(), name), thread_local=False)

    leadership, closing = lock("trainers"), threading.Event()
    with ExitStack() as stack:
        led = stack.enter_context(ExitStack())

        def try_to_lead() -> bool:
            try:
                led.enter_context(leadership.acquire(blocking=False))
            except Timeout:
                return False
            led.enter_context(crew(backend, size))
            return True

        def stand_by() -> None:
            while not closing.wait(1) and not try_to_lead():
                pass

        # The others wait here, so that none says it is healthy before the trainers are ready.
        with lock("starting"):
            is_leader = try_to_lead()
        if not is_leader:
            deputy = threading.Thread(target=stand_by, name="deputy", daemon=True)
            deputy.start()
            stack.callback(deputy.join)
            stack.callback(closing.set)
        yield
