"""One place for a run on this host: has its trainer fit the run, and stores the result."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from app.backend import Backend
from app.core.errors import Note
from app.store import queue
from app.store.bell import Topic
from app.store.errors import UnavailableError
from app.store.queue import FencedError
from app.store.records import Claim, Progress, Success
from app.store.runs import Run
from app.training.messages import End
from app.training.process import TrainerDiedError, TrainerProcess, UnreadError
from app.training.vacancies import Assignment, Vacancies

log = logging.getLogger("fitline")

RETRY_SECONDS = 0.5
# A heartbeat is also how a slot learns that its run was cancelled.
HEARTBEAT_SECONDS = 0.25
# A trainer that takes longer to drop a job is replaced.
STOP_SECONDS = 0.5
SUSPENDED_SECONDS = 5

Written = TypeVar("Written")


class Slot:
    def __init__(
        self,
        backend: Backend,
        vacancies: Vacancies,
        on_end: Callable[[Run], None],
        closing: threading.Event,
    ) -> None:
        self._has_tried = threading.Event()
        self._has_started = False
        # Work that the last trainer died too soon to see.
        self._unread: Assignment | None = None
        self._database = backend.database
        self._bell = backend.bell
        self._settings = backend.settings
        self._vacancies = vacancies
        self._on_end = on_end
        self._closing = closing

    def wait_until_ready(self) -> bool:
        """Whether the first trainer started."""
        self._has_tried.wait()
        return self._has_started

    def work(self) -> None:
        """Until `closing` is set. A trainer lives no longer than the thread that started it."""
        while not self._closing.is_set():
            try:
                with closing(TrainerProcess(self._settings)) as trainer:
                    self._work_with(trainer)
            except Exception:
                log.exception("A trainer failed, and will be replaced")
                self._has_tried.set()
                self._closing.wait(1)

    def _work_with(self, trainer: TrainerProcess) -> None:
        """Returns when the trainer can be used no more."""
        while not trainer.receive(HEARTBEAT_SECONDS):
            if self._closing.is_set():
                return
        self._has_started = True
        self._has_tried.set()

        def is_able() -> bool:
            return not self._closing.is_set() and trainer.is_alive()

        while work := self._unread or self._vacancies.wait_for_work(is_able):
            self._unread = None
            if not self._attend(trainer, work):
                return

    def _attend(self, trainer: TrainerProcess, work: Assignment) -> bool:
        """Sees the attempt to its end, and says whether the trainer is fit for another."""
        claim, run = work.claim, work.claim.attempt.run
        trainer.send(claim)
        if work.committed:
            work.committed.wait()
        self._bell.ring(Topic.RUN_ADVANCED, run)
        try:
            end = self._follow(trainer, claim)
        except FencedError:
            return _drop_job(trainer)
        except UnreadError:
            self._unread = work
            return False
        except TrainerDiedError as death:
            how = str(death)
            log.warning("An attempt died: %s", how, extra={"fields": {"run": run}})
            self._hand_back(claim, lambda: queue.report_death(self._database, claim.attempt, how))
            return False
        if end is None:
            self._hand_back(claim, lambda: queue.release(self._database, claim.attempt))
            return False
        with suppress(FencedError):
            self._save(claim, end.progress, end.result)
        return True

    def _follow(self, trainer: TrainerProcess, claim: Claim) -> End | None:
        """Records the fit's progress until it ends, or gives None at a shutdown."""
        heard_at = time.monotonic()
        while not self._closing.is_set():
            message = trainer.receive(HEARTBEAT_SECONDS)
            if isinstance(message, End):
                return message
            if isinstance(message, Progress):
                heard_at = time.monotonic()
                self._record(claim, message)
            elif time.monotonic() - heard_at > SUSPENDED_SECONDS and trainer.is_suspended():
                raise TrainerDiedError("its trainer was suspended")
            else:
                self._record(claim, None)
        return None

    def _record(self, claim: Claim, progress: Progress | None) -> None:
        self._persist(lambda: queue.record(self._database, claim.attempt, progress))
        if progress:
            self._bell.ring(Topic.RUN_ADVANCED, claim.attempt.run)

    def _save(self, claim: Claim, progress: Progress, result: Success | Note) -> None:
        if isinstance(result, Success):
            run = self._persist(lambda: queue.succeed(self._database, claim, progress, result))
            self._bell.ring(Topic.MODELS, claim.model_name)
        else:
            run = self._persist(lambda: queue.fail(self._database, claim.attempt, progress, result))
        self._on_end(run)
        self._bell.ring(Topic.RUN_ENDED, run.id)
        outcome = "succeeded" if isinstance(result, Success) else f"failed: {result.code}"
        log.info("A run %s", outcome, extra={"fields": {"run": run.id}})

    def _hand_back(self, claim: Claim, write: Callable[[], None]) -> None:
        with suppress(FencedError):
            self._persist(write)
        # It is either queued again or, after its last death, failed.
        self._bell.ring(Topic.RUN_QUEUED, claim.attempt.run)
        self._bell.ring(Topic.RUN_ENDED, claim.attempt.run)

    def _persist(self, write: Callable[[], Written]) -> Written:
        """Waits out a lost database or a full disk, so that the work done is not thrown away."""
        while True:
            try:
                return write()
            except UnavailableError:
                if self._closing.wait(RETRY_SECONDS):
                    raise FencedError from None


def _drop_job(trainer: TrainerProcess) -> bool:
    """Whether the trainer stopped in time."""
    trainer.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(TrainerDiedError):
        while (left := deadline - time.monotonic()) > 0:
            if isinstance(trainer.receive(left), End):
                return True
    return False
