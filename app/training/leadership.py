"""One crew works among the API processes of a server, however many `--workers` there are."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from app.training.crew import Crew


@contextmanager
def working_if_leader(crew: Crew) -> Iterator[None]:
    size, server = crew.backend.settings.trainers, multiprocessing.parent_process()
    if server is None:
        with crew.working(size):
            yield
        return

    locks = Path(tempfile.gettempdir(), f"fitline-{os.getuid()}-{server.pid}")
    closing = threading.Event()
    with ExitStack() as stack:
        led = stack.enter_context(ExitStack())

        def try_to_lead() -> bool:
            try:
                led.enter_context(_holding(f"{locks}-trainers.lock", blocking=False))
            except Timeout:
                return False
            led.enter_context(crew.working(size))
            return True

        def stand_by() -> None:
            while not closing.wait(1) and not try_to_lead():
                pass

        # The others wait here, so that none says it is healthy before the trainers are ready.
        with _holding(f"{locks}-starting.lock", blocking=True):
            is_leader = try_to_lead()
        if not is_leader:
            deputy = threading.Thread(target=stand_by, name="deputy", daemon=True)
            deputy.start()
            stack.callback(deputy.join)
            stack.callback(closing.set)
        yield


@contextmanager
def _holding(path: str, *, blocking: bool) -> Iterator[None]:
    with FileLock(path, blocking=blocking, thread_local=False):
        try:
            yield
        finally:
            # Safe while it is held: FileLock tries again if the file that it locked is gone.
            Path(path).unlink(missing_ok=True)
