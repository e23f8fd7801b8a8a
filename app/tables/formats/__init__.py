"""File formats, told apart by their first bytes. Each cuts a file into pieces of raw columns."""

import re
from collections.abc import Callable, Generator, Iterator

from app.core.errors import InvalidError
from app.tables.formats.arrow_ipc import read_arrow
from app.tables.formats.delimited import read_delimited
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


def _refuse(what: str) -> Format:
    def read(source: Source) -> Iterator[Piece]:
        raise InvalidError(
            "unsupported_format",
            f"The file is {what}. Send delimited text, JSON or JSON Lines (plain or gzipped), an "
            "xlsx workbook, Parquet or Arrow IPC.",
        )

    return read


# The first pattern that matches the start of the file picks the format.
FORMATS: tuple[tuple[bytes, Format], ...] = (
    (rb"PAR1[\x00-\x08\x15-\x19]", read_parquet),
    (rb"ARROW1\0|\xff\xff\xff\xff", read_arrow),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", read_workbook),
    (rb"%PDF-", _refuse("a PDF document")),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)\b", _refuse("HTML or XML")),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b", _refuse("compressed another way")),
    (rb"(?s).{257}ustar[\0 ]", _refuse("a tar archive")),
    (rb"", read_text),
)


def read_pieces(source: Source) -> Generator[Piece, None, None]:
    """The pieces in order. A second call gives the same pieces again."""
    head = next(source.upload.chunks(), b"")
    read = next(read for start, read in FORMATS if re.match(start, head))
    yield from read(source)
