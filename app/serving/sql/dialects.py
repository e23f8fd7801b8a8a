"""What SQLite and PostgreSQL spell differently: quoting, reading a column, and the calendar."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from app.core.errors import InvalidError, quoted

DOUBLE = "double precision"
_AS_REGEX = {".": "[.]", "*": ".*"}


@dataclass(frozen=True)
class Dialect:
    """One database's spelling of what the export needs. In a template, {0} is the operand."""

    # `trimmed` gives a column as text, without its outer spaces.
    trimmed: str
    # `plain_number` reads text as a double, and gives NULL unless it is a plain number.
    plain_number: str
    infinity: str
    # `is_finite` is true for a double that is safe to compute with.
    is_finite: str
    # `calendar` has a template for each part of a date, given as days since 1970.
    calendar: Mapping[str, str]
    # `iso_time` spells days since 1970 in ISO 8601, to the second.
    iso_time: str
    least: str
    greatest: str
    # An optimization fence keeps the planner from copying a subquery's expressions to each place
    # that uses them.
    fence: str
    # `raises` says whether an overflow, or a function outside its domain, fails the whole query.
    raises: bool

    def like(self, text: str, glob: str) -> str:
        """`glob` has * for anything, # for a digit, and sets in square brackets."""
        glob = glob.replace("#", "[0-9]")
        if self is SQLITE:
            return f"{text} GLOB '{glob}'"
        pattern = re.sub(r"\[.*?]|[.*]", lambda found: _AS_REGEX.get(found[0], found[0]), glob)
        return f"({text}) ~ '^{pattern}$'"


def _sqlite_part(code: str) -> str:
    return f"CAST(strftime('%{code}', {{0}} + 2440587.5) AS REAL)"


def _postgres_part(field: str) -> str:
    days = "NULLIF(GREATEST(LEAST({0}, 3e6), -1e6), -1e6)"
    moment = f"to_timestamp(round({days} * 86400000) / 1000) AT TIME ZONE 'UTC'"
    return f"CASE WHEN {{0}} < 3e6 THEN CAST(extract({field} FROM {moment}) AS {DOUBLE}) END"


SQLITE = Dialect(
    trimmed="trim({0}, char(32, 9, 10, 13, 160))",
    # A column may hold anything, and CAST alone would read 'abc' as 0.
    plain_number="CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
    infinity="9e999",
    is_finite="abs({0}) < 9e999",
    calendar={
        "year": _sqlite_part("Y"),
        "month": _sqlite_part("m"),
        "day": _sqlite_part("d"),
        "yearday": _sqlite_part("j"),
        "hour": _sqlite_part("H"),
        "minute": _sqlite_part("M"),
        "weekday": f"(({_sqlite_part('w')} + 6) % 7 + 1.0)",
    },
    iso_time="strftime('%Y-%m-%dT%H:%M:%SZ', round({0} * 86400), 'unixepoch')",
    least="min",
    greatest="max",
    fence="LIMIT 1 OFFSET 0",
    raises=False,
)

# A cast raises if it overflows, so the digits and the exponent are bounded.
_PLAIN_NUMBER = "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?0*1?[0-9]?[0-9])?$"
POSTGRESQL = Dialect(
    # A column's own collation may ignore case, or refuse regular expressions.
    trimmed=r"""btrim(CAST({0} AS text) COLLATE "C", E' \t\n\r\u00a0')""",
    plain_number=f"CASE WHEN length({{0}}) < 100 AND {{0}} ~ '{_PLAIN_NUMBER}'"
    f" THEN CAST({{0}} AS {DOUBLE}) END",
    infinity=f"CAST('Infinity' AS {DOUBLE})",
    # NaN counts as larger than any number.
    is_finite="abs({0}) <= 1e300",
    calendar={
        **{field: _postgres_part(field) for field in ("year", "month", "day", "hour", "minute")},
        "yearday": _postgres_part("doy"),
        "weekday": _postgres_part("isodow"),
    },
    iso_time="to_char(to_timestamp(round({0} * 86400)) AT TIME ZONE 'UTC',"
    """ 'YYYY-MM-DD"T"HH24:MI:SS"Z"')""",
    least="LEAST",
    greatest="GREATEST",
    fence="OFFSET 0",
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
    # An E'…' string means the same whatever `standard_conforming_strings` is.
    is_escaped = dialect is POSTGRESQL and "\\" in text
    return "E" + literal.replace("\\", "\\\\") if is_escaped else literal


def number_literal(value: float) -> str:
    """Writes a number with a point or an exponent, so that no division is of integers."""
    if not math.isfinite(value):
        return f"CAST(NULL AS {DOUBLE})"
    text = repr(float(value) + 0.0)
    return f"({text})" if value < 0 else text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise not_expressible(f"{quoted(text)} holds a NUL character")
    return text
