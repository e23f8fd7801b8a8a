"""What a cell means to a column that has been read before: in a model, or in a dataset.

A cell may be well formed and still not on the column's scale, as 12% is not among fractions. A
`…_conflict` function says why not, in words that follow the cell, or gives None.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from app.core.errors import quoted
from app.core.reading import ColumnType, Reading
from app.core.table import Labels
from app.tables.parsing import dates, numbers
from app.tables.parsing.missing import MARKS, missing_numbers
from app.tables.parsing.zones import zone_of

# pandas writes 501.0 for a whole number in a column with gaps.
CODE = r"^([0-9]+)(?:\.0)?$"

_code = re.compile(CODE).match
# Python's `float` would also take "nan", "1_000" and other scripts' digits.
_plain = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?").fullmatch
_one_point = re.compile(r"[+-]?[1-9]\.[0-9]{3}").fullmatch
_has_comma = re.compile("[,，]").search
_infinite = re.compile(r"(?i)[+-]?inf(?:inity)?").fullmatch
# A program that writes NaN has more likely gone wrong than met a gap.
GAP_MARKS = MARKS - {"nan", "-nan"}
BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


def read_value(cell: str, reading: Reading) -> float | None:
    """A clean cell as a number, boolean or timestamp: NaN for a gap, and None if it is neither."""
    if not cell or cell in reading.gaps or cell in reading.missing:
        return math.nan
    if not reading.verbatim and cell.lower() in GAP_MARKS:
        return math.nan
    if reading.type == "boolean":
        return BOOLEANS.get(cell.lower())
    if reading.type == "timestamp":
        days = dates.parse_timestamp(cell, reading.date_order)
        if reading.zone is None and cell[-1].isdigit():  # It has a year, and any zone will do.
            return days
        return None if days is None or zone_conflict(zone_of(cell), reading) else days
    value = _read_number(cell, reading)
    if value is None or math.isinf(value):
        return math.nan if reading.infinities and _infinite(cell) else None
    return math.nan if reading.missing and value in missing_numbers(reading.missing) else value


def _read_number(cell: str, reading: Reading) -> float | None:
    value = None
    if _plain(cell) and not points_group_thousands(reading):
        return None if reading.decimal == "," and ambiguity(cell, reading) else float(cell)
    if (
        reading.formatted
        and (reading.decimal or not _has_comma(cell))
        and not conflict(cell, reading)
    ):
        value = numbers.parse_number(cell, reading.decimal or ".")
    return float(cell) if value is None and _plain(cell) else value


def points_group_thousands(reading: Reading) -> bool:
    """Programs write 1.400 for 1.4, so it is 1400 only where the column has had such amounts."""
    return reading.decimal == "," and (reading.largest or 0) >= 1000


def ambiguous_below(reading: Reading) -> float:
    """Short of such amounts, 1.400 may be either if 1400 is within ten times the largest."""
    is_short = reading.decimal == "," and not points_group_thousands(reading)
    return (reading.largest or 0) / 100 if is_short else 0


def ambiguity(cell: str, reading: Reading) -> str | None:
    """Of a cell on its own, with no file around it to show what a point is."""
    if not (_one_point(cell) and abs(float(cell)) < ambiguous_below(reading)):
        return None
    return (
        f"could be {float(cell):g} or {1000 * float(cell):g}, as the column had a decimal comma. "
        "Send the number without quotes"
    )


def read_level(cell: str, reading: Reading) -> str:
    """A clean cell as a level of text, or "" for a gap."""
    is_mark = cell.lower() in MARKS and cell not in reading.kept
    if (is_mark and not reading.verbatim) or cell in reading.missing:
        return ""
    if reading.digits and (code := _code(cell)):
        return code[1].zfill(reading.digits)
    return cell


def read_levels(labels: Labels, reading: Reading) -> Labels:
    levels = [read_level(level, reading) for level in labels.levels]
    if levels == labels.levels and "" not in levels:
        return labels
    code_of = {"": -1}
    codes = [code_of.setdefault(level, len(code_of) - 1) for level in [*levels, ""]]
    return Labels(np.array(codes).take(labels.codes), list(code_of)[1:])


def conflict(cell: str, reading: Reading) -> str | None:
    """Of a cell's own sign or zone."""
    if reading.type == "timestamp":
        return zone_conflict(zone_of(cell), reading) if dates.looks_like_date(cell) else None
    is_number = reading.type == "number" and numbers.looks_like_number(cell)
    return sign_conflict(numbers.sign_of(cell), reading) if is_number else None


def conflicts(
    signs: Mapping[str, str], zones: Mapping[str, str], reading: Reading
) -> Iterator[tuple[str, str]]:
    """Of the signs and zones in a column, each given with a cell: those cells, and why not."""
    found = [(cell, zone_conflict(zone, reading)) for zone, cell in zones.items()]
    if reading.type == "number":
        found += [(cell, sign_conflict(sign, reading)) for sign, cell in signs.items()]
    return ((cell, cause) for cell, cause in found if cause)


def sign_conflict(sign: str | None, reading: Reading) -> str | None:
    if not sign or sign == reading.sign or (sign != "%" and not reading.sign):
        return None
    if reading.sign:
        return f"is in {quoted(sign)}, where the column was in {quoted(reading.sign)}"
    return (
        "has a per cent sign, where the column had none, so 12% could be 12 or 0.12 (as a "
        "workbook holds it). Write plain numbers, on the column's scale"
    )


def scale_conflict(extremes: Sequence[float | None], reading: Reading) -> str | None:
    """Of numbers that have no sign, and lie between these."""
    size, usual = largest_of(extremes), reading.largest or 0
    if reading.sign != "%" or not 0 < size <= max(usual / 50, min(1, usual / 10)):
        return None
    return (
        "looks like a fraction, where the column had per cent signs: a workbook holds 12% as "
        "0.12, and the column holds it as 12. Write the % sign, as saving the sheet as CSV does"
    )


def zone_conflict(zone: str | None, reading: Reading) -> str | None:
    if zone and (zone == "no_year") != (reading.zone == "no_year"):
        if zone == "no_year":
            return "has no year, where the column's dates had one. Add the year"
        return "has a year, where the column's days had none. Write it as 31-Jan"
    if (zone, reading.zone) == ("none", "offset"):
        return (
            "has no time zone, where the column's times had offsets from UTC. Add its offset, "
            "such as -07:00, or Z for UTC"
        )
    if (zone, reading.zone) == ("offset", "none"):
        return (
            "has an offset from UTC, where the column's times had no time zone. Leave the offset "
            "out, or write the time in UTC with Z if that is what the column's times were"
        )
    return None


def largest_of(extremes: Sequence[float | None]) -> float:
    return max((abs(end) for end in extremes if end and math.isfinite(end)), default=0.0)


def plain_reading(kind: ColumnType) -> Reading:
    """For a model that holds no reading: it takes values only as programs write them."""
    return Reading(type=kind, verbatim=True)
