"""Supervises one trainer process: hands it runs, follows them, and stores their results."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

from app.backend import Backend
from app.core.errors import Note, NotFoundError
from app.store import champions, queue
from app.store.errors import UnavailableError
from app.store.notifier import Topic
from app.store.queue import ComparisonNeededError, FencedError
from app.store.records import Champion, Claim, Progress, Success, Verdict
from app.store.runs import Run
from app.training.capacity import Capacity
from app.training.handoff import Assignment, Handoff
from app.training.heartbeat import Heartbeat
from app.training.messages import FORGET, End
from app.training.process import TrainerDiedError, TrainerProcess, UnreadError

log = logging.getLogger("fitline")

RETRY_SECONDS = 0.5
# A heartbeat is also how a supervisor learns that its run was cancelled.
HEARTBEAT_SECONDS = 0.25
# A trainer that takes longer than this to stop a job is replaced.
STOP_SECONDS = 0.5
SUSPENDED_SECONDS = 5

Written = TypeVar("Written")


class Supervisor(threading.Thread):
    """The thread that owns a trainer process. On Linux, the trainer is killed when it ends."""

    def __init__(
        self,
        backend: Backend,
        heartbeat: Heartbeat,
        handoff: Handoff,
        capacity: Capacity,
        on_end: Callable[[Run], None],
        closing: threading.Event,
        is_wanted: Callable[[], bool],
    ) -> None:
        """Setting `closing` requeues the current run, while `is_wanted` lets it finish."""
        super().__init__(name="supervisor", daemon=True)
        self.has_trainer = False
        self._first_start_ended = threading.Event()
        # An assignment is kept for the next trainer if the last one died before reading it.
        self._work: Assignment | None = None
        # Time spent waiting for the database does not count against the run's time limit.
        self._waited = 0.0
        self._database = backend.database
        self._notifier = backend.notifier
        self._settings = backend.settings
        self._heartbeat = heartbeat
        self._handoff = handoff
        self._capacity = capacity
        self._on_end = on_end
        self._closing = closing
        self._is_wanted = is_wanted

    def wait_until_ready(self) -> bool:
        """Waits for the first trainer, and says whether it started."""
        self._first_start_ended.wait()
        return self.has_trainer

    def run(self) -> None:
        while not self._closing.is_set() and (self._work or self._is_wanted()):
            try:
                with closing(TrainerProcess(self._settings)) as trainer:
                    self._work_with(trainer)
            except Exception:
                log.exception("A trainer failed, and will be replaced")
                self.has_trainer = False
                self._first_start_ended.set()
                self._closing.wait(1)
            self.has_trainer = False

    def _work_with(self, trainer: TrainerProcess) -> None:
        """Gives the trainer runs until it can no longer be used."""
        while not trainer.receive(HEARTBEAT_SECONDS):
            if self._closing.is_set():
                return
            if self._work:
                with suppress(FencedError):
                    self._record(self._work.claim, None)
        self.has_trainer = True
        self._first_start_ended.set()

        def is_able() -> bool:
            return not self._closing.is_set() and self._is_wanted() and trainer.is_alive()

        while work := self._work or self._handoff.wait_for_work(is_able):
            self._work = None
            try:
                if not self._run_attempt(trainer, work):
                    return
            finally:
                if not self._work:
                    self._capacity.release(work.permit)

    def _run_attempt(self, trainer: TrainerProcess, work: Assignment) -> bool:
        """Follows the attempt to its end, and says whether the trainer can take another."""
        claim, run = work.claim, work.claim.attempt.run
        self._waited = 0
        trainer.send(self._with_champion(claim))
        if work.committed:
            work.committed.wait()
        self._notifier.notify(Topic.RUN_ADVANCED, run)
        try:
            has_ended = self._run_to_end(trainer, work)
        except FencedError:
            return _stop_job(trainer)
        except UnreadError:
            self._work = work
            return False
        except TrainerDiedError as death:
            how = str(death)
            log.warning("An attempt died: %s", how, extra={"fields": {"run": run}})
            self._requeue(claim, lambda: queue.report_death(self._database, claim.attempt, how))
            return False
        if not has_ended:
            self._interrupt(work)
            return not self._closing.is_set() and _stop_job(trainer)
        if claim.request.promote == "if_better":
            trainer.send(FORGET)
        return True

    def _with_champion(self, claim: Claim) -> Claim:
        """Adds any live version. If it cannot be read, the final comparison still guards it."""
        if claim.request.promote == "if_better":
            with suppress(NotFoundError, UnavailableError):
                return replace(claim, champion=champions.read(self._database, claim))
        return claim

    def _run_to_end(self, trainer: TrainerProcess, work: Assignment) -> bool:
        """Follows the run and stores its result. Returns False if the run must be interrupted.

        With `if_better`, the comparison is repeated until the version that it was made against is
        still the live one at the moment of saving.
        """
        claim, success = work.claim, None
        while end := self._follow(trainer, work):
            result = end.result
            if isinstance(result, Verdict):
                assert success is not None
                result = replace(success, verdict=result)
            with suppress(FencedError):
                if champion := self._conclude(work, end.progress, result):
                    assert isinstance(result, Success)
                    success = result
                    self._record(claim, end.progress)
                    trainer.send(champion)
                    continue
            return True
        return False

    def _conclude(
        self, work: Assignment, progress: Progress, result: Success | Note
    ) -> Champion | None:
        """Stores the result, or returns the live version if it must be compared first."""
        claim = work.claim
        if self._has_lost_storage(work, result):
            self._requeue(claim, lambda: queue.release(self._database, claim.attempt))
            return None
        while True:
            try:
                self._save(claim, progress, result)
                return None
            except ComparisonNeededError:
                with suppress(NotFoundError):  # The live version may have been deleted just now.
                    return self._retrying(lambda: champions.read(self._database, claim))

    def _follow(self, trainer: TrainerProcess, work: Assignment) -> End | None:
        """Records the fit's progress until it ends. Returns None if the run must be interrupted."""
        heard_at = time.monotonic()
        while not (self._closing.is_set() or work.permit.is_preempted or self._is_overdue(work)):
            message = trainer.receive(HEARTBEAT_SECONDS)
            if isinstance(message, End):
                return message
            if isinstance(message, Progress):
                heard_at = time.monotonic()
                self._record(work.claim, message)
            elif time.monotonic() - heard_at > SUSPENDED_SECONDS and trainer.is_suspended():
                raise TrainerDiedError("its trainer was suspended")
            else:
                self._record(work.claim, None)
        return None

    def _is_overdue(self, work: Assignment) -> bool:
        return work.permit.seconds - self._waited >= (self._settings.max_run_seconds or math.inf)

    def _interrupt(self, work: Assignment) -> None:
        """Fails a run that is overdue, and requeues one that was preempted or is shutting down."""
        claim = work.claim
        if self._is_overdue(work):
            error = Note(
                "timed_out",
                f"The run was stopped after {self._settings.max_run_seconds:g} seconds, the limit"
                " (FITLINE_MAX_RUN_SECONDS). Use fewer features, candidates or iterations.",
            )
            with suppress(FencedError):
                self._save(claim, None, error)
        elif work.permit.is_preempted:
            log.info("A run gave way to a short one", extra={"fields": {"run": claim.attempt.run}})
            self._requeue(claim, lambda: queue.preempt(self._database, claim))
        else:
            self._requeue(claim, lambda: queue.release(self._database, claim.attempt))

    def _has_lost_storage(self, work: Assignment, result: Success | Note) -> bool:
        """Says whether the run should be requeued because this worker has lost the storage.

        A run that started at submission fails instead if no other worker is ready, so that its
        caller learns of the fault.
        """
        if isinstance(result, Success) or result.code != "storage_unavailable":
            return False
        if self._retrying(self._heartbeat.is_able):
            return False
        return not (work.committed and self._retrying(self._heartbeat.is_alone))

    def _record(self, claim: Claim, progress: Progress | None) -> None:
        self._retrying(lambda: queue.record(self._database, claim.attempt, progress))
        if progress:
            self._notifier.notify(Topic.RUN_ADVANCED, claim.attempt.run)

    def _save(self, claim: Claim, progress: Progress | None, result: Success | Note) -> None:
        if isinstance(result, Success):
            run = self._retrying(lambda: queue.succeed(self._database, claim, progress, result))
            self._notifier.notify(Topic.MODELS, claim.model_name)
        else:
            run = self._retrying(
                lambda: queue.fail(self._database, claim.attempt, progress, result)
            )
        self._on_end(run)
        self._notifier.notify(Topic.RUN_ENDED, run.id)
        outcome = "succeeded" if isinstance(result, Success) else f"failed: {result.code}"
        log.info("A run %s", outcome, extra={"fields": {"run": run.id}})

    def _requeue(self, claim: Claim, write: Callable[[], None]) -> None:
        with suppress(FencedError):
            self._retrying(write)
        # The run is either queued again or, after its last death, failed.
        self._notifier.notify(Topic.RUN_QUEUED, claim.attempt.run)
        self._notifier.notify(Topic.RUN_ENDED, claim.attempt.run)

    def _retrying(self, write: Callable[[], Written]) -> Written:
        """Waits out a lost database or a full disk, so that the work done is not thrown away."""
        while True:
            tried_at = time.monotonic()
            try:
                return write()
            except UnavailableError:
                if self._closing.wait(RETRY_SECONDS):
                    raise FencedError from None
                self._waited += time.monotonic() - tried_at


def _stop_job(trainer: TrainerProcess) -> bool:
    """Asks the trainer to stop, and says whether it did so in time."""
    trainer.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(TrainerDiedError):
        while (left := deadline - time.monotonic()) > 0:
            if isinstance(trainer.receive(left), End):
                return True
    return False
