"""Clears up after crashes: starts dead workers' runs over, and sweeps away orphaned files.

Every process does this, so it goes on for as long as any one is left.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from app.backend import Backend
from app.store import parts, queue, uploads
from app.store.bell import Topic
from app.store.errors import surviving
from app.store.queue import FencedError
from app.store.records import Attempt

log = logging.getLogger("fitline")

LOOK_SECONDS = 1
SWEEP_SECONDS = 3
# How many looks in a row must find a heartbeat unchanged.
RUN_PATIENCE = 8
UPLOAD_PATIENCE = 10
# How far the storage's clock may be behind ours.
CLOCK_SKEW_SECONDS = 900

Key = TypeVar("Key")


class Silence(Generic[Key]):
    """Finds heartbeats that have stopped.

    It counts its own looks, and compares no timestamps. So neither a host with a wrong clock nor
    an outage that kept everyone from writing makes the living look dead.
    """

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._looks: dict[tuple[Key, int], int] = {}

    def look(self, pulses: Mapping[Key, int]) -> list[tuple[Key, int]]:
        self._looks = {beat: self._looks.get(beat, -1) + 1 for beat in pulses.items()}
        return [beat for beat, looks in self._looks.items() if looks >= self._patience]


@contextmanager
def caretaker(backend: Backend) -> Iterator[None]:
    closing = threading.Event()
    attempts, transfers = Silence[Attempt](RUN_PATIENCE), Silence[str](UPLOAD_PATIENCE)

    def reap() -> None:
        running, uploading = queue.pulses(backend.database), uploads.pulses(backend.database)
        if running or uploading:
            # No heart can beat on a database that is read-only or full, so such a look is void.
            backend.database.check()
        _requeue(backend, attempts.look(running))
        for upload, pulse in transfers.look(uploading):
            uploads.abandon(backend.database, upload, pulse)

    def sweep() -> None:
        backend.database.shrink()
        parts.delete_unused(backend.database, backend.guard.delete)
        _sweep_abandoned_uploads(backend, closing)

    # Apart, because sweeping may wait long for the storage or for a slow upload.
    threads = [_repeat(reap, LOOK_SECONDS, closing), _repeat(sweep, SWEEP_SECONDS, closing)]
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
            backend.bell.ring(Topic.RUN_QUEUED, attempt.run)


def _sweep_abandoned_uploads(backend: Backend, closing: threading.Event) -> None:
    abandoned = uploads.abandoned(backend.database)
    if not abandoned:
        return
    # Older files are spared, so that pointing a new database at a used folder destroys nothing.
    since = min(abandoned.values()).timestamp() - CLOCK_SKEW_SECONDS
    suspects = [key for key, written_at in backend.storage.list() if written_at >= since]
    # Some may belong to uploads that are still going. Once those have ended, all can be judged.
    under_way = uploads.pulses(backend.database).keys()
    while under_way & uploads.pulses(backend.database).keys():
        if closing.wait(LOOK_SECONDS):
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
