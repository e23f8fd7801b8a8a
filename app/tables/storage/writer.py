"""Writes the parts of one new dataset, and deletes them if the dataset is not completed."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import pyarrow as pa

from app.tables.storage.folder import Storage, new_key
from app.tables.storage.stored import Stored, StoredPart


class PartWriter:
    """A context manager that syncs parts on a thread of its own, so that no parser waits for it."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._keys: list[str] = []
        self._syncs: list[Future[None]] = []
        self._syncer = ThreadPoolExecutor(1, "sync-part")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._syncer.shutdown(cancel_futures=True)
        if error:
            # If the storage itself has failed, the first error says so, and the reaper tidies up.
            with suppress(OSError):
                self.storage.delete(self._keys)

    def write(self, batch: pa.RecordBatch) -> StoredPart:
        key = new_key()
        self._keys.append(key)
        self.storage.write(key, batch)
        self._syncs.append(self._syncer.submit(self.storage.sync, key))
        return StoredPart(key=key, rows=len(batch))

    def finish(self, dataset: Stored) -> Stored:
        """Makes the dataset's parts durable, and deletes any others that were written."""
        for sync in self._syncs:
            sync.result()
        self.storage.delete(set(self._keys) - {part.key for part in dataset.parts})
        self.storage.sync_folder()
        return dataset
