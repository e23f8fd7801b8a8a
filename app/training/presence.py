"""A worker's entry in `GET /workers`, and its own view of whether it is able to train."""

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
# An idle worker's looks at the storage are requests that S3 bills.
IDLE_LOOK_SECONDS = 10


class Presence:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._host = socket.gethostname()
        self.id = f"{self._host}-{secrets.token_hex(4)}"
        self._problem: Note | None = None
        self._has_looked = False
        self._changed = threading.Event()

    @property
    def was_able(self) -> bool:
        """At the last look."""
        return self._problem is None

    def is_able(self, max_age: float = 0) -> bool:
        problem = self._backend.guard.reading.problem(max_age)
        if problem != self._problem or not self._has_looked:
            self._problem, self._has_looked = problem, True
            self._changed.set()
            about = {"fields": {"worker": self.id}}
            if problem:
                log.error("This worker takes no runs. %s", problem.detail, extra=about)
            else:
                log.info("The trainers are ready", extra=about)
        return problem is None

    def is_alone(self) -> bool:
        """Whether no other worker is ready."""
        return not workers.count_trainers(self._backend.database, besides=self.id)

    @contextmanager
    def announcing(self, count_trainers: Callable[[], int]) -> Iterator[None]:
        closing = threading.Event()

        def beat() -> None:
            with surviving("Saying that this worker is there"):
                self.is_able(IDLE_LOOK_SECONDS if self.was_able else 0)
                self._changed.clear()
                news = workers.Heartbeat(
                    self.id, self._host, VERSION, count_trainers(), self._problem
                )
                workers.beat(self._backend.database, news)

        def keep_beating() -> None:
            while self._changed.wait(BEAT_SECONDS) or not closing.is_set():
                self._changed.clear()
                if closing.is_set():
                    break
                beat()
            with surviving("Signing off"):
                workers.remove(self._backend.database, self.id)

        beat()
        thread = threading.Thread(target=keep_beating, name="presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            self._changed.set()
            thread.join(5)
