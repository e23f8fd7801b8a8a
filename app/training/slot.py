"""The thread that looks after one trainer: has it fit a run, and stores the result."""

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
from app.store import models, queue
from app.store.bell import Topic
from app.store.errors import UnavailableError
from app.store.queue import FencedError, UnjudgedError
from app.store.records import Claim, Identity, Progress, Success, Verdict
from app.store.runs import Run
from app.training.messages import FORGET, End, Rival
from app.training.places import Places
from app.training.presence import Presence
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


class Slot(threading.Thread):
    """A trainer lives no longer than the thread that started it."""

    def __init__(
        self,
        backend: Backend,
        presence: Presence,
        vacancies: Vacancies,
        places: Places,
        on_end: Callable[[Run], None],
        closing: threading.Event,
        is_wanted: Callable[[], bool],
    ) -> None:
        """It drops its run once `closing` is set, and finishes it once it is not wanted."""
        super().__init__(name="slot", daemon=True)
        self.has_trainer = False
        self._has_tried = threading.Event()
        # It outlasts a trainer only if that died too soon to see it.
        self._work: Assignment | None = None
        # How long the present run has waited for the database, which is not held against it.
        self._waited = 0.0
        self._database = backend.database
        self._bell = backend.bell
        self._settings = backend.settings
        self._presence = presence
        self._vacancies = vacancies
        self._places = places
        self._on_end = on_end
        self._closing = closing
        self._is_wanted = is_wanted

    def wait_until_ready(self) -> bool:
        """Whether the first trainer started."""
        self._has_tried.wait()
        return self.has_trainer

    def run(self) -> None:
        while not self._closing.is_set() and (self._work or self._is_wanted()):
            try:
                with closing(TrainerProcess(self._settings)) as trainer:
                    self._work_with(trainer)
            except Exception:
                log.exception("A trainer failed, and will be replaced")
                self.has_trainer = False
                self._has_tried.set()
                self._closing.wait(1)
            self.has_trainer = False

    def _work_with(self, trainer: TrainerProcess) -> None:
        """Returns when the trainer can be used no more."""
        while not trainer.receive(HEARTBEAT_SECONDS):
            if self._closing.is_set():
                return
            if self._work:
                with suppress(FencedError):
                    self._record(self._work.claim, None)
        self.has_trainer = True
        self._has_tried.set()

        def is_able() -> bool:
            return not self._closing.is_set() and self._is_wanted() and trainer.is_alive()

        while work := self._work or self._vacancies.wait_for_work(is_able):
            self._work = None
            try:
                if not self._attend(trainer, work):
                    return
            finally:
                if not self._work:
                    self._places.leave(work.place)

    def _attend(self, trainer: TrainerProcess, work: Assignment) -> bool:
        """Sees the attempt to its end, and says whether the trainer is fit for another."""
        claim, run = work.claim, work.claim.attempt.run
        self._waited = 0
        trainer.send(claim)
        if work.committed:
            work.committed.wait()
        self._bell.ring(Topic.RUN_ADVANCED, run)
        try:
            has_ended = self._see_through(trainer, work)
        except FencedError:
            return _drop_job(trainer)
        except UnreadError:
            self._work = work
            return False
        except TrainerDiedError as death:
            how = str(death)
            log.warning("An attempt died: %s", how, extra={"fields": {"run": run}})
            self._hand_back(claim, lambda: queue.report_death(self._database, claim.attempt, how))
            return False
        if not has_ended:
            self._cut_short(work)
            return not self._closing.is_set() and _drop_job(trainer)
        if claim.request.promote == "if_better":
            trainer.send(FORGET)
        return True

    def _see_through(self, trainer: TrainerProcess, work: Assignment) -> bool:
        """False if the run is to be cut short.

        With `if_better`, the new version faces whichever is live, until that is still so at the
        moment of saving.
        """
        claim, success = work.claim, None
        while end := self._follow(trainer, work):
            result = end.result
            if isinstance(result, Verdict):
                assert success is not None
                result = replace(success, verdict=result)
            with suppress(FencedError):
                if rival := self._conclude(work, end.progress, result):
                    assert isinstance(result, Success)
                    success = result
                    self._record(claim, end.progress)
                    trainer.send(rival)
                    continue
            return True
        return False

    def _conclude(
        self, work: Assignment, progress: Progress, result: Success | Note
    ) -> Rival | None:
        """Stores the result, unless there is a version that it must face first."""
        claim = work.claim
        if self._is_to_blame(work, result):
            self._hand_back(claim, lambda: queue.release(self._database, claim.attempt))
            return None
        while True:
            try:
                self._save(claim, progress, result)
                return None
            except UnjudgedError:
                with suppress(NotFoundError):  # It was deleted just now.
                    live, predictor = self._persist(
                        lambda: models.get_with_predictor(self._database, claim.model_name)
                    )
                    return Rival(Identity(live.ref, live.created_at), live.report, predictor)

    def _follow(self, trainer: TrainerProcess, work: Assignment) -> End | None:
        """Records the fit's progress until it ends, or gives None when it is to be cut short."""
        heard_at = time.monotonic()
        while not (self._closing.is_set() or work.place.is_recalled or self._is_overdue(work)):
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
        return work.place.seconds - self._waited >= (self._settings.max_run_seconds or math.inf)

    def _cut_short(self, work: Assignment) -> None:
        claim = work.claim
        if self._is_overdue(work):
            error = Note(
                "timed_out",
                f"The run was stopped after {self._settings.max_run_seconds:g} seconds, the limit"
                " (FITLINE_MAX_RUN_SECONDS). Use fewer features, candidates or iterations.",
            )
            with suppress(FencedError):
                self._save(claim, None, error)
        elif work.place.is_recalled:
            log.info("A run gave way to a short one", extra={"fields": {"run": claim.attempt.run}})
            self._hand_back(claim, lambda: queue.recall(self._database, claim))
        else:
            self._hand_back(claim, lambda: queue.release(self._database, claim.attempt))

    def _is_to_blame(self, work: Assignment, result: Success | Note) -> bool:
        """Whether the run failed only because this worker has lost the storage.

        If it had a head start and no other worker is ready, its caller is better told at once.
        """
        if isinstance(result, Success) or result.code != "storage_unavailable":
            return False
        if self._persist(self._presence.is_able):
            return False
        return not (work.committed and self._persist(self._presence.is_alone))

    def _record(self, claim: Claim, progress: Progress | None) -> None:
        self._persist(lambda: queue.record(self._database, claim.attempt, progress))
        if progress:
            self._bell.ring(Topic.RUN_ADVANCED, claim.attempt.run)

    def _save(self, claim: Claim, progress: Progress | None, result: Success | Note) -> None:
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
            tried_at = time.monotonic()
            try:
                return write()
            except UnavailableError:
                if self._closing.wait(RETRY_SECONDS):
                    raise FencedError from None
                self._waited += time.monotonic() - tried_at


def _drop_job(trainer: TrainerProcess) -> bool:
    """Whether the trainer stopped in time."""
    trainer.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(TrainerDiedError):
        while (left := deadline - time.monotonic()) > 0:
            if isinstance(trainer.receive(left), End):
                return True
    return False
