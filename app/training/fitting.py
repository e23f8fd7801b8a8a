"""Runs inside a trainer process, which fits one run after another and reports to its supervisor."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

from app.core.errors import FitlineError, Note
from app.core.model.predictor import Predictor
from app.core.progress import Progress
from app.core.reports import RowRange
from app.core.request.plan import plan_run
from app.core.request.spec import RunSpec
from app.core.train import Outcome, fit
from app.memory import collect_seldom, reuse_freed_memory
from app.settings import Settings
from app.store.records import Champion, Claim, Documents, Success, Verdict
from app.tables import Storage, readings_of, reconciled
from app.training.challenger import Challenger
from app.training.cluster import Cluster, DaskExecutor, is_worth_distributing
from app.training.feeds import without_corrupt_feeds
from app.training.messages import (
    CLUSTER_LOST_EXIT_CODE,
    READY,
    STOP_SIGNAL,
    End,
)
from app.training.recorder import Recorder, StoppedError, Unrecorded
from app.training.run_tables import open_tables, training_table
from app.training.threads import hold_blas_to_one_thread, local_workers

log = logging.getLogger("fitline")

REPORT_SECONDS = 0.1
NO_CLUSTER = Note(
    "cluster_unavailable",
    "The Dask cluster could not be reached or had no workers, so one host trained this run."
    " Check FITLINE_DASK_SCHEDULER.",
)


class Trainer:
    """The main loop of a trainer process."""

    def __init__(self, pipe: Connection, settings: Settings) -> None:
        hold_blas_to_one_thread()
        reuse_freed_memory()
        collect_seldom()
        self._pipe = pipe
        self._max_features = settings.max_features
        self._storage = Storage(settings.storage_location)
        self._threads = local_workers()
        self._cluster = Cluster(settings.dask_scheduler) if settings.dask_scheduler else None
        self._workers = self._threads
        self._recorder = Recorder()
        self._challenger: Challenger | None = None
        # `_report_at` is when the next report is due, and is infinite between runs.
        self._report_at = math.inf
        self._sending = threading.Lock()

    def serve(self) -> None:
        signal.signal(STOP_SIGNAL, self._stop)
        threading.Thread(target=self._report, name="report", daemon=True).start()
        self._send(READY)
        while True:
            message = self._pipe.recv()
            if isinstance(message, Champion):
                assert self._challenger is not None
                self._do(self._challenger.claim, partial(self._challenger.compare_with, message))
                continue
            self._challenger, self._workers = None, self._threads
            if isinstance(message, Claim):
                self._recorder = Recorder()
                self._do(message, partial(self._fit, message))

    def _do(self, claim: Claim, job: Callable[[], Success | Verdict]) -> None:
        self._report_at = time.monotonic() + REPORT_SECONDS
        result = self._result(claim, job)
        with self._sending:
            self._report_at = math.inf
            self._send(End(self._recorder.take(), result))

    def _report(self) -> None:
        """Sends progress from its own thread, so that a point is seen before a slow next one."""
        while True:
            time.sleep(min(max(self._report_at - time.monotonic(), 0), REPORT_SECONDS))
            with self._sending:
                if time.monotonic() >= self._report_at:
                    self._send(self._recorder.take())
                    self._report_at = time.monotonic() + REPORT_SECONDS

    def _result(
        self, claim: Claim, job: Callable[[], Success | Verdict]
    ) -> Success | Verdict | Note:
        try:
            return job()
        except FitlineError as error:
            return Note(error.code, error.detail)
        except StoppedError:
            return Note("stopped", "The run was stopped.")
        except MemoryError:
            return Note(
                "out_of_memory",
                "The trainer ran out of memory. Use fewer features, or give it more memory.",
            )
        except OSError as error:
            log.error("A run could not read its data: %s", error, extra=_about(claim))
            return Note(
                "storage_unavailable",
                "The dataset's files could not be read. When they are back, submit the run again.",
            )
        except Exception:
            log.exception("A run failed unexpectedly", extra=_about(claim))
            return Note(
                "internal_error",
                "Training failed through a fault in fitline. The service's log has the details.",
            )

    def _fit(self, claim: Claim) -> Success:
        table, validation = open_tables(claim, self._storage)
        as_uploaded = validation or table
        plan = plan_run(claim.request, table, validation, self._max_features)
        if validation is not None:
            readings = readings_of(plan.response, plan.inputs, plan.filter)
            validation = reconciled(validation, readings, "validation.dataset")
        # An absorbed fit works on tables of all the levels, which every task would have to carry.
        if self._cluster and is_worth_distributing(table) and not plan.spec.absorb:
            if distributed := self._cluster.workers():
                self._workers = distributed
            else:
                plan = replace(plan, warnings=[*plan.warnings, NO_CLUSTER])
        if claim.champion and plan.spec.refit:
            cancellable = Progress(self._recorder.progress).paused()
            plan = without_corrupt_feeds(plan, claim.champion, table, self._workers, cancellable)
        outcome = fit(plan, table, validation, self._workers, self._recorder)
        if claim.request.promote == "if_better":
            fit_rival = partial(self._fit_rival, claim, plan.suspect_rows)
            self._challenger = Challenger(claim, outcome, as_uploaded, fit_rival)
        return _success(outcome)

    def _fit_rival(
        self, claim: Claim, suspect_rows: tuple[RowRange, ...], request: RunSpec
    ) -> Predictor:
        table = training_table(claim, request, self._storage)
        plan = replace(
            plan_run(request, table, None, self._max_features), suspect_rows=suspect_rows
        )
        workers = self._threads if request.absorb else self._workers
        return fit(plan, table, None, workers, Unrecorded(self._recorder)).model.predictor

    def _send(self, message: object) -> None:
        executor = self._workers.executor
        if isinstance(executor, DaskExecutor) and executor.is_broken:
            # Dask's futures may now never resolve. The run starts over in a new process.
            os._exit(CLUSTER_LOST_EXIT_CODE)
        try:
            self._pipe.send(message)
        except OSError:
            os._exit(0)  # The parent is gone.

    def _stop(self, *_: object) -> None:
        self._recorder.stopped = True


def _success(outcome: Outcome) -> Success:
    model = outcome.model
    documents = Documents(
        report=model.report.model_dump_json().encode(),
        diagnostics=model.diagnostics.model_dump_json().encode() if model.diagnostics else None,
        predictor=model.predictor.to_json(),
    )
    return Success(
        documents,
        int(outcome.iterations),
        bool(outcome.converged),
        outcome.cost,
        outcome.candidates,
        model.report.warnings,
        spec=outcome.spec,
    )


def _about(claim: Claim) -> dict[str, object]:
    return {"fields": {"run": claim.attempt.run}}
