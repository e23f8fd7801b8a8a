"""Keeps a worker's entry in `GET /workers` up to date."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.backend import Backend
from app.core.errors import Note
from app.store import workers
from app.store.errors import surviving
from app.version import VERSION

log = logging.getLogger("fitline")

BEAT_SECONDS = 2
# An idle worker checks the storage only this often, as S3 bills each request.
IDLE_CHECK_SECONDS = 10


class Heartbeat:
    """Reports that this worker is alive, and whether it can use the storage."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._host = socket.gethostname()
        self.id = f"{self._host}-{secrets.token_hex(4)}"
        self._problem: Note | None = None
        self._has_checked = False
        self._changed = threading.Event()

    @property
    def was_able(self) -> bool:
        """Says whether the storage was usable at the last check."""
        return self._problem is None

    def is_able(self, max_age: float = 0) -> bool:
        problem = self._backend.guard.reading.problem(max_age)
        if problem != self._problem or not self._has_checked:
            self._problem, self._has_checked = problem, True
            self._changed.set()
            about = {"fields": {"worker": self.id}}
            if problem:
                log.error("This worker takes no runs. %s", problem.detail, extra=about)
            else:
                log.info("The trainers are ready", extra=about)
        return problem is None

    def is_alone(self) -> bool:
        """Says whether no other worker is ready."""
        return not workers.count_trainers(self._backend.database, besides=self.id)

    @contextmanager
    def beating(self, count_trainers: Callable[[], int]) -> Iterator[None]:
        closing = threading.Event()

        def beat() -> None:
            with surviving("Saying that this worker is there"):
                self.is_able(IDLE_CHECK_SECONDS if self.was_able else 0)
                self._changed.clear()
                state = workers.WorkerState(
                    self.id, self._host, VERSION, count_trainers(), self._problem
                )
                workers.beat(self._backend.database, state)

        def keep_beating() -> None:
            while self._changed.wait(BEAT_SECONDS) or not closing.is_set():
                self._changed.clear()
                if closing.is_set():
                    break
                beat()
            with surviving("Signing off"):
                workers.remove(self._backend.database, self.id)

        beat()
        thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            self._changed.set()
            thread.join(5)
