"""Reads files into typed columns, and stores them on disk or S3. Everything here is synchronous."""

from app.tables.batches import read_as
from app.tables.datasets.derive import derive
from app.tables.datasets.ingest import ingest
from app.tables.formats.upload import Body
from app.tables.options import Derivation, ReadOptions
from app.tables.parsing.dates import format_timestamp, parse_timestamp
from app.tables.reconcile import (
    check_meanings,
    readings_of,
    reconciled,
    retyped,
    with_stored_numbers,
)
from app.tables.storage.folder import Storage, new_key
from app.tables.storage.parts import count_files, is_whole_part, open_table, read_rows
from app.tables.storage.stored import DatasetNote, Outline, Stored
from app.tables.storage.values import count_values

__all__ = [
    "Body",
    "DatasetNote",
    "Derivation",
    "Outline",
    "ReadOptions",
    "Storage",
    "Stored",
    "check_meanings",
    "count_files",
    "count_values",
    "derive",
    "format_timestamp",
    "ingest",
    "is_whole_part",
    "new_key",
    "open_table",
    "parse_timestamp",
    "read_as",
    "read_rows",
    "readings_of",
    "reconciled",
    "retyped",
    "with_stored_numbers",
]
