"""Merges the tiny files that many small appends leave at the end of a dataset.

Opening a file costs as much as fitting a few hundred of its rows, and on S3 over a thousand. So an
append merges them, as a log-structured store does. Earlier datasets keep the files that they have.
"""

from app.tables.limits import rows_per_part
from app.tables.storage.parts import concatenated, grouped
from app.tables.storage.scan import scan
from app.tables.storage.stored import StoredPart
from app.tables.storage.writer import PartWriter

_TINY_ROWS = 2_048
_FEWEST_FILES = 8
# A merged file must be several times larger than any of its sources, so that a row is seldom
# copied.
_LEAST_GROWTH = 6


def compacted(parts: list[StoredPart], columns: int, writer: PartWriter) -> list[StoredPart]:
    """Returns parts with the same rows, which begin with as many of the given ones as possible."""
    most_rows = rows_per_part(columns)
    start, total, largest = len(parts), 0, 0
    for place, part in reversed([*enumerate(parts)]):
        total, largest = total + part.rows, max(largest, part.rows)
        if largest > min(_TINY_ROWS, most_rows // 32):
            break
        if len(parts) - place >= _FEWEST_FILES and total >= _LEAST_GROWTH * largest:
            start = place
    merged = [
        writer.write(concatenated([*scan(writer.storage, files)]))
        for files in grouped(parts[start:], most_rows)
    ]
    return parts[:start] + merged
