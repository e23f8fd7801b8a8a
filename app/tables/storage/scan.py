"""Reads a dataset's rows in few batches, though it was appended to a few rows at a time.

Each append looks at all the rows before it, and would open every part again. So small parts are
joined in memory, in pairs, fours, eights and so on, which the next append finds ready.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from app.tables.limits import MIB
from app.tables.storage.cache import Cache
from app.tables.storage.folder import Storage
from app.tables.storage.parts import concatenated, read_part
from app.tables.storage.stored import StoredPart

# Beyond either, a batch's rows cost more than opening it does.
SMALL_ROWS = 8_192
SMALL_BYTES = MIB

_joined: Cache[pa.RecordBatch | None] = Cache(32 * MIB, max_entries=4096, idle_seconds=60)


def scan(storage: Storage, parts: Sequence[StoredPart]) -> Iterator[pa.RecordBatch]:
    """`parts` follow one another in a dataset. Their rows come in order."""
    is_power_of_two = len(parts).bit_count() == 1
    if is_power_of_two and (batch := _join(storage, parts)) is not None:
        yield batch
    elif len(parts) == 1:
        yield read_part(storage, parts[0].key)
    elif parts:
        for half in _halves(parts):
            yield from scan(storage, half)


def _join(storage: Storage, parts: Sequence[StoredPart]) -> pa.RecordBatch | None:
    """None unless they are small."""

    def load() -> tuple[pa.RecordBatch | None, int]:
        if len(parts) == 1:
            file = storage.map(parts[0].key)
            if file.size > SMALL_BYTES:
                return None, 0
            # A copy, so that a deleted file is not held open.
            return pa.ipc.open_file(pa.py_buffer(file.to_pybytes())).get_batch(0), file.size
        halves = [half for each in _halves(parts) if (half := _join(storage, each)) is not None]
        if len(halves) < 2 or sum(half.nbytes for half in halves) > SMALL_BYTES:
            return None, 0
        both = concatenated(halves)
        return both, both.nbytes

    if sum(part.rows for part in parts) > SMALL_ROWS:
        return None
    # A part has the same ones before it in every dataset, so the two ends tell the rest.
    return _joined.get(f"{storage.root}/{parts[0].key}-{parts[-1].key}", load)


def _halves(parts: Sequence[StoredPart]) -> tuple[Sequence[StoredPart], Sequence[StoredPart]]:
    first = 2 ** ((len(parts) - 1).bit_length() - 1)
    return parts[:first], parts[first:]
