"""The metrics for Prometheus. Every label has a bounded set of values, so the series are few.

With PROMETHEUS_MULTIPROC_DIR set, as `fitline serve --workers` sets it, each process keeps its
counts in that folder, and any of them answers with the sums.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from app.serving.row_warnings import CODES, Tally

# Past MAX_MODELS names, models share a label that no model can have, which bounds the series.
MAX_MODELS, OTHER_MODELS = 500, "(other)"
SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)
# Prometheus sees no increase in a series that starts above 0, so the series of the service's own
# faults start at 0.
FAULTS = ("internal_error", "out_of_memory", "storage_unavailable", "timed_out", "worker_lost")


@dataclass(frozen=True)
class Training:
    """The state of training. Each scrape reads it from the database, so all processes agree."""

    unfinished: Mapping[str, int]
    failed: Mapping[str, int]
    queue_age_seconds: float
    trainers: int


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "fitline_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "fitline_request_duration_seconds",
            "From a request's start to the end of its answer.",
            ["method", "route"],
            buckets=SECONDS,
            registry=registry,
        )
        self._predictions = Counter("fitline_predictions", "Rows predicted.", registry=registry)
        self._model_rows = Counter(
            "fitline_model_rows", "Rows predicted, by model.", ["model"], registry=registry
        )
        self._warned_rows = Counter(
            "fitline_model_warned_rows",
            "Rows predicted with each kind of warning, by model.",
            ["model", "code"],
            registry=registry,
        )
        self._model_series: dict[str, list[Counter]] = {}
        self.model_loads = Counter(
            "fitline_model_loads", "Models read from the database.", registry=registry
        )
        self.cache_bytes = Gauge(
            "fitline_model_cache_bytes",
            "The estimated size of the cached models, in the process that last changed its cache.",
            multiprocess_mode="mostrecent",
            registry=registry,
        )
        # Finding a series by its labels costs more than counting in it.
        self._series = cache(self._find_series)
        self._pending: defaultdict[tuple[str, str, int], list[float]] = defaultdict(list)
        self._pending_rows: defaultdict[str, list[Tally]] = defaultdict(list)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        """The requests of one turn of the event loop are counted together, which is cheaper."""
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._count_pending)
        self._pending[method, route, status].append(seconds)

    def count_rows(self, model: str, tally: Tally) -> None:
        """Queues a request's rows. Call it on the event loop, before the request is counted."""
        self._pending_rows[model].append(tally)

    def count_rows_now(self, model: str, counts: Iterable[int]) -> None:
        """Counts rows at once, from any thread. `counts` are the fields of a `Tally`."""
        rows, *warned = counts
        own, *by_code = self._model_series.get(model) or self._add_model(model)
        self._predictions.inc(rows)
        own.inc(rows)
        if any(warned):
            for series, count in zip(by_code, warned, strict=True):
                series.inc(count)

    def _add_model(self, model: str) -> list[Counter]:
        """Starts each warning code's series at 0, so that Prometheus sees its first increase."""
        model = model if len(self._model_series) < MAX_MODELS else OTHER_MODELS
        by_code = [self._warned_rows.labels(model, code) for code in CODES]
        return self._model_series.setdefault(model, [self._model_rows.labels(model), *by_code])

    def _count_pending(self) -> None:
        for labels, each_seconds in self._pending.items():
            requests, durations = self._series(*labels)
            requests.inc(len(each_seconds))
            for seconds in each_seconds:
                durations.observe(seconds)
        for model, tallies in self._pending_rows.items():
            summed = map(sum, zip(*tallies, strict=True)) if len(tallies) > 1 else tallies[0]
            self.count_rows_now(model, summed)
        self._pending.clear()
        self._pending_rows.clear()

    def _find_series(self, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
        return self._requests.labels(method, route, status), self._seconds.labels(method, route)

    def exposition(self, training: Training | None) -> bytes:
        counts: Collector = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counts = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return generate_latest(counts) + generate_latest(_TrainingCollector(training))


@dataclass(frozen=True)
class _TrainingCollector:
    training: Training | None

    def collect(self) -> Iterator[Metric]:
        training = self.training
        yield GaugeMetricFamily(
            "fitline_database_up", "Whether the database answers.", training is not None
        )
        if training is None:
            return
        unfinished = GaugeMetricFamily("fitline_runs", "Unfinished runs.", labels=["status"])
        for status, count in training.unfinished.items():
            unfinished.add_metric([status], count)
        yield unfinished
        failed = CounterMetricFamily("fitline_runs_failed", "Runs that failed.", labels=["code"])
        for code, count in {**dict.fromkeys(FAULTS, 0), **training.failed}.items():
            failed.add_metric([code], count)
        yield failed
        yield GaugeMetricFamily(
            "fitline_queue_age_seconds",
            "How long ago the oldest queued run was submitted.",
            training.queue_age_seconds,
        )
        yield GaugeMetricFamily(
            "fitline_trainers", "Live trainers of the workers that are ready.", training.trainers
        )
