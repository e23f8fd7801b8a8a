"""Reads files into typed columns, and stores them on disk or S3. Everything here is synchronous.

An upload passes through four packages. `formats` cuts the file into *pieces*, which are batches of
consecutive rows. `cells` parses each column of a piece and makes a *survey*, which counts what its
cells show. `columns` adds the evidence up into each column's *reading*, the rules by which its
cells become values. `storage` writes the values as *parts*, one file each.

A *style* is one of the two ways to read a type: a decimal mark, or an order of day and month. A
*misfit* is a cell that a style cannot read. A *notation* is a column's unit or special format, such
as a time of day. A *mark* is text that stands for a gap, such as `NA`, and a *missing code* is a
number that does, such as -999.

Read `datasets/ingest.py` first. `batches.py` reads a file for scoring by the same steps.
"""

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
