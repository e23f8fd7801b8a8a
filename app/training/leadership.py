"""Elects one of a server's API processes to run the trainers, however many `--workers` it has."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from app.training.pool import TrainerPool


@contextmanager
def running_if_leader(pool: TrainerPool) -> Iterator[None]:
    size, server = pool.backend.settings.trainers, multiprocessing.parent_process()
    if server is None:
        with pool.running(size):
            yield
        return

    locks = Path(tempfile.gettempdir(), f"fitline-{os.getuid()}-{server.pid}")
    closing = threading.Event()
    with ExitStack() as stack:
        leadership = stack.enter_context(ExitStack())

        def try_to_lead() -> bool:
            try:
                leadership.enter_context(_holding(f"{locks}-trainers.lock", blocking=False))
            except Timeout:
                return False
            leadership.enter_context(pool.running(size))
            return True

        def stand_by() -> None:
            while not closing.wait(1) and not try_to_lead():
                pass

        # The other processes wait here, so that none reports ready before the trainers are.
        with _holding(f"{locks}-starting.lock", blocking=True):
            is_leader = try_to_lead()
        if not is_leader:
            standby = threading.Thread(target=stand_by, name="standby", daemon=True)
            standby.start()
            stack.callback(standby.join)
            stack.callback(closing.set)
        yield


@contextmanager
def _holding(path: str, *, blocking: bool) -> Iterator[None]:
    with FileLock(path, blocking=blocking, thread_local=False):
        try:
            yield
        finally:
            # Deleting a held lock file is safe, as FileLock retries if its file is gone.
            Path(path).unlink(missing_ok=True)
