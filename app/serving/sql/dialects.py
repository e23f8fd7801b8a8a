"""What SQLite and PostgreSQL spell differently: quoting, reading a column, and the calendar."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from app.core.errors import InvalidError, quoted
from app.core.table import ColumnType

DOUBLE = "double precision"
_BOOLEAN = (
    "CASE lower(CAST({0} AS text)) WHEN 'true' THEN 1.0 WHEN '1' THEN 1.0 WHEN '1.0' THEN 1.0"
    " WHEN 'false' THEN 0.0 WHEN '0' THEN 0.0 WHEN '0.0' THEN 0.0 END"
)


@dataclass(frozen=True)
class Dialect:
    """The strings are templates, with {0} for their operand."""

    # A column as a double or as text. A gap reads as NULL.
    reads: Mapping[ColumnType, str]
    # True for a cell that is neither a gap nor of the wrong type.
    is_sound: Mapping[ColumnType, str]
    # Parts of a date that is given in days since 1970.
    calendar: Mapping[str, str]
    least: str
    greatest: str
    # Keeps the planner from copying a subquery's expressions into each place that uses them.
    fence: str
    by_code_point: str
    # Whether an overflow, or a function outside its domain, fails the whole query.
    raises: bool


def _reads(number: str, timestamp: str, text: str) -> dict[ColumnType, str]:
    boolean = f"CAST({_BOOLEAN} AS {DOUBLE})"
    return {"number": number, "boolean": boolean, "timestamp": timestamp, "text": text}


def _sqlite_part(code: str) -> str:
    return f"CAST(strftime('%{code}', {{0}} + 2440587.5) AS REAL)"


def _postgres_part(field: str) -> str:
    days = "NULLIF(GREATEST(LEAST({0}, 3e6), -1e6), -1e6)"
    moment = f"to_timestamp(round({days} * 86400000) / 1000) AT TIME ZONE 'UTC'"
    return f"CASE WHEN {{0}} < 3e6 THEN CAST(extract({field} FROM {moment}) AS {DOUBLE}) END"


_SQLITE_TEXT = "NULLIF(trim({0}, char(32, 9, 10, 13, 160)), '')"
SQLITE = Dialect(
    reads=_reads(
        "CAST(NULLIF({0}, '') AS REAL)",
        "(round((julianday({0}) - 2440587.5) * 86400000) / 86400000)",
        _SQLITE_TEXT,
    ),
    is_sound={
        # A column may hold anything, and CAST alone would read 'abc' as 0.
        "number": "CAST({0} AS NUMERIC) = {0} AND abs(CAST({0} AS REAL)) < 9e999",
        "boolean": f"{_BOOLEAN} IS NOT NULL",
        "timestamp": "date({0}) IS NOT NULL"
        " AND date(substr({0}, 1, 10), '+0 days') = substr({0}, 1, 10)",
        "text": f"{_SQLITE_TEXT} IS NOT NULL",
    },
    calendar={
        "year": _sqlite_part("Y"),
        "month": _sqlite_part("m"),
        "day": _sqlite_part("d"),
        "hour": _sqlite_part("H"),
        "weekday": f"(({_sqlite_part('w')} + 6) % 7 + 1.0)",
    },
    least="min",
    greatest="max",
    fence="LIMIT 1 OFFSET 0",
    by_code_point="",
    raises=False,
)

_POSTGRES_TEXT = r"NULLIF(btrim(CAST({0} AS text), E' \t\n\r\u00a0'), '')"
POSTGRESQL = Dialect(
    reads=_reads(
        f"CAST({{0}} AS {DOUBLE})",
        f"(CAST(extract(epoch FROM {{0}}) AS {DOUBLE}) / 86400)",
        _POSTGRES_TEXT,
    ),
    is_sound={
        # NaN counts as larger than any number.
        "number": f"abs(CAST({{0}} AS {DOUBLE})) <= 1e300",
        "boolean": f"{_BOOLEAN} IS NOT NULL",
        "timestamp": "isfinite({0})",
        "text": f"{_POSTGRES_TEXT} IS NOT NULL",
    },
    calendar={
        **{field: _postgres_part(field) for field in ("year", "month", "day", "hour")},
        "weekday": _postgres_part("isodow"),
    },
    least="LEAST",
    greatest="GREATEST",
    fence="OFFSET 0",
    by_code_point=' COLLATE "C"',
    raises=True,
)

DIALECTS = {"sqlite": SQLITE, "postgresql": POSTGRESQL}


def not_expressible(reason: str) -> InvalidError:
    detail = f"This model cannot be written as SQL: {reason}. Use `format=json` or /predict/file."
    return InvalidError("not_expressible", detail, "format")


def identifier(name: str) -> str:
    return '"' + _without_nul(name).replace('"', '""') + '"'


def text_literal(text: str, dialect: Dialect) -> str:
    literal = "'" + _without_nul(text).replace("'", "''") + "'"
    # This form means the same whatever `standard_conforming_strings` is.
    is_escaped = dialect is POSTGRESQL and "\\" in text
    return "E" + literal.replace("\\", "\\\\") if is_escaped else literal


def number_literal(value: float) -> str:
    """Always with a point or an exponent, so that no division is of integers."""
    if not math.isfinite(value):
        return f"CAST(NULL AS {DOUBLE})"
    text = repr(float(value) + 0.0)
    return f"({text})" if value < 0 else text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise not_expressible(f"{quoted(text)} holds a NUL character")
    return text
