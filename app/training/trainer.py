"""The trainer process: warm, at low priority, and fitting one job after another."""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from app.core.errors import FitlineError, Note
from app.core.fit import Outcome, fit
from app.core.plan import plan_run
from app.core.table import Table
from app.logs import configure_logs
from app.settings import Settings
from app.store.records import Documents, Success
from app.tables import Storage, Stored, open_table
from app.training.messages import CLUSTER_LOST_EXIT_CODE, READY, STOP_SIGNAL, End, Job
from app.training.priority import give_way
from app.training.recorder import Recorder, StoppedError
from app.training.workers import (
    Cluster,
    hold_blas_to_one_thread,
    is_worth_distributing,
    local_workers,
)

log = logging.getLogger("fitline")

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
        self._cluster_in_use: Cluster | None = None

    def serve(self) -> None:
        signal.signal(STOP_SIGNAL, self._stop)
        # Else each full collection in a fit walks all that the imports made.
        gc.freeze()
        self._send(READY)
        while True:
            job = self._pipe.recv()
            self._recorder, self._cluster_in_use = Recorder(), None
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
                workers, self._cluster_in_use = distributed, self._cluster
            else:
                plan = replace(plan, warnings=[*plan.warnings, NO_CLUSTER])
        return fit(plan, table, validation, workers, self._recorder)

    def _open(self, stored: str) -> Table:
        return open_table(Stored.model_validate_json(stored), self._storage)

    def _send(self, message: object) -> None:
        if self._cluster_in_use and not self._cluster_in_use.is_connected():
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
    )


def _about(job: Job) -> dict[str, object]:
    return {"fields": {"run": job.run}}


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        settings = pipe.recv()
        configure_logs(settings.log_level)
        hold_blas_to_one_thread()
        give_way()
        Trainer(pipe, settings).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
