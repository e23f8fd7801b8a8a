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
from app.store.idempotency import idempotency
from app.tables import Body, ReadOptions, ingest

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
    database, limit = backend.database, backend.settings.max_upload_bytes
    base, new = None, NewDataset(upload.id, upload.name, None, "")
    if upload.extends is not None:
        found = datasets.find(database, upload.extends, "extends")
        base, name = backend.stored(found.id, "extends"), upload.name or found.name
        succeeds = upload.extends != found.id and name == found.name
        new = replace(new, name=name, extends=found.id, succeeds_base=succeeds)
    checked = _Checksummed(file)
    with _upload_lease(backend) as lease:
        body = file if upload.idempotency_key is None else checked
        stored = ingest(body, upload.options, backend.storage, max_bytes=limit, extends=base)
        own_keys = {part.key for part in stored.parts}
        own_keys -= {part.key for part in (base.parts if base else [])}
        new = replace(new, stored=stored.model_dump_json())
        request = repr((upload.name, upload.extends, checked.size, checked.crc))
        once = idempotency(upload.idempotency_key, request, upload.options.model_dump_json())
        backend.guard.verify()  # The volume may have been unmounted during the upload.
        try:
            added = datasets.add(database, new, lease, once)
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
