"""Whether this process can use the datasets' storage, told in seconds even if the storage hangs."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from app.core.errors import Note
from app.store import parts
from app.store.database import Database
from app.store.errors import storage_failure
from app.tables import Storage, new_key

log = logging.getLogger("fitline")

PATIENCE_SECONDS = 3
# One lost file is that dataset's trouble. With this many lost, the fault is the storage's.
SAMPLE = 5

FILES_MISSING = Note(
    "storage_unavailable",
    "The storage holds none of the newest datasets' files. Check that it is mounted, and that"
    " FITLINE_STORAGE_URL is the same for every process.",
)
UNREADABLE = Note(
    "storage_unavailable",
    "The datasets' storage cannot be read. Check FITLINE_STORAGE_URL and its credentials.",
)
SILENT = Note("storage_unavailable", "The datasets' storage does not answer.")


class StorageCheck:
    """Callers share a look that is under way, so a storage that hangs holds only one thread."""

    def __init__(self, look: Callable[[], Note | None]) -> None:
        self._look = look
        self._lock = threading.Lock()
        self._latest: Future[Note | None] = Future()
        self._latest.set_result(None)
        self._started_at = -math.inf

    def problem(self, max_age: float = 0) -> Note | None:
        """What a look finds that began at most `max_age` seconds ago, or is still going."""
        with self._lock:
            if self._latest.done() and time.monotonic() - self._started_at >= max_age:
                self._latest, self._started_at = Future(), time.monotonic()
                threading.Thread(target=self._run, args=[self._latest], daemon=True).start()
            latest, left = self._latest, self._started_at + PATIENCE_SECONDS - time.monotonic()
        try:
            return latest.result(max(left, 0))
        except TimeoutError:
            return SILENT

    def _run(self, result: Future[Note | None]) -> None:
        try:
            result.set_result(self._look())
        except Exception as error:
            self._started_at = -math.inf  # It tells nothing of the storage.
            result.set_exception(error)


def reading_problem(database: Database, storage: Storage) -> Note | None:
    """A folder that is not mounted looks like an empty one, so this asks for files that must be."""
    keys = parts.newest(database, SAMPLE)
    try:
        # With no dataset yet, asking for any key still tries the credentials.
        if any(map(storage.holds, keys or [new_key()])):
            return None
    except OSError as error:
        log.warning("The storage cannot be read: %s", error)
        return UNREADABLE
    # Unless they were deleted just now.
    return FILES_MISSING if set(keys) & set(parts.newest(database, SAMPLE)) else None


def writing_problem(storage: Storage) -> Note | None:
    try:
        storage.check_writable()
    except OSError as error:
        log.warning("The storage cannot be written: %s", error)
        failure = storage_failure(error)
        if failure.code == "disk_full":
            return Note(failure.code, failure.detail)
        detail = "The datasets' storage cannot be written. Check FITLINE_STORAGE_URL and its"
        return Note(failure.code, f"{detail} credentials or permissions.")
    return None
