"""Reads a cell by the stored reading of its column, in a model or in a dataset.

A cell may be well formed and still be on another scale, as 12% is among fractions. Each
`…_conflict` function returns the reason, in words that follow the cell in a message, or None.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from app.core.errors import quoted
from app.core.formula.expressions import spell_number
from app.core.numeric_dates import to_days, to_numbers
from app.core.reading import ColumnType, Reading
from app.core.table import Floats, Labels
from app.tables.parsing import dates, numbers, units
from app.tables.parsing.missing import MARKS, missing_moments, missing_numbers, without_missing
from app.tables.parsing.times import TIME_FORMATS, spell_time_of_day
from app.tables.parsing.zones import zone_of

# pandas writes 501.0 for a whole number in a column with gaps.
CODE = r"^([0-9]+)(?:\.0)?$"

_code = re.compile(CODE).match
# Python's `float` would also take "nan", "1_000" and other scripts' digits.
_plain = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?").fullmatch
_one_point = re.compile(r"[+-]?[1-9]\.[0-9]{3}").fullmatch
_has_full_year = re.compile(dates.FULL_YEAR).match
_has_comma = re.compile("[,，]").search
_infinite = re.compile(r"(?i)[+-]?inf(?:inity)?").fullmatch
# A program that writes NaN has more likely gone wrong than met a gap.
GAP_MARKS = MARKS - {"nan", "-nan"}
BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
YES_NO = BOOLEANS | dict.fromkeys(("yes", "y", "t"), 1.0) | dict.fromkeys(("no", "n", "f"), 0.0)
_EXPECTED = {
    "number": "a finite number",
    "boolean": "true or false",
    "timestamp": 'a date such as "2024-01-31" or "2024-01-31T08:00:00Z"',
    "text": "text in quotes",
    "time_of_day": 'a time of day such as "08:35"',
    "duration": 'a duration such as "1h 25m" or "1:25:00"',
    "yes_no": "yes or no",
}


def read_value(cell: str, reading: Reading) -> float | None:
    """Reads a clean cell as a number, boolean or timestamp.

    The result is NaN for a gap, and None for a cell that the column does not accept.
    """
    if not cell or cell in reading.gaps or cell in reading.missing:
        return math.nan
    if not reading.verbatim and cell.lower() in GAP_MARKS:
        return math.nan
    if reading.format == "yes_no" or reading.type == "boolean":
        value = (YES_NO if reading.format else BOOLEANS).get(cell.lower())
    elif reading.type == "timestamp":
        value = _read_timestamp(cell, reading)
    elif reading.format:
        value = TIME_FORMATS[reading.format].parse(cell)
    elif reading.date_format and (days := dates.parse_timestamp(cell)) is not None:
        value = float(to_numbers(np.array(days), reading.date_format))
    else:
        bare = units.without_unit(cell, reading.unit) if reading.unit else cell
        value = _read_number(bare, reading) if bare else math.nan
        if value is None or math.isinf(value):
            value = math.nan if reading.infinities and _infinite(cell) else None
    if value is None:
        is_gap = reading.coerced and not (conflict(cell, reading) or ambiguity(cell, reading))
        return math.nan if is_gap else None
    return math.nan if reading.missing and value in missing_codes(reading) else value


def read_typed_number(number: float, reading: Reading) -> float | None:
    """Reads a number that was not sent as text, for a column of dates stored as numbers."""
    days = float(read_typed_numbers(np.array(number), reading))
    return None if math.isinf(days) else days


def read_typed_numbers(numbers: Floats, reading: Reading) -> Floats:
    """Reads dates stored as numbers. A number that the column does not accept is infinite."""
    numbers = without_missing(numbers, reading.missing)
    days = to_days(numbers, reading.format or "")
    if not reading.coerced:
        days = np.where(np.isnan(days) & ~np.isnan(numbers), np.inf, days)
    return without_codes(days, reading)


def without_codes(values: Floats, reading: Reading) -> Floats:
    codes = missing_codes(reading)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def missing_codes(reading: Reading) -> list[float]:
    """Returns the values that stand for a gap in this column, however a cell spells them."""
    if reading.type == "timestamp":
        return missing_moments(reading.missing)
    return missing_numbers(reading.missing) if reading.type == "number" else []


def _read_timestamp(cell: str, reading: Reading) -> float | None:
    if reading.format:
        for decimal in numbers.DECIMALS:
            if (number := numbers.parse_number(cell, decimal)) is not None:
                return read_typed_number(number, reading)
    days = dates.parse_timestamp(cell, reading.date_order)
    if days is not None and reading.latest_year and not _has_full_year(cell):
        days = float(dates.in_century(np.array(days), reading.latest_year))
    if reading.zone is None and cell[-1].isdigit():  # The cell has a year, and any zone will do.
        return days
    return None if days is None or zone_conflict(zone_of(cell), reading) else days


def _read_number(cell: str, reading: Reading) -> float | None:
    """Reads a number as programs write it, or with separators and signs if the column had them."""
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
    """Returns the value below which a cell such as 1.400 could also mean 1400.

    That holds for a column with a decimal comma, where 1400 is within ten times its largest value.
    """
    is_short = reading.decimal == "," and not points_group_thousands(reading)
    return (reading.largest or 0) / 100 if is_short else 0


def ambiguity(cell: str, reading: Reading) -> str | None:
    """Returns why a cell could have two values, as it has no file around it to settle them."""
    if reading.type == "timestamp":
        has_two = not reading.date_order and dates.parse_timestamp(cell) is None
        has_two = has_two and dates.parse_timestamp(cell, "dmy") is not None
        return (
            'could have the day or the month first. Write it as "2024-01-31"' if has_two else None
        )
    if reading.coerced and not reading.decimal and "," in cell and numbers.looks_like_number(cell):
        return "has a comma, which could be a decimal mark or separate thousands"
    if not (_one_point(cell) and abs(float(cell)) < ambiguous_below(reading)):
        return None
    return (
        f"could be {float(cell):g} or {1000 * float(cell):g}, as the column had a decimal comma. "
        "Send the number without quotes"
    )


def read_level(cell: str, reading: Reading) -> str:
    """Reads a clean cell as a level of text, or as "" if it is a gap."""
    is_mark = cell.lower() in MARKS and cell not in reading.kept
    if (is_mark and not reading.verbatim) or cell in reading.missing:
        return ""
    if reading.parsed_as:
        cell = _respelled(cell, reading.parsed_as)
        if not cell or cell in reading.missing:
            return ""
    if reading.digits and (code := _code(cell)):
        return code[1].zfill(reading.digits)
    return cell


def _respelled(cell: str, parsed_as: Reading) -> str:
    """Spells a cell as its level. A cell that cannot be parsed is a level as it is written."""
    value = read_value(cell, parsed_as.model_copy(update={"coerced": False}))
    if value is None:
        return cell
    # A code keeps its leading zeros, and all of its digits.
    is_code = parsed_as.type == "number" and cell.isascii() and cell.isdecimal()
    return cell if is_code and not math.isnan(value) else spell_value(value, parsed_as)


def spell_value(value: float, reading: Reading) -> str:
    """Spells a value as the level that it becomes when its column is derived as text."""
    if math.isnan(value):
        return ""
    if reading.type == "boolean":
        return "true" if value else "false"
    if reading.type == "timestamp":
        return dates.format_timestamp(value).removesuffix("T00:00:00Z")
    if reading.format == "time_of_day":
        return spell_time_of_day(value)
    spelling = spell_number(value)
    return spelling.zfill(reading.digits or 0) if spelling.isdecimal() else spelling


def read_levels(labels: Labels, reading: Reading) -> Labels:
    levels = [read_level(level, reading) for level in labels.levels]
    if levels == labels.levels and "" not in levels:
        return labels
    code_of = {"": -1}
    codes = [code_of.setdefault(level, len(code_of) - 1) for level in [*levels, ""]]
    return Labels(np.array(codes).take(labels.codes), list(code_of)[1:])


def conflict(cell: str, reading: Reading) -> str | None:
    """Returns why the cell's own sign, unit or zone does not suit the column, if it does not."""
    if reading.unit and (unit := units.unit_of(cell)):
        is_gap = units.unit_key(unit) in map(units.unit_key, reading.other_units)
        return None if is_gap else unit_conflict(unit, reading)
    if reading.type == "timestamp":
        return zone_conflict(zone_of(cell), reading) if dates.looks_like_date(cell) else None
    is_number = reading.type == "number" and numbers.looks_like_number(cell)
    return sign_conflict(numbers.sign_of(cell), reading) if is_number else None


def conflicts(
    signs: Mapping[str, str], zones: Mapping[str, str], reading: Reading
) -> Iterator[tuple[str, str]]:
    """Yields a cell and a reason for each of a column's signs and zones that does not suit it."""
    found = [(cell, zone_conflict(zone, reading)) for zone, cell in zones.items()]
    if reading.type == "number":
        found += [(cell, sign_conflict(sign, reading)) for sign, cell in signs.items()]
    return ((cell, cause) for cell, cause in found if cause)


def unit_conflict(unit: str | None, reading: Reading) -> str | None:
    """A number with no unit is taken to be in the column's unit."""
    own = reading.unit or reading.sign
    if not unit or not own or units.unit_key(unit) == units.unit_key(own):
        return None
    return f"is in {quoted(unit)}, where the column was in {quoted(own)}"


def sign_conflict(sign: str | None, reading: Reading) -> str | None:
    if reading.unit:
        return unit_conflict(sign, reading)
    if not sign or sign == reading.sign or (sign != "%" and not reading.sign):
        return None
    if reading.sign:
        return f"is in {quoted(sign)}, where the column was in {quoted(reading.sign)}"
    return (
        "has a per cent sign, where the column had none, so 12% could be 12 or 0.12 (as a "
        "workbook holds it). Write plain numbers, on the column's scale"
    )


def scale_conflict(extremes: Sequence[float | None], reading: Reading) -> str | None:
    """Returns why unsigned numbers with these extremes do not suit a column of per cents."""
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


def expected(reading: Reading) -> str:
    """Describes what the column accepts, for a message about a cell that it does not."""
    if reading.format in _EXPECTED or not reading.format:
        return _EXPECTED[reading.format or reading.type]
    return f"a date, or a number in the format {reading.format}"


def plain_reading(kind: ColumnType) -> Reading:
    """Returns a reading for a model that has none. It takes values only as programs write them."""
    return Reading(type=kind, verbatim=True)
