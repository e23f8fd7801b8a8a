"""One place for a run on this host: claims a run, has its trainer fit it, and stores the result."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from app.backend import Backend
from app.core.errors import Note
from app.store import queue
from app.store.bell import Topic
from app.store.errors import UnavailableError
from app.store.queue import Claim, FencedError
from app.store.records import Progress, Success
from app.training.messages import End, Job
from app.training.process import TrainerDiedError, TrainerProcess

log = logging.getLogger("fitline")

# How soon a run that was queued on another host is found.
POLL_SECONDS = 0.5
# A heartbeat is also how a slot learns that its run was cancelled.
HEARTBEAT_SECONDS = 0.25
# A trainer that takes longer to drop a job is replaced.
STOP_SECONDS = 0.5
SUSPENDED_SECONDS = 5


class Slot:
    """`wakeups` gets an item for each run that is queued on this host; one idle slot takes it."""

    def __init__(
        self, backend: Backend, wakeups: SimpleQueue[str], closing: threading.Event
    ) -> None:
        self._has_tried = threading.Event()
        self._has_started = False
        self._database = backend.database
        self._bell = backend.bell
        self._settings = backend.settings
        self._wakeups = wakeups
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
        while (claim := self._next_claim(trainer)) and self._attend(trainer, claim):
            pass

    def _next_claim(self, trainer: TrainerProcess) -> Claim | None:
        # The first pause lets the answer about the last run go out before the queue is read.
        pause = 0.005
        while True:
            with suppress(Empty):
                self._wakeups.get(timeout=pause)
            if self._closing.is_set() or not trainer.is_alive():
                return None
            with suppress(UnavailableError):
                if claim := queue.claim(self._database):
                    return claim
            pause = POLL_SECONDS

    def _attend(self, trainer: TrainerProcess, claim: Claim) -> bool:
        """Sees the attempt to its end, and says whether the trainer is fit for another."""
        run, validation = claim.attempt.run, claim.validation_dataset
        validation_stored = validation.stored if validation else None
        trainer.send(Job(run, claim.request, claim.dataset.stored, validation_stored))
        self._bell.ring(Topic.RUN_ADVANCED, run)
        try:
            end = self._follow(trainer, claim)
        except FencedError:
            return _drop_job(trainer)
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
            self._persist(lambda: queue.succeed(self._database, claim, progress, result))
            self._bell.ring(Topic.MODELS, claim.model_name)
        else:
            self._persist(lambda: queue.fail(self._database, claim.attempt, progress, result))
        self._bell.ring(Topic.RUN_ENDED, claim.attempt.run)
        outcome = "succeeded" if isinstance(result, Success) else f"failed: {result.code}"
        log.info("A run %s", outcome, extra={"fields": {"run": claim.attempt.run}})

    def _hand_back(self, claim: Claim, write: Callable[[], None]) -> None:
        with suppress(FencedError):
            self._persist(write)
        # It is either queued again or, after its last death, failed.
        self._bell.ring(Topic.RUN_QUEUED, claim.attempt.run)
        self._bell.ring(Topic.RUN_ENDED, claim.attempt.run)

    def _persist(self, write: Callable[[], None]) -> None:
        """Waits out a lost database or a full disk, so that the work done is not thrown away."""
        while True:
            try:
                return write()
            except UnavailableError:
                if self._closing.wait(POLL_SECONDS):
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
