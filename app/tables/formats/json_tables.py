"""JSON Lines, which is streamed, and the shapes of a JSON document, which are read whole."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import msgspec
import pyarrow as pa

from app.core.errors import InvalidError, TooLargeError, quoted
from app.tables.formats.source import Piece, Source, from_python, usable_names
from app.tables.formats.text import peek
from app.tables.limits import (
    MAX_JSON_BYTES,
    MAX_JSON_DEPTH,
    MAX_ROW_BYTES,
    MIB,
    check_size,
    check_width,
    rows_per_part,
)

# A CSV header may start with "[id]". Comments and code fences are matched so as to be refused.
_START = re.compile(
    rb"\s*+(?:(?://|```)[^\r\n]*+\s*+)*+"
    rb'(?:\{\s*+(?:["\'}]|\w+:|\Z)|\[\s*+(?:[\[{]|[^\]]*+\]?\s*+\Z))'
)
_LINES = re.compile(rb"\s*+\{[^\r\n]*\}[ \t,]*+[\r\n]\s*+\{")
# Decoded objects take several times the room of their text.
_LINES_PIECE_BYTES = 8 * MIB
_SHAPES = (
    'Send `[{"a": 1}, …]`, `{"rows": [{"a": 1}, …]}`, `{"columns": {"a": [1, …]}}`, or one '
    "object a line."
)


def looks_like_json(head: bytes) -> bool:
    return _START.match(head) is not None


def read_json(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    head, chunks = peek(chunks)
    if _LINES.match(head):
        return _read_lines(source, chunks)
    data = bytearray()
    for chunk in chunks:
        data += chunk
        advice = "Send JSON Lines, CSV or Parquet, which are streamed."
        check_size(len(data), MAX_JSON_BYTES, "The JSON document", advice)
    return _read_document(_decode(data, 1), source)


def _read_document(document: Any, source: Source) -> Iterator[Piece]:
    if isinstance(document, dict):
        if isinstance(document.get("columns"), dict):
            return _column_pieces(document["columns"], source)
        if isinstance(document.get("rows"), list):
            document = document["rows"]
        elif any(isinstance(value, list | dict) for value in document.values()):
            _check_depth([document])
            raise _shape_error(
                "The JSON object has neither `rows` nor `columns` in the right form."
            )
        else:
            document = [document]  # JSON Lines, with one line
    _check_objects(document)
    step = rows_per_part(max(map(len, document), default=1))
    starts = range(0, len(document), step)
    return (partial(_from_rows, document[start : start + step], source) for start in starts)


def _column_pieces(columns: Mapping[str, Any], source: Source) -> Iterator[Piece]:
    rows = None
    for name, values in columns.items():
        if not isinstance(values, list):
            raise _shape_error(f"Column {quoted(name)} is not a list.")
        if rows is not None and len(values) != rows:
            raise InvalidError(
                "ragged_columns",
                f"Column {quoted(name)} has {len(values):,} values, but those before it have "
                f"{rows:,}. Write `null` for a gap.",
            )
        rows = len(values)
    step = rows_per_part(len(columns))
    for start in range(0, rows or 1, step):
        some = {name: values[start : start + step] for name, values in columns.items()}
        yield partial(_from_columns, some, source)


def _read_lines(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    data, line = bytearray(), 1
    for chunk in chunks:
        data += chunk
        if len(data) >= _LINES_PIECE_BYTES:
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
            check_size(len(data) - end, MAX_ROW_BYTES, "A line", "Put one object on each line.")
            lines = bytes(data[:end]).splitlines()
            del data[:end]
            yield partial(_from_lines, lines, line, source)
            line += len(lines)
    yield partial(_from_lines, bytes(data).splitlines(), line, source)


def _from_lines(lines: Sequence[bytes], first: int, source: Source) -> pa.Table:
    rows = []
    for line, text in enumerate(lines, first):
        if text.strip():
            rows.append(_decode(text, line))
            if not isinstance(rows[-1], dict):
                raise _shape_error(f"Line {line} is not an object.")
    return _from_rows(rows, source)


def _decode(data: bytes | bytearray, line: int) -> Any:
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            # Slower, but it takes the NaN and Infinity that Python writes, and locates a fault.
            return json.loads(data.decode())
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise InvalidError(
            "invalid_json",
            f"The JSON is not valid on line {line + error.lineno - 1}, near {quoted(near)}: "
            f"{error.msg}. JSON has no comments, single quotes or trailing commas.",
        ) from None
    except ValueError:
        raise InvalidError("invalid_json", "The JSON holds a number too long to read.") from None
    except RecursionError:
        raise _depth_error() from None


def _check_objects(rows: Sequence[Any]) -> None:
    if set(map(type, rows)) - {dict}:
        index = next(index for index, row in enumerate(rows) if not isinstance(row, dict))
        _check_depth([rows[index]])
        raise _shape_error(f"Row {index} is not an object.")


def _from_rows(rows: Sequence[dict[str, Any]], source: Source) -> pa.Table:
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(keys))
    if len(rows) * len(keys) > max(4_000_000, 50 * sum(map(len, rows))):
        raise TooLargeError(
            "too_sparse",
            f"The objects have {len(keys):,} different keys, and each has under a fiftieth of "
            "them. Give every row the same keys.",
        )
    if not keys:
        return pa.table({"_": pa.nulls(len(rows))}).select([])
    return _from_columns({key: list(map(dict.get, rows, repeat(key))) for key in keys}, source)


def _from_columns(columns: Mapping[str, Sequence[Any]], source: Source) -> pa.Table:
    try:
        arrays = [from_python(values) for values in columns.values()]
        "".join(columns).encode()
    except UnicodeEncodeError:
        raise InvalidError(
            "invalid_json", "The JSON holds half of a surrogate pair, which is no character."
        ) from None
    for array, values in zip(arrays, columns.values(), strict=True):
        if pa.types.is_nested(array.type):
            _check_depth(values)
    return pa.table(arrays, usable_names(list(columns), source))


def _check_depth(values: Sequence[Any]) -> None:
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [value for value in values if isinstance(value, list | dict)]
        if not nested:
            return
        values = [item for v in nested for item in (v.values() if isinstance(v, dict) else v)]
    raise _depth_error()


def _depth_error() -> TooLargeError:
    return TooLargeError(
        "too_deep", f"The JSON is nested more than {MAX_JSON_DEPTH} levels deep. {_SHAPES}"
    )


def _shape_error(fault: str) -> InvalidError:
    return InvalidError("not_a_table", f"{fault} {_SHAPES}")
