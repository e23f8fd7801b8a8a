"""Parses dates and times in their usual spellings, as days since 1970 in UTC.

A cell is a day with an optional time. The same two functions read those for a single value and for
a column, as a column has few distinct days and times however many rows it has.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.numeric_dates import END_DAY, FIRST_DAY, MICROSECONDS_PER_DAY
from app.core.table import Floats, Ints
from app.tables.arrays import Array, from_mask, matches, to_floats
from app.tables.parsing.spaces import with_any_space

ORDERS = ("dmy", "mdy")

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_NAME = r"(?P<name>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
_ORDINAL = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"

# `first` and `second` are the day and the month, in the order that the column settles.
_DAY_FORMATS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",  # 2024-01-31
    rf"(?P<first>\d\d?)/(?P<second>\d\d?)/{_YEAR}",  # 31/1/24
    r"(?P<first>\d\d?)[-.] ?(?P<second>\d\d?)[-.] ?(?P<year>\d{4})",  # 31.1.2024
    r"(?P<first>\d\d)[-.](?P<second>\d\d)[-.](?P<year>\d\d)",  # 31.01.24, but not version 1.2.10
    rf"{_ORDINAL}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",  # 31 Jan 2024, 31-Jan-24
    rf"{_NAME}[-/ ]{_ORDINAL}(?:, ?|[-/ ]){_YEAR}",  # January 31st, 2024
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ](?P<day>\d\d?)",  # 2024-Jan-31
    rf"{_NAME},?[- ](?P<year>\d{{4}})",  # Jan 2024
    rf"{_NAME}-(?P<year>\d\d)",  # Jan-24, as Excel writes a month
    rf"(?P<day>\d\d?)-{_NAME}$",  # 31-Jan, as Excel writes a day that is typed with no year
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",  # 2024-01
    r"(?P<month>0?[1-9]|1[0-2])/(?P<year>(?:19|20)\d\d)",  # 01/2024
    r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?",  # 2024年1月31日
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",  # 20240131, in a column known to be of dates
)
_TIME_FORMAT = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?"
)


def _unnamed(pattern: str) -> str:
    return re.sub(r"\?P<\w+>", "?:", pattern)


# `_CELL` is matched by both Python's `re` and Arrow's RE2, so it uses only what they share.
_CELL = with_any_space(
    rf"(?i)^{_WEEKDAY}(?P<day>{_unnamed('|'.join(_DAY_FORMATS))})"
    rf"(?:(?:t|,? +)(?P<time>{_unnamed(_TIME_FORMAT)}))?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.+Z-]*)?")
NO_YEAR = r"(?i)(?:^| )\d\d?-[a-z]+\.?$"
# A day with no year is put in a leap year, so that 29 February is valid.
SOME_YEAR = 2000
_DIGITS_THEN_CLOCK = r"^[\d/.-]+ \d\d?:"
_STRICT_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII
)
# A date that does not match `FULL_YEAR` has a year of two digits, or none.
FULL_YEAR = r"^[^:]*\d{4}"
# Two digits stand for the years 1969 to 2068, as in POSIX, unless a reading sets another end.
LATEST_YEAR = 2068
_DAYS_IN_CENTURY = 36_525

_cell = re.compile(_CELL, re.ASCII)
_days = [re.compile(with_any_space(day), re.ASCII | re.IGNORECASE) for day in _DAY_FORMATS]
_time = re.compile(with_any_space(_TIME_FORMAT), re.ASCII | re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    return _cell.match(text) is not None


def may_have_dates(cells: Array) -> bool:
    """Rules out a few cells in Python, as Arrow would compile the long pattern anew."""
    return len(cells) > 100 or any(is_iso(x) or looks_like_date(x) for x in cells.to_pylist())


def parse_timestamp(text: str, order: str | None = None) -> float | None:
    """Returns days since 1970, or None unless the text is a date with only one meaning.

    `order` settles a date that both orders read.
    """
    if _STRICT_ISO.fullmatch(text):  # Python's own parser is several times quicker.
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            days = (
                (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH))
                // _MICROSECOND
                / MICROSECONDS_PER_DAY
            )
            return days if FIRST_DAY <= days < END_DAY else None
    found = _cell.match(text.strip()) if len(text) < 100 else None
    if found is None:
        return None
    starts = {_day_start(found["day"], order) for order in ORDERS} - {None}
    if order and len(starts) > 1:
        starts = {_day_start(found["day"], order)}
    start, time = starts.pop() if len(starts) == 1 else None, _time_of_day(found["time"] or "")
    if start is None or time is None:
        return None
    days = (start + time) / MICROSECONDS_PER_DAY
    return days if FIRST_DAY <= days < END_DAY else None


def in_century(days: Floats, latest_year: int) -> Floats:
    """Moves dates with two-digit years back by a century, if they are after `latest_year`."""
    end = (date(latest_year + 1, 1, 1) - _EPOCH.date()).days
    earlier = np.rint(days * MICROSECONDS_PER_DAY) - _DAYS_IN_CENTURY * MICROSECONDS_PER_DAY
    return np.where(days >= end, earlier / MICROSECONDS_PER_DAY, days)


def format_timestamp(days: float) -> str:
    """Writes ISO 8601 in UTC, with a fraction of a second only if the value has one."""
    days = min(max(days, FIRST_DAY), END_DAY - 1 / 86_400)
    for unit in (1_000_000, 1_000, 1):
        microseconds = round(Fraction(days) * int(MICROSECONDS_PER_DAY) / unit) * unit
        if microseconds / MICROSECONDS_PER_DAY == days:
            break
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat() + "Z"


def is_iso(text: str) -> bool:
    return _ISO.fullmatch(text) is not None


def parse_iso(cells: Array) -> Floats | None:
    """Returns None unless every cell is null or ISO 8601, all with a time zone or all without."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a few cells are tried first.
            cells[:16].cast(pa.timestamp("us", zone))
            return to_days(cells.cast(pa.timestamp("us", zone)))
    return None


def parse_dates(cells: Array) -> dict[str, Floats]:
    """Returns the cells' values for each order of day and month, with NaN for other cells."""
    if (iso := parse_iso(cells)) is not None:
        return dict.fromkeys(ORDERS, iso)
    days, times = _days_and_times(cells)
    time = _each_distinct(times, _time_of_day)
    return {
        order: _in_range(
            (_each_distinct(days, partial(_day_start, order=order)) + time) / MICROSECONDS_PER_DAY
        )
        for order in ORDERS
    }


def _days_and_times(cells: Array) -> tuple[Array, Array]:
    """Splits each cell into its day and its time. Both are null for a cell that is no date."""
    is_date = matches(cells, _CELL)
    # Matching is many times quicker than extracting, so the usual spelling is cut at its space.
    if is_date.any() and matches(cells, _DIGITS_THEN_CLOCK)[is_date].all():
        dates: Array = cells if is_date.all() else pc.if_else(from_mask(is_date), cells, None)
        halves = pc.split_pattern(dates, " ", max_splits=1)
        return pc.list_element(halves, 0), pc.list_element(halves, 1)
    split = pc.extract_regex(cells, _CELL)
    return pc.struct_field(split, "day"), pc.struct_field(split, "time")


def to_days(moments: Array) -> Floats:
    """Converts Arrow timestamps or dates to days, with NaN outside the years 1 to 9999."""
    if pa.types.is_date32(moments.type):
        return _in_range(to_floats(moments.cast(pa.int32())))
    unit = getattr(moments.type, "unit", "ms")
    ticks = moments.cast(pa.int64())
    if unit == "ns":
        return to_floats(pc.divide(ticks, pa.scalar(1000))) / MICROSECONDS_PER_DAY
    return _in_range(
        to_floats(ticks) * {"s": 1e6, "ms": 1e3, "us": 1.0}[unit] / MICROSECONDS_PER_DAY
    )


def _in_range(days: Floats) -> Floats:
    # Databases write "no end" as the last microsecond of 9999, which rounds to the end itself.
    latest = END_DAY - 1 / 86_400_000
    return np.where((days >= FIRST_DAY) & (days <= END_DAY), np.minimum(days, latest), np.nan)


def _each_distinct(cells: Array, parse: Callable[[str], float | None]) -> Floats:
    encoded = cells.dictionary_encode()
    values = np.array([*map(parse, encoded.dictionary.to_pylist()), None], np.float64)
    codes: Ints = encoded.indices.fill_null(-1).to_numpy()
    return np.take(values, codes)


@lru_cache(maxsize=4096)
def _day_start(text: str, order: str) -> float | None:
    """Returns the microseconds from 1970 to the start of a day that fits one of the formats."""
    fields = next(found for day in _days if (found := day.fullmatch(text))).groupdict()
    if "first" in fields:
        pair = fields["first"], fields["second"]
        fields["day"], fields["month"] = pair if order == "dmy" else pair[::-1]
    if "name" in fields:
        named = [month.startswith(fields["name"].lower()) for month in MONTHS]
        fields["month"] = named.index(True) + 1 if any(named) else 0
    year = int(fields.get("year", SOME_YEAR))
    if len(fields.get("year", "")) == 2:
        year += 1900 if 2000 + year > LATEST_YEAR else 2000
    try:
        day = date(year, int(fields["month"]), int(fields.get("day") or 1))
    except ValueError:
        return None
    return (day - _EPOCH.date()).days * MICROSECONDS_PER_DAY


def _time_of_day(text: str) -> float | None:
    """Returns the microseconds from midnight UTC, or None if the time is not valid."""
    found = _time.fullmatch(text)
    if found is None:
        return 0.0
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] in "pP" else 0)
    offset = int(found["hours"] or 0) * 60 + int(found["minutes"] or 0)
    if (hour, minute, second) > (24, 0, 0) or minute > 59 or second > 60 or offset >= 24 * 60:
        return None
    minutes = hour * 60 + minute + (offset if found["sign"] == "-" else -offset)
    return (minutes * 60 + second) * 1e6 + int((found["fraction"] or "")[:6].ljust(6, "0"))
