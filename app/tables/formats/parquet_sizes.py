"""Finds the uncompressed size of a Parquet file's columns, from its headers alone.

pyarrow allocates whatever a page header asks for, and does not show these headers. Nor can it be
asked where the pages lie, as `RowGroupMetaData.column` aborts the process if the footer is damaged.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from app.tables.formats.thrift import Struct, read_struct

# The field numbers come from parquet.thrift.
_ROW_GROUPS = 4
_COLUMNS, _ROWS = 1, 3
_COLUMN_METADATA = 3
_VALUES, _CHUNK_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 5, 7, 9, 11
_UNPACKED_SIZE, _PACKED_SIZE, _DICTIONARY_HEADER = 2, 3, 7
# Each version of a data page has its own field for its header, and for the encoding within that.
_ENCODINGS = ((5, 2), (8, 4))


@dataclass(frozen=True)
class Chunk:
    """One column of one row group."""

    values: int
    size: int
    dictionary_size: int
    largest_page: int
    encodings: set[int]


@dataclass(frozen=True)
class RowGroup:
    rows: int
    chunks: list[Chunk]


def row_groups(file: IO[bytes]) -> Iterator[RowGroup]:
    """Raises ValueError if the headers are damaged."""
    tail = file.seek(-len(b"sizePAR1"), os.SEEK_END)
    file.seek(tail - int.from_bytes(file.read(4), "little"))
    try:
        for group in read_struct(file)[_ROW_GROUPS]:
            chunks = [_measure(file, column[_COLUMN_METADATA]) for column in group[_COLUMNS]]
            yield RowGroup(int(group[_ROWS]), chunks)
    except (KeyError, TypeError, OverflowError):
        raise ValueError("a header is not valid") from None


def _measure(file: IO[bytes], column: Struct) -> Chunk:
    position = min(filter(None, map(column.get, (_DICTIONARY_OFFSET, _DATA_OFFSET))), default=0)
    end = position + column[_CHUNK_SIZE] if column[_VALUES] else 0
    size = dictionary_size = largest_page = 0
    encodings = set[int]()
    while position < end:
        file.seek(position)
        page = read_struct(file)
        unpacked = abs(page[_UNPACKED_SIZE])
        size += unpacked
        if _DICTIONARY_HEADER in page:
            dictionary_size += unpacked
        else:
            largest_page = max(largest_page, unpacked)
        encodings.update(page[header][field] for header, field in _ENCODINGS if header in page)
        position = file.tell() + abs(page[_PACKED_SIZE])
    return Chunk(abs(column[_VALUES]), size, dictionary_size, largest_page, encodings)
