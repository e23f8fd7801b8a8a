"""This process's slots, and the two ways that a run gets one: from the queue, or at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.backend import Backend
from app.settings import StartupError
from app.store import queue, runs
from app.store.bell import Topic
from app.store.errors import surviving
from app.store.records import Claim
from app.store.runs import Run
from app.training.slot import Slot
from app.training.vacancies import Assignment, Vacancies

log = logging.getLogger("fitline")

# How soon a run that was queued on another host is found.
POLL_SECONDS = 0.5


class Crew:
    def __init__(self, backend: Backend, on_end: Callable[[Run], None] = lambda _: None) -> None:
        """`on_end` gets each run that is fitted here, once its end is committed."""
        self.backend = backend
        self._on_end = on_end
        self._vacancies = Vacancies()
        self._closing = threading.Event()
        self._queued = threading.Event()
        backend.bell.listen(Topic.RUN_QUEUED, lambda _: self._queued.set())

    @contextmanager
    def working(self, size: int) -> Iterator[None]:
        """Trains runs, `size` at a time. Those under way at the end go back to the queue."""
        slots = [
            Slot(self.backend, self._vacancies, self._on_end, self._closing) for _ in range(size)
        ]
        chores = [*(slot.work for slot in slots), self._dispatch] if slots else []
        threads = [threading.Thread(target=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        try:
            if not all(slot.wait_until_ready() for slot in slots):
                raise StartupError("The trainers did not start. The log above says why.")
            if slots:
                log.info("The trainers are ready", extra={"fields": {"trainers": size}})
            yield
        finally:
            self._closing.set()
            self._queued.set()
            self._vacancies.take()  # No slot is able now, so this wakes each idle one.
            for thread in threads:
                thread.join()

    @contextmanager
    def head_start(self) -> Iterator[Callable[[Claim], bool]]:
        """Around the transaction that adds a run, a function that gives it to an idle slot if any.

        The fit then goes on during the commit. If that fails, the slot finds itself fenced off.
        """
        committed = threading.Event()

        def start(claim: Claim) -> bool:
            if vacancy := self._vacancies.take():
                vacancy.set_result(Assignment(claim, committed))
            return vacancy is not None

        try:
            yield start
        finally:
            committed.set()

    def _dispatch(self) -> None:
        while not self._closing.is_set():
            with surviving("Reading the queue"):
                self._drain_queue()
            self._queued.wait(POLL_SECONDS)
            self._queued.clear()

    def _drain_queue(self) -> None:
        while not self._closing.is_set() and runs.any_queued(self.backend.database):
            if vacancy := self._vacancies.take(POLL_SECONDS):
                claim = None
                try:
                    claim = queue.claim(self.backend.database)
                finally:
                    vacancy.set_result(Assignment(claim) if claim else None)
                if claim is None:
                    return
