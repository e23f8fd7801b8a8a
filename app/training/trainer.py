"""The trainer process: warm, at low priority, and fitting one job after another."""

import ctypes
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from app.core.errors import FitlineError, Note
from app.core.fit import Outcome, fit
from app.core.plan import plan_run
from app.core.table import Table
from app.logs import configure_logs
from app.settings import Settings
from app.store.records import Documents, Success
from app.tables import Storage, Stored, open_table
from app.training.messages import READY, STOP_SIGNAL, End, Job
from app.training.recorder import Recorder, StoppedError, finite_or_none
from app.training.workers import (
    Cluster,
    hold_blas_to_one_thread,
    is_worth_distributing,
    local_workers,
)

log = logging.getLogger("fitline")

NICENESS = 10
PR_SET_PDEATHSIG = 1
NO_CLUSTER = Note(
    "cluster_unavailable",
    "The Dask cluster could not be reached or had no workers, so one host trained this run."
    " Check FITLINE_DASK_SCHEDULER.",
)


class Trainer:
    def __init__(self, pipe: Connection, settings: Settings) -> None:
        self._pipe = pipe
        self._max_features = settings.max_features
        self._storage = Storage(settings.storage_location)
        self._threads = local_workers()
        self._cluster = Cluster(settings.dask_scheduler) if settings.dask_scheduler else None
        self._recorder = Recorder()

    def serve(self) -> None:
        signal.signal(STOP_SIGNAL, self._stop)
        self._send(READY)
        while True:
            job = self._pipe.recv()
            self._recorder = Recorder()
            with self._recorder.reporting(self._send):
                result = self._result(job)
            self._send(End(self._recorder.take(), result))

    def _result(self, job: Job) -> Success | Note:
        try:
            return _success(self._fit(job))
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
            log.error("A run could not read its data: %s", error, extra=_about(job))
            return Note(
                "storage_unavailable",
                "The dataset's files could not be read. When they are back, submit the run again.",
            )
        except Exception:
            log.exception("A run failed unexpectedly", extra=_about(job))
            return Note(
                "internal_error",
                "Training failed through a fault in fitline. The service's log has the details.",
            )

    def _fit(self, job: Job) -> Outcome:
        table = self._open(job.stored)
        validation = self._open(job.validation_stored) if job.validation_stored else None
        plan = plan_run(job.request, table, validation, self._max_features)
        workers = self._threads
        if self._cluster and is_worth_distributing(table):
            if distributed := self._cluster.workers():
                workers = distributed
            else:
                plan = replace(plan, warnings=[*plan.warnings, NO_CLUSTER])
        return fit(plan, table, validation, workers, self._recorder)

    def _open(self, stored: str) -> Table:
        return open_table(Stored.model_validate_json(stored), self._storage)

    def _send(self, message: object) -> None:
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
        finite_or_none(outcome.cost),
        outcome.candidates,
        model.report.warnings,
    )


def _about(job: Job) -> dict[str, object]:
    return {"fields": {"run": job.run}}


def _yield_to_the_api() -> None:
    """Be last for the processor, and first to be killed for memory or when the parent dies."""
    os.nice(NICENESS)
    if sys.platform == "linux":
        # Elsewhere, the next use of the pipe ends the process.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        settings = pipe.recv()
        configure_logs(settings.log_level)
        hold_blas_to_one_thread()
        _yield_to_the_api()
        Trainer(pipe, settings).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
