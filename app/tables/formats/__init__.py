"""Recognizes a file's format by its first bytes. Each format cuts it into pieces of raw columns."""

import re
from collections.abc import Callable, Generator, Iterator

from app.tables.formats.arrow_ipc import read_arrow
from app.tables.formats.delimited import read_delimited
from app.tables.formats.foreign import refuse_foreign
from app.tables.formats.json_tables import looks_like_json, read_json
from app.tables.formats.parquet_file import read_parquet
from app.tables.formats.source import Piece, Source
from app.tables.formats.text import peek, utf8_chunks
from app.tables.formats.workbook import read_workbook

Format = Callable[[Source], Iterator[Piece]]


def read_text(source: Source) -> Iterator[Piece]:
    head, chunks = peek(utf8_chunks(source))
    is_json = source.options.delimiter is None and looks_like_json(head)
    return read_json(source, chunks) if is_json else read_delimited(source, chunks)


# The first pattern that matches the start of the file picks the format.
FORMATS: tuple[tuple[bytes, Format], ...] = (
    (rb"PAR1[\x00-\x08\x15-\x19]", read_parquet),
    (rb"ARROW1\0|\xff\xff\xff\xff", read_arrow),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", read_workbook),
    (rb"", read_text),
)


def read_pieces(source: Source) -> Generator[Piece, None, None]:
    """Yields the pieces in order. A second call yields the same pieces again."""
    head = next(source.upload.chunks(), b"")
    refuse_foreign(head)
    read = next(read for start, read in FORMATS if re.match(start, head))
    yield from read(source)
