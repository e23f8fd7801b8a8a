"""Reads and writes JSON a piece at a time.

One call into a parser holds the interpreter's lock until it returns, whichever thread makes it.
Short calls let the event loop answer others in between.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from app.cancellation import raise_if_cancelled
from app.core.errors import InvalidError

PIECE_BYTES = 2**17
PIECE_VALUES = 2**13
NULL = msgspec.Raw(b"null")

Decoded = TypeVar("Decoded")

_ENCODER = msgspec.json.Encoder()
_COMMA = re.compile(rb",")
_COMMA_AFTER_OBJECT = re.compile(rb"\}\s*+,")
_TEXT_OR_CONSTANT = re.compile(
    rb'(?:"(?:[^"\\]++|\\.)*+"?|[^"NI]++){1,1000}+|(NaN|Infinity)', re.DOTALL
)


def decode_body(decoder: msgspec.json.Decoder[Decoded], body: bytes) -> Decoded:
    """Decodes a request's body. JSON of the wrong shape raises msgspec's ValidationError."""
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return decoder.decode(_repaired(body))
    except msgspec.ValidationError:
        raise
    except (ValueError, RecursionError) as error:
        raise _invalid(error if body else "it is empty") from None


def _repaired(body: bytes) -> bytes:
    """Removes a byte order mark, and replaces the NaN and Infinity that Python writes with 1e999.

    That number parses, so it can be refused with its row and column.
    """
    body = body.removeprefix(b"\xef\xbb\xbf")
    return _TEXT_OR_CONSTANT.sub(lambda found: b"1e999" if found[1] else found[0], body)


def decode(text: bytes | msgspec.Raw) -> Any:
    """Decodes to plain Python values. A number too large for a float may become infinity."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.ValidationError:
            return json.loads(bytes(text), parse_int=float)
    except (ValueError, RecursionError) as error:
        raise _invalid(error) from None


def _invalid(cause: object) -> InvalidError:
    return InvalidError("invalid_json", f"The body is not valid JSON: {cause}.")


def is_array(text: msgspec.Raw) -> bool:
    return memoryview(text)[0] == ord("[")


def array_pieces(array: msgspec.Raw, *, checked: bool = True) -> Iterator[bytes]:
    """Splits a well-formed array into shorter arrays with the same items.

    Unless `checked`, a cut may fall inside an item, and that piece then fails to decode.
    """
    items = memoryview(array)[1:-1]
    comma = _COMMA_AFTER_OBJECT if bytes(items[:100]).lstrip()[:1] == b"{" else _COMMA
    start, length = 0, PIECE_BYTES
    while cut := comma.search(items, start + length):
        raise_if_cancelled()
        piece = b"".join([b"[", items[start : cut.end() - 1], b"]"])
        # A cut inside an item leaves a string or a bracket open.
        if not checked or _is_well_formed(piece):
            yield piece
            start, length = cut.end(), PIECE_BYTES
        else:
            length = len(piece) + len(piece) // 8
    yield b"".join([b"[", items[start:], b"]"])


def _is_well_formed(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def object_maker(keys: Sequence[str]) -> Callable[..., object]:
    """Returns a constructor whose results msgspec encodes as objects with these keys."""
    fields = {f"field_{place}": key for place, key in enumerate(keys)}
    try:
        # A struct is several times quicker to make and to encode than a dict.
        return msgspec.defstruct("Object", fields, rename=fields, gc=False)
    except ValueError:  # msgspec takes no name with a quote or a backslash.
        return lambda *values: dict(zip(keys, values, strict=True))


def encoded_array(size: int, items: Callable[[slice], list[Any]], width: int = 1) -> msgspec.Raw:
    """Encodes an array in pieces. `items(rows)` returns items of about `width` values each."""
    step = max(PIECE_VALUES // width, 1)
    text = bytearray(b"[]")
    for start in range(0, size, step):
        raise_if_cancelled()
        # Each piece is written over the last one's closing bracket.
        seam = len(text) - 1 if start else 0
        _ENCODER.encode_into(items(slice(start, min(start + step, size))), text, seam)
        text[seam] = ord("," if start else "[")
    return msgspec.Raw(text)
