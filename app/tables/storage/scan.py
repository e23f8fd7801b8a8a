"""Reads a dataset's rows in a few batches, even if they were appended a few at a time.

Each append reads all the earlier rows, and would otherwise open every part again. So small parts
are joined in memory in pairs, fours, eights and so on, and the next append finds them cached.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from app.cancellation import raise_if_cancelled
from app.tables.limits import MIB
from app.tables.storage.cache import Cache
from app.tables.storage.folder import Storage
from app.tables.storage.parts import concatenated, read_part
from app.tables.storage.stored import StoredPart

# Past either limit, reading a batch's rows costs more than opening it.
SMALL_ROWS = 8_192
SMALL_BYTES = MIB

_joined: Cache[pa.RecordBatch | None] = Cache(32 * MIB, max_entries=4096, idle_seconds=60)


def scan(storage: Storage, parts: Sequence[StoredPart]) -> Iterator[pa.RecordBatch]:
    """Yields the rows in order. `parts` must be consecutive parts of one dataset."""
    raise_if_cancelled()
    is_power_of_two = len(parts).bit_count() == 1
    if is_power_of_two and (batch := _join(storage, parts)) is not None:
        yield batch
    elif len(parts) == 1:
        yield read_part(storage, parts[0].key)
    elif parts:
        for half in _halves(parts):
            yield from scan(storage, half)


def _join(storage: Storage, parts: Sequence[StoredPart]) -> pa.RecordBatch | None:
    """Returns the parts as one batch, or None if they are not small."""

    def load() -> tuple[pa.RecordBatch | None, int]:
        if len(parts) == 1:
            file = storage.map(parts[0].key)
            if file.size > SMALL_BYTES:
                return None, 0
            # The bytes are copied, so that a deleted file is not held open.
            return pa.ipc.open_file(pa.py_buffer(file.to_pybytes())).get_batch(0), file.size
        halves = [half for each in _halves(parts) if (half := _join(storage, each)) is not None]
        if len(halves) < 2 or sum(half.nbytes for half in halves) > SMALL_BYTES:
            return None, 0
        both = concatenated(halves)
        return both, both.nbytes

    if sum(part.rows for part in parts) > SMALL_ROWS:
        return None
    # A part has the same predecessors in every dataset, so the two ends identify the rest.
    return _joined.get(f"{storage.root}/{parts[0].key}-{parts[-1].key}", load)


def _halves(parts: Sequence[StoredPart]) -> tuple[Sequence[StoredPart], Sequence[StoredPart]]:
    first = 2 ** ((len(parts) - 1).bit_length() - 1)
    return parts[:first], parts[first:]
