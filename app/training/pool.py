"""Gives runs to this process's trainers, either from the queue or as they are submitted."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.backend import Backend
from app.settings import StartupError
from app.store import queue
from app.store.errors import surviving
from app.store.notifier import Topic
from app.store.queue import Pick, Waiting
from app.store.records import Claim
from app.store.runs import Run
from app.training.capacity import Capacity, Permit
from app.training.handoff import Assignment, Handoff
from app.training.heartbeat import Heartbeat
from app.training.supervisor import Supervisor

# Notifications do not cross hosts, so a run that was queued on another host is found by polling.
POLL_SECONDS = 0.5
# Preemption waits for two polls, as an idle worker elsewhere may be about to take the waiting run.
PREEMPT_AFTER_SECONDS = 2 * POLL_SECONDS
# The extra trainer is kept for a while after its last run, as starting one is slow.
SPARE_SECONDS = 60


class TrainerPool:
    """The trainers of one worker, and the thread that claims runs for them."""

    def __init__(self, backend: Backend, on_end: Callable[[Run], None] = lambda _: None) -> None:
        """`on_end` gets each run that is fitted here, once its end is committed."""
        self.backend = backend
        self._on_end = on_end
        self._heartbeat = Heartbeat(backend)
        self._capacity = Capacity()
        self._handoff = Handoff(self._on_idle)
        self._supervisors: list[Supervisor] = []
        self._closing = threading.Event()
        self._woken = threading.Event()
        self._has_backlog = False
        self._short_since: float | None = None
        self._spare_until = 0.0
        # The two rules alternate, so that long runs that seem short cannot hold up a short one,
        # whether they were queued before it or after it.
        self._short_picks = itertools.cycle([Pick.NEWEST_SHORT, Pick.SHORTEST])
        backend.notifier.listen(Topic.RUN_QUEUED, lambda _: self._woken.set())

    @contextmanager
    def running(self, size: int) -> Iterator[None]:
        """Trains `size` runs at a time. Runs that are under way at the end go back to the queue."""
        if not size:
            yield
            return
        self._capacity.size = size
        self._supervisors = [self._new_supervisor(lambda: True) for _ in range(size)]
        dispatcher = threading.Thread(target=self._dispatch, name="dispatch", daemon=True)
        try:
            if not all(supervisor.wait_until_ready() for supervisor in self._supervisors):
                raise StartupError("The trainers did not start. The log above says why.")
            with self._heartbeat.beating(
                lambda: sum(supervisor.has_trainer for supervisor in self._supervisors)
            ):
                dispatcher.start()
                yield
        finally:
            self._closing.set()
            self._woken.set()
            if dispatcher.is_alive():
                dispatcher.join()
            self._handoff.take()  # No supervisor is able now, so this wakes each idle one.
            for supervisor in self._supervisors:
                supervisor.join()

    @contextmanager
    def immediate_start(self) -> Iterator[Callable[[Claim], str | None]]:
        """Yields a function that gives a new run to an idle supervisor, if there is one.

        The function returns this worker's id if the run has started. Enter this around the
        transaction that adds the run, so that the fit overlaps the commit. If the commit fails, the
        supervisor's first write is fenced off.
        """
        committed = threading.Event()
        # If no worker can read the storage, the run should fail at once and not wait.
        is_willing = self._heartbeat.was_able or self._heartbeat.is_alone()

        def start(claim: Claim) -> str | None:
            permit = self._capacity.take() if is_willing else None
            has_started = permit and self._fill(permit, lambda: claim, committed)
            return self._heartbeat.id if has_started else None

        try:
            yield start
        finally:
            committed.set()

    def _new_supervisor(self, is_wanted: Callable[[], bool]) -> Supervisor:
        supervisor = Supervisor(
            self.backend,
            self._heartbeat,
            self._handoff,
            self._capacity,
            self._on_end,
            self._closing,
            is_wanted,
        )
        supervisor.start()
        return supervisor

    def _on_idle(self) -> None:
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
        """Tries to start a queued run, and says whether it did."""
        waiting = queue.waiting(self.backend.database)
        self._has_backlog = waiting.runs > 0
        self._short_since = (self._short_since or time.monotonic()) if waiting.short else None
        if not waiting.runs:
            return False
        if permit := self._capacity.take():
            return self._fill(permit, lambda: self._claim(Pick.FIRST_DUE))
        return waiting.short > 0 and self._start_short(waiting)

    def _start_short(self, waiting: Waiting) -> bool:
        """Starts a short run in the extra permit, or preempts the run that holds that permit."""
        if permit := self._capacity.take_extra():
            self._keep_spare()
            return self._fill(permit, lambda: self._claim(next(self._short_picks)))
        if self._short_since and time.monotonic() - self._short_since >= PREEMPT_AFTER_SECONDS:
            self._capacity.preempt_extra(for_untried=waiting.untried > 0)
        return False

    def _keep_spare(self) -> None:
        """Makes sure that there is a supervisor for the extra permit."""
        self._spare_until = time.monotonic() + SPARE_SECONDS
        self._supervisors = [
            supervisor for supervisor in self._supervisors if supervisor.is_alive()
        ]
        if len(self._supervisors) <= self._capacity.size:
            self._supervisors.append(
                self._new_supervisor(lambda: time.monotonic() < self._spare_until)
            )

    def _claim(self, pick: Pick) -> Claim | None:
        if not self._heartbeat.is_able():
            return None
        return queue.claim(self.backend.database, self._heartbeat.id, pick)

    def _fill(
        self,
        permit: Permit,
        get_claim: Callable[[], Claim | None],
        committed: threading.Event | None = None,
    ) -> bool:
        """Starts a run under the permit, or releases it if no supervisor or no run is ready."""
        offer, claim = self._handoff.take(), None
        try:
            claim = get_claim() if offer else None
        finally:
            if claim:
                permit.earlier_preemptions = claim.preemptions
            else:
                self._capacity.release(permit)
            if offer:
                offer.set_result(Assignment(claim, permit, committed) if claim else None)
        return claim is not None
