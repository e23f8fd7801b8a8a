"""Converts bytes in any supported encoding to UTF-8."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from charset_normalizer import from_bytes

from app.core.errors import InvalidError
from app.tables.formats.source import Source

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_CONTROLS = {*range(32)} - {*b"\t\n\r\f\x1b"}


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(chunks, b"")
    return first, chain([first], chunks)


def utf8_chunks(source: Source) -> Iterator[bytes]:
    first, chunks = peek(_transcode(source))
    head = first[:4096]
    controls = sum(map(head.count, _CONTROLS - {ord(source.options.delimiter or ",")}))
    if controls > 2 and controls > len(head) / 12:
        raise _not_text("It holds binary data")
    yield next(chunks).removeprefix(codecs.BOM_UTF8)
    yield from chunks


def _transcode(source: Source) -> Iterator[bytes]:
    chunks, encoding = source.upload.chunks(), source.options.encoding
    if encoding is None:
        # ASCII reads the same in every candidate, so the choice waits for the first other byte.
        for chunk in chunks:
            if not chunk.isascii():
                following = next(chunks, b"")
                encoding = _detect(chunk + _to_character_end(following), source)
                chunks = chain([chunk, following], chunks)
                break
            yield chunk
        else:
            return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise _not_text(f"It is not all valid {encoding.replace('_', '-')}") from None


def _to_character_end(chunk: bytes) -> bytes:
    """Returns enough of the next chunk to end a sample beside an ASCII byte, at an even length."""
    found = re.match(rb"(?s)(?:..)*?(?:(?=[\0-\x7f])|.[\0-\x7f])", chunk)
    return found[0] if found else chunk


def _detect(sample: bytes, source: Source) -> str:
    # A table is not prose, so the detector's language tests are off and the first valid encoding
    # wins.
    best = from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if source.usual_encoding and (best is None or best.encoding == "cp1252"):
        return source.usual_encoding
    if best is None:
        raise _not_text("It is not UTF-8, UTF-16 or Windows-1252")
    if best.encoding == "cp1252":
        source.note("encoding", "The text is read as Windows-1252. `encoding` names another.")
    return best.encoding


def _not_text(reason: str) -> InvalidError:
    return InvalidError(
        "unreadable_text",
        f"The file cannot be read as text. {reason}. Name its encoding, as in `encoding=cp1252` or "
        "`encoding=utf-16-le`, or send CSV, JSON, xlsx, Parquet or Arrow IPC.",
        "encoding",
    )
