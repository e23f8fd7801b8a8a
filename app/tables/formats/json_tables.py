"""Reads JSON Lines as a stream, and a JSON document as a whole."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from app.core.errors import InvalidError, TooLargeError, quoted
from app.tables.arrays import Array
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
_LINES = re.compile(rb"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")
# Decoded objects take several times the room of their text.
_LINES_PIECE_BYTES = 8 * MIB
_SAMPLE_ROWS = 200
_SHAPES = (
    'Send `[{"a": 1}, …]`, `{"rows": [{"a": 1}, …]}`, `{"columns": {"a": [1, …]}}`, or one '
    "object a line."
)


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[msgspec.Raw]


# Rows are split without being decoded, so that each piece can decode its own.
_split_rows = msgspec.json.Decoder(list[msgspec.Raw] | _Wrapped).decode


def looks_like_json(head: bytes) -> bool:
    return _START.match(head) is not None


def read_json(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    def load(piece: Piece) -> pa.Table:
        table = piece()
        names = usable_names(table.column_names, source)
        return table.rename_columns(names) if names else table

    head, chunks = peek(chunks)
    pieces = (_read_lines if _LINES.match(head) else _read_document)(source, chunks)
    return (partial(load, piece) for piece in pieces)


def _read_document(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        advice = "Send JSON Lines, CSV or Parquet, which are streamed."
        check_size(len(data), MAX_JSON_BYTES, "The JSON document", advice)
    try:
        document = _split_rows(data)
    except (msgspec.DecodeError, RecursionError):
        return _decoded_pieces(source, _decode(data, 1))
    texts = document.rows if isinstance(document, _Wrapped) else document
    longest = _decode(bytes(max(texts, key=len, default=b"{}")), 1)
    step = rows_per_part(len(longest) if isinstance(longest, dict) else 1)
    starts = range(0, len(texts), step)
    return (partial(_from_texts, source, texts[at : at + step], "Row", at) for at in starts)


def _decoded_pieces(source: Source, document: Any) -> Iterator[Piece]:
    if isinstance(document, dict):
        if isinstance(document.get("columns"), dict):
            return _column_pieces(source, document["columns"])
        if isinstance(document.get("rows"), list):
            document = document["rows"]
        elif any(isinstance(value, list | dict) for value in document.values()):
            _check_depth([document])
            raise _shape_error(
                "The JSON object has neither `rows` nor `columns` in the right form."
            )
        else:
            document = [document]  # A flat object is JSON Lines with a single line.
    rows = [_as_object(row, "Row", number) for number, row in enumerate(document)]
    step = rows_per_part(max(map(len, rows), default=1))
    return (partial(_from_rows, source, rows[at : at + step]) for at in range(0, len(rows), step))


def _column_pieces(source: Source, columns: Mapping[str, Any]) -> Iterator[Piece]:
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
        yield partial(_from_columns, source, some)


def _read_lines(source: Source, chunks: Iterator[bytes]) -> Iterator[Piece]:
    data, line = bytearray(), 1
    for chunk in chunks:
        data += chunk
        if len(data) >= _LINES_PIECE_BYTES:
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
            check_size(len(data) - end, MAX_ROW_BYTES, "A line", "Put one object on each line.")
            lines = bytes(data[:end]).splitlines()
            del data[:end]
            yield partial(_from_texts, source, lines, "Line", line)
            line += len(lines)
    yield partial(_from_texts, source, bytes(data).splitlines(), "Line", line)


def _from_texts(source: Source, texts: Sequence[Any], unit: str, first: int) -> pa.Table:
    """Parses texts that are each a row or blank. Messages count them in `unit`s, from `first`."""

    def decode(some: Sequence[Any]) -> pa.Table:
        rows = []
        for number, text in enumerate(map(bytes, some), first):
            if text.strip():
                rows.append(_as_object(_decode(text, number), unit, number))
        return _from_rows(source, rows)

    table = decode(texts[:_SAMPLE_ROWS])
    if len(texts) > _SAMPLE_ROWS:
        table = _parse_alike(texts, table.schema) or decode(texts)
    return table


def _parse_alike(texts: Sequence[Any], schema: pa.Schema) -> pa.Table | None:
    """Uses Arrow's far quicker parser, or returns None unless all the rows fit this schema."""
    data = b"\n".join(texts)
    is_sparse = len(texts) * len(schema) > len(data)
    if is_sparse or any(map(pa.types.is_nested, schema.types)):
        return None
    options = arrow_json.ParseOptions(schema, True, unexpected_field_behavior="error")
    file: Any = pa.BufferReader(data)
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(file, parse_options=options)
        floats = [column for column in table.columns if column.type == pa.float64()]
        # A whole number this large may have been rounded.
        is_exact = all((pc.max(pc.abs(column)).as_py() or 0) < 2**53 for column in floats)
        if is_exact and len(table) == len(texts):
            return table
    return None


def _decode(data: bytes | bytearray, line: int) -> Any:
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            # Python's slower parser takes the NaN and Infinity that it writes, and locates errors.
            return json.loads(data.decode())
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20].replace("\n", " ")
        raise InvalidError(
            "invalid_json",
            f"The JSON is not valid on line {line + error.lineno - 1}, near {quoted(near)}: "
            f"{error.msg}. JSON has no comments, code fences, single quotes or trailing commas.",
        ) from None
    except ValueError:
        raise InvalidError("invalid_json", "The JSON holds a number too long to read.") from None
    except RecursionError:
        raise _depth_error() from None


def _as_object(row: Any, unit: str, number: int) -> Any:
    if not isinstance(row, dict):
        _check_depth([row])
        raise _shape_error(f"{unit} {number} is not an object.")
    return row


def _from_rows(source: Source, rows: Sequence[dict[str, Any]]) -> pa.Table:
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
    return _from_columns(source, {key: list(map(dict.get, rows, repeat(key))) for key in keys})


def _from_columns(source: Source, columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    try:
        arrays = [_from_values(source, values) for values in columns.values()]
        "".join(columns).encode()
    except UnicodeEncodeError:
        raise InvalidError(
            "invalid_json", "The JSON holds half of a surrogate pair, which is no character."
        ) from None
    return pa.table(arrays, list(columns))


def _from_values(source: Source, values: Sequence[Any]) -> Array:
    array = from_python(values, source.options.decimal)
    if not pa.types.is_nested(array.type):
        return array
    _check_depth(values)
    if not source.every_row or all(isinstance(value, list | dict | None) for value in values):
        return array
    # When rows are scored, a list among plain values must fail only its own row.
    plain = [json.dumps(value) if isinstance(value, list | dict) else value for value in values]
    return from_python(plain, source.options.decimal)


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
