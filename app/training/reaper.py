"""Cleans up after crashes: it requeues the runs of dead workers, and deletes orphaned files.

Every process runs a reaper, so the work goes on for as long as any process is left.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from app.backend import Backend
from app.store import parts, queue, uploads
from app.store.errors import surviving
from app.store.notifier import Topic
from app.store.queue import FencedError
from app.store.records import Attempt

log = logging.getLogger("fitline")

POLL_SECONDS = 1
SWEEP_SECONDS = 3
# A run or an upload is dead when this many polls in a row find its heartbeat unchanged.
RUN_MISSED_BEATS = 8
UPLOAD_MISSED_BEATS = 10
# The storage's clock may be this far behind ours.
CLOCK_SKEW_SECONDS = 900

Key = TypeVar("Key")


class StallDetector(Generic[Key]):
    """Finds heartbeats that have stopped.

    It counts its own polls and compares no timestamps. So neither a host with a wrong clock nor an
    outage that kept everyone from writing makes a live process look dead.
    """

    def __init__(self, missed_beats: int) -> None:
        self._missed_beats = missed_beats
        self._polls: dict[tuple[Key, int], int] = {}

    def poll(self, pulses: Mapping[Key, int]) -> list[tuple[Key, int]]:
        """Returns the keys whose counters have stood still for too long, each with its counter."""
        self._polls = {beat: self._polls.get(beat, -1) + 1 for beat in pulses.items()}
        return [beat for beat, polls in self._polls.items() if polls >= self._missed_beats]


@contextmanager
def reaper(backend: Backend) -> Iterator[None]:
    closing = threading.Event()
    attempts = StallDetector[Attempt](RUN_MISSED_BEATS)
    upload_leases = StallDetector[str](UPLOAD_MISSED_BEATS)

    def reap() -> None:
        running, uploading = queue.pulses(backend.database), uploads.pulses(backend.database)
        if running or uploading:
            # A read-only or full database takes no heartbeats, so such a poll must not count.
            backend.database.check()
        _requeue(backend, attempts.poll(running))
        for upload, pulse in upload_leases.poll(uploading):
            uploads.abandon(backend.database, upload, pulse)

    def sweep() -> None:
        backend.database.shrink()
        parts.delete_unused(backend.database, backend.guard.delete)
        _sweep_abandoned_uploads(backend, closing)

    # Sweeping has its own thread, because it may wait long for the storage or for a slow upload.
    threads = [_repeat(reap, POLL_SECONDS, closing), _repeat(sweep, SWEEP_SECONDS, closing)]
    try:
        yield
    finally:
        closing.set()
        for thread in threads:
            thread.join(2)


def _requeue(backend: Backend, dead: list[tuple[Attempt, int]]) -> None:
    how = "its worker stopped answering, as happens when it is killed or its host is lost"
    for attempt, pulse in dead:
        with suppress(FencedError):
            queue.report_death(backend.database, attempt, how, pulse)
            log.warning("An attempt died: %s", how, extra={"fields": {"run": attempt.run}})
            backend.notifier.notify(Topic.RUN_QUEUED, attempt.run)


def _sweep_abandoned_uploads(backend: Backend, closing: threading.Event) -> None:
    abandoned = uploads.abandoned(backend.database)
    if not abandoned:
        return
    # Older files are spared, so that pointing a new database at a used folder destroys nothing.
    since = min(abandoned.values()).timestamp() - CLOCK_SKEW_SECONDS
    suspects = [key for key, written_at in backend.storage.list() if written_at >= since]
    # Some of these files may belong to uploads under way, so the sweep waits for those to end.
    under_way = uploads.pulses(backend.database).keys()
    while under_way & uploads.pulses(backend.database).keys():
        if closing.wait(POLL_SECONDS):
            return
    orphans = parts.unlisted(backend.database, suspects)
    backend.guard.delete(orphans)
    uploads.forget(backend.database, abandoned)
    log.info("Swept up after abandoned uploads", extra={"fields": {"files": len(orphans)}})


def _repeat(chore: Callable[[], None], seconds: int, closing: threading.Event) -> threading.Thread:
    def loop() -> None:
        while not closing.wait(seconds):
            with surviving("Clearing up"):
                chore()

    thread = threading.Thread(target=loop, name=chore.__name__, daemon=True)
    thread.start()
    return thread
