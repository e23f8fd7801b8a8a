"""This process's slots, and the two ways that a run gets one: from the queue, or at once."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.backend import Backend
from app.settings import StartupError
from app.store import queue
from app.store.bell import Topic
from app.store.errors import surviving
from app.store.queue import Pick, Waiting
from app.store.records import Claim
from app.store.runs import Run
from app.training.places import Place, Places
from app.training.presence import Presence
from app.training.slot import Slot
from app.training.vacancies import Assignment, Vacancies

# How soon a run that was queued on another host is found.
POLL_SECONDS = 0.5
# No run is recalled for one that an idle worker elsewhere is about to find.
RECALL_AFTER_SECONDS = 2 * POLL_SECONDS
# How long the trainer of the extra place stays warm after it was last needed.
SPARE_SECONDS = 60


class Crew:
    def __init__(self, backend: Backend, on_end: Callable[[Run], None] = lambda _: None) -> None:
        """`on_end` gets each run that is fitted here, once its end is committed."""
        self.backend = backend
        self._on_end = on_end
        self._presence = Presence(backend)
        self._places = Places()
        self._vacancies = Vacancies(self._on_vacancy)
        self._slots: list[Slot] = []
        self._closing = threading.Event()
        self._woken = threading.Event()
        self._has_backlog = False
        self._short_since: float | None = None
        self._spare_until = 0.0
        # In turn, so that long runs that were taken for short ones hold a short one up neither by
        # having come before it, nor by having come after.
        self._short_picks = itertools.cycle([Pick.NEWEST_SHORT, Pick.SHORTEST])
        backend.bell.listen(Topic.RUN_QUEUED, lambda _: self._woken.set())

    @contextmanager
    def working(self, size: int) -> Iterator[None]:
        """Trains runs, `size` at a time. Those under way at the end go back to the queue."""
        if not size:
            yield
            return
        self._places.size = size
        self._slots = [self._new_slot(lambda: True) for _ in range(size)]
        dispatcher = threading.Thread(target=self._dispatch, name="dispatch", daemon=True)
        try:
            if not all(slot.wait_until_ready() for slot in self._slots):
                raise StartupError("The trainers did not start. The log above says why.")
            with self._presence.announcing(lambda: sum(slot.has_trainer for slot in self._slots)):
                dispatcher.start()
                yield
        finally:
            self._closing.set()
            self._woken.set()
            if dispatcher.is_alive():
                dispatcher.join()
            self._vacancies.take()  # No slot is able now, so this wakes each idle one.
            for slot in self._slots:
                slot.join()

    @contextmanager
    def head_start(self) -> Iterator[Callable[[Claim], str | None]]:
        """Around the transaction that adds a run, a function that gives it to an idle slot if any,
        and names this worker.

        The fit then goes on during the commit. If that fails, the slot finds itself fenced off.
        """
        committed = threading.Event()
        # A run that no worker can read is better failed at once than left to wait.
        is_willing = self._presence.was_able or self._presence.is_alone()

        def start(claim: Claim) -> str | None:
            place = self._places.take() if is_willing else None
            has_started = place and self._fill(place, lambda: claim, committed)
            return self._presence.id if has_started else None

        try:
            yield start
        finally:
            committed.set()

    def _new_slot(self, is_wanted: Callable[[], bool]) -> Slot:
        slot = Slot(
            self.backend,
            self._presence,
            self._vacancies,
            self._places,
            self._on_end,
            self._closing,
            is_wanted,
        )
        slot.start()
        return slot

    def _on_vacancy(self) -> None:
        if self._has_backlog:
            self._woken.set()

    def _dispatch(self) -> None:
        while not self._closing.is_set():
            with surviving("Reading the queue"):
                while not self._closing.is_set() and self._start_one():
                    pass
            self._woken.wait(POLL_SECONDS)
            self._woken.clear()

    def _start_one(self) -> bool:
        waiting = queue.waiting(self.backend.database)
        self._has_backlog = waiting.runs > 0
        self._short_since = (self._short_since or time.monotonic()) if waiting.short else None
        if not waiting.runs:
            return False
        if place := self._places.take():
            return self._fill(place, lambda: self._claim(Pick.FIRST_DUE))
        return waiting.short > 0 and self._start_short(waiting)

    def _start_short(self, waiting: Waiting) -> bool:
        if place := self._places.take_extra():
            self._keep_spare()
            return self._fill(place, lambda: self._claim(next(self._short_picks)))
        if self._short_since and time.monotonic() - self._short_since >= RECALL_AFTER_SECONDS:
            self._places.recall_extra(for_untried=waiting.untried > 0)
        return False

    def _keep_spare(self) -> None:
        self._spare_until = time.monotonic() + SPARE_SECONDS
        self._slots = [slot for slot in self._slots if slot.is_alive()]
        if len(self._slots) <= self._places.size:
            self._slots.append(self._new_slot(lambda: time.monotonic() < self._spare_until))

    def _claim(self, pick: Pick) -> Claim | None:
        if not self._presence.is_able():
            return None
        return queue.claim(self.backend.database, self._presence.id, pick)

    def _fill(
        self,
        place: Place,
        get_claim: Callable[[], Claim | None],
        committed: threading.Event | None = None,
    ) -> bool:
        """Starts a run in the place, or gives the place up if there is no idle slot or no run."""
        vacancy, claim = self._vacancies.take(), None
        try:
            claim = get_claim() if vacancy else None
        finally:
            if claim:
                place.earlier_recalls = claim.recalls
            else:
                self._places.leave(place)
            if vacancy:
                vacancy.set_result(Assignment(claim, place, committed) if claim else None)
        return claim is not None
