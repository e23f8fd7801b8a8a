"""Turns a file into a dataset. The parts are written first, and the row that lists them last."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from app.backend import Backend
from app.core.errors import FitlineError
from app.store import datasets, parts, uploads
from app.store.datasets import Dataset, NewDataset
from app.store.errors import UnavailableError
from app.store.idempotency import Idempotency, idempotency
from app.store.schema import new_id
from app.tables import Body, Derivation, ReadOptions, Stored, derive, ingest

HEARTBEAT_SECONDS = 1


@dataclass(frozen=True)
class Upload:
    """The details of a request to add a dataset."""

    id: str
    name: str | None
    options: ReadOptions
    extends: str | None = None
    idempotency_key: str | None = None


def add_dataset(backend: Backend, upload: Upload, file: Body) -> Dataset:
    """Returns the new dataset, or the earlier one with this upload's key. It blocks on `file`."""
    limit = backend.settings.max_upload_bytes
    base, new = None, NewDataset(upload.id, upload.name, None, "")
    if upload.extends is not None:
        found = datasets.find(backend.database, upload.extends, "extends")
        base = backend.stored(found.id, "extends")
        new = replace(_named_after(found, upload.extends, new), extends=found.id)
    checked = _Checksummed(file)
    with _upload_lease(backend) as lease:
        body = file if upload.idempotency_key is None else checked
        stored = ingest(body, upload.options, backend.storage, max_bytes=limit, extends=base)
        request = repr((upload.name, upload.extends, checked.size, checked.crc))
        once = idempotency(upload.idempotency_key, request, upload.options.model_dump_json())
        return _commit(backend, new, stored, base, lease, once)


def derive_dataset(
    backend: Backend, source: str, name: str | None, changes: Derivation, key: str | None
) -> Dataset:
    """Returns a new dataset made from `source`, or the earlier one with this idempotency key."""
    found = datasets.find(backend.database, source, "id")
    base, new = backend.stored(found.id), NewDataset(new_id(), name, None, "")
    with _upload_lease(backend) as lease:
        try:
            stored = derive(base, changes, backend.storage)
        except FileNotFoundError:
            # A source that was deleted meanwhile is a 404, which `get` raises.
            datasets.get(backend.database, found.id)
            raise
        stored = stored.model_copy(update={"derived_from": found.id})
        once = idempotency(key, repr((name, source)), changes.model_dump_json())
        return _commit(backend, _named_after(found, source, new), stored, base, lease, once)


def _named_after(base: Dataset, asked_as: str, new: NewDataset) -> NewDataset:
    """Gives a new dataset its base's name by default.

    `asked_as` is the id or name by which the request gave the base. If it is the name, the new
    dataset succeeds the base, and is refused if another has taken that name meanwhile.
    """
    name = new.name or base.name
    takes_over = asked_as != base.id and name == base.name
    return replace(new, name=name, succeeds=base.id if takes_over else None)


def _commit(
    backend: Backend,
    new: NewDataset,
    stored: Stored,
    base: Stored | None,
    lease: str,
    once: Idempotency | None,
) -> Dataset:
    database = backend.database
    own_keys = {part.key for part in stored.parts}
    own_keys -= {part.key for part in (base.parts if base else [])}
    backend.guard.verify()  # The volume may have been unmounted during the upload.
    try:
        added = datasets.add(database, replace(new, stored=stored.model_dump_json()), lease, once)
    except UnavailableError:
        # The commit may have gone through, so the files are left for the reaper to judge.
        raise
    except FitlineError:
        backend.storage.delete(own_keys)
        raise
    if once and parts.unlisted(database, own_keys):  # An earlier try made the dataset.
        backend.storage.delete(own_keys)
        uploads.forget(database, [lease])
    return added


@contextmanager
def _upload_lease(backend: Backend) -> Iterator[str]:
    """Verifies the storage, and keeps the reaper off new files until the lease lapses."""
    database, done = backend.database, threading.Event()
    upload = uploads.begin(database, backend.guard.verify(for_upload=True))

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(UnavailableError):
                uploads.beat(database, upload)

    threading.Thread(target=beat, name="upload", daemon=True).start()
    try:
        yield upload
    except OSError:
        backend.guard.note_failed_write()
        raise
    except UnavailableError:
        raise
    except FitlineError:
        uploads.forget(database, [upload])
        raise
    finally:
        done.set()


class _Checksummed:
    """Checksums a file to recognize a retry. A CRC keeps up with the network, and SHA may not."""

    def __init__(self, file: Body) -> None:
        self._file = file
        self.size = self.crc = 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._file:
            self.size += len(chunk)
            self.crc = zlib.crc32(chunk, self.crc)
            yield chunk
