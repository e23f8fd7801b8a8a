"""Checks that this process's storage works, and that it belongs to this process's database.

A volume that is not mounted looks like an empty folder. So the right storage holds a marker file,
whose name the database knows, and a process without that file writes, deletes and trains nothing.

A storage that lacks the marker gets it in three cases:

- It holds the oldest dataset, as after an upgrade or a copy. The newest dataset would prove less,
  because earlier releases could write it into an empty mount point.
- No storage was ever marked, and there is no dataset.
- It receives an upload while there is no dataset and no ready worker, as when the operator has
  changed FITLINE_STORAGE_URL. The storage that was marked before then stops being accepted.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from app import disk
from app.core.errors import Note
from app.store import marker, parts, workers
from app.store.database import Database
from app.store.errors import UnavailableError, storage_failure
from app.store.marker import Marker
from app.store.schema import new_id
from app.tables import Storage

log = logging.getLogger("fitline")

TIMEOUT_SECONDS = 3

UNREADABLE = Note(
    "storage_unavailable",
    "The datasets' storage cannot be read. Check FITLINE_STORAGE_URL and its credentials.",
)
UNWRITABLE = Note(
    "storage_unavailable",
    "The datasets' storage cannot be written. Check FITLINE_STORAGE_URL and its credentials or"
    " permissions.",
)
SILENT = Note("storage_unavailable", "The datasets' storage does not answer.")


class WrongStorageError(UnavailableError):
    """The storage answers, but it is not the one that belongs to the database."""

    def __init__(self, detail: str) -> None:
        super().__init__("storage_unavailable", detail)


class StorageGuard:
    """Guards changes to the storage, and reports its problems to /health and to the workers."""

    def __init__(self, database: Database, storage: Storage) -> None:
        self.reading = Probe(self._reading_problem)
        self.writing = Probe(self._writing_problem)
        self._database = database
        self._storage = storage
        self._has_seen_marker = False
        self._bucket_took_write = False

    def verify(self, *, for_upload: bool = False) -> Marker:
        """Returns the storage's marker, or raises WrongStorageError or OSError."""
        while True:
            expected = marker.read(self._database)
            if expected.token and self._storage.holds(expected.file_name):
                self._has_seen_marker = True
                return expected
            if oldest := parts.of_oldest_dataset(self._database):
                is_marked = self._mark_if_it_holds(oldest, expected)
            else:
                is_marked = self._mark_if_unused(expected, for_upload)
            # Another process may have changed the marker or deleted that dataset meanwhile.
            now = marker.read(self._database), parts.of_oldest_dataset(self._database)
            if now != (expected, oldest):
                continue
            if is_marked:
                return expected
            raise WrongStorageError(
                "The datasets' storage is not the one that belongs to this database, as it lacks"
                f" the file {expected.file_name}. Check that it is mounted, and that"
                " FITLINE_STORAGE_URL is the same for every process."
            )

    def mark(self, old: Marker, *, only_if_unused: bool) -> None:
        """Gives this storage a new marker in place of `old`, on the terms of `marker.replace`."""
        new = old._replace(token=new_id())
        self._write(new)
        if not marker.replace(self._database, old, new, only_if_unused=only_if_unused):
            self._storage.delete([new.file_name])

    def delete(self, keys: Iterable[str]) -> None:
        """Verifies the storage and deletes the files.

        On the wrong storage, a deletion would seem to work and would leave the real files behind.
        """
        self.verify()
        self._storage.delete(keys)

    def note_failed_write(self) -> None:
        """Makes /health test the bucket again."""
        self._bucket_took_write = False

    def _mark_if_it_holds(self, key: str, expected: Marker) -> bool:
        if not self._storage.holds(key):
            return False
        if expected.token is None:
            new = expected._replace(token=new_id())
            marker.replace(self._database, expected, new, only_if_unused=False)
        else:
            with suppress(OSError):  # A worker may have only the right to read.
                self._write(expected)
        return True

    def _mark_if_unused(self, expected: Marker, for_upload: bool) -> bool:
        """Marks a storage that holds no dataset, if the cases in the module's docstring allow it.

        Returns True only if the marker could not be written outside an upload. The storage is then
        accepted without one, as a process that only reads can do no harm.
        """
        found = self._storage.names_starting_with(marker.PREFIX)
        if found and not any(expected.store_id in name for name in found):
            raise WrongStorageError(
                "The datasets' storage belongs to another database. Give each database its own"
                f" FITLINE_STORAGE_URL. If the other one is gone for good, delete {found[0]} there."
            )
        may_move = for_upload and not self._has_seen_marker
        if expected.token is None or (may_move and not workers.count_trainers(self._database)):
            try:
                self.mark(expected, only_if_unused=True)
            except OSError:
                if for_upload:
                    raise
                return True
        return False

    def _write(self, new: Marker) -> None:
        self._storage.touch(new.file_name)
        self._bucket_took_write = True

    def _reading_problem(self) -> Note | None:
        try:
            self.verify()
        except WrongStorageError as error:
            return Note(error.code, error.detail)
        except OSError as error:
            log.warning("The storage cannot be read: %s", error)
            return UNREADABLE
        return None

    def _writing_problem(self) -> Note | None:
        """Tests that the storage takes a write.

        A bucket is tested only until one write succeeds, as a versioned bucket keeps every write.
        """
        try:
            if self._storage.is_local:
                disk.check_writable(self._storage.root)
            elif not self._bucket_took_write:
                self._write(self.verify())
        except OSError as error:
            log.warning("The storage cannot be written: %s", error)
            failure = storage_failure(error)
            return Note(failure.code, failure.detail) if disk.is_full(error) else UNWRITABLE
        return None


class Probe:
    """Runs a check with a timeout. Callers share one run, so a hung storage holds one thread."""

    def __init__(self, check: Callable[[], Note | None]) -> None:
        self._check = check
        self._lock = threading.Lock()
        self._latest: Future[Note | None] = Future()
        self._latest.set_result(None)
        self._started_at = -math.inf

    def problem(self, max_age: float = 0) -> Note | None:
        """Returns the result of a check that is running or began within `max_age` seconds."""
        with self._lock:
            if self._latest.done() and time.monotonic() - self._started_at >= max_age:
                self._latest, self._started_at = Future(), time.monotonic()
                threading.Thread(target=self._run, args=[self._latest], daemon=True).start()
            latest, left = self._latest, self._started_at + TIMEOUT_SECONDS - time.monotonic()
        try:
            return latest.result(max(left, 0))
        except TimeoutError:
            return SILENT

    def _run(self, result: Future[Note | None]) -> None:
        try:
            result.set_result(self._check())
        except Exception as error:
            # Such an error says nothing about the storage, so it is not cached.
            self._started_at = -math.inf
            result.set_exception(error)
