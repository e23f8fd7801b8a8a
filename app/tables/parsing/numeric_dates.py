"""Dates that are stored as numbers: Unix times, spreadsheet days, and digits like 20240131."""

from typing import NamedTuple, get_args

import numpy as np

from app.core.reading import NumericDateFormat, Zone
from app.core.table import Floats, Mask
from app.tables.parsing.dates import END_DAY, FIRST_DAY, MICROSECONDS_PER_DAY
from app.tables.parsing.names import name_hints

# Where a number fits several formats, the first of them is meant.
NUMERIC_DATE_FORMATS: tuple[NumericDateFormat, ...] = get_args(NumericDateFormat)
# Many ordinary quantities have values in these formats, so the name must plainly be a date's.
SHORT_FORMATS = ("spreadsheet_days", "yyyymm", "yyyy")


class Count(NamedTuple):
    """A format that counts ticks from an origin."""

    ticks_per_day: float
    # This is the count at the start of 1970.
    epoch: int
    # A column that the user calls a timestamp is in this format if its values are of this size.
    sizes: tuple[float, float]


COUNTS = {
    "spreadsheet_days": Count(1, 25_569, (1, 1e5)),
    "unix_seconds": Count(86_400, 0, (1e5, 1e11)),
    "unix_milliseconds": Count(86_400e3, 0, (1e11, 1e14)),
    "unix_microseconds": Count(86_400e6, 0, (1e14, 1e17)),
    "unix_nanoseconds": Count(86_400e9, 0, (1e17, 1e20)),
}
# A count in too coarse a unit, such as seconds among milliseconds, lands in these days of 1970.
WRONG_UNIT_DAYS = 30
# The formats of digits are completed to yyyymmddhhmmss with the end of this text.
DIGIT_DEFAULTS = "00000101000000"


def to_days(numbers: Floats, format: str) -> Floats:
    """Converts numbers to days since 1970, with NaN for those that are not dates in this format."""
    with np.errstate(all="ignore"):
        if format not in COUNTS:
            return _digits_to_days(numbers, len(format))
        ticks_per_day, epoch, _ = COUNTS[format]
        microseconds = (numbers - epoch) * (MICROSECONDS_PER_DAY / ticks_per_day)
        if format == "spreadsheet_days":
            # A fraction of a day is inexact, so 08:00 could become 07:59:59.99999.
            microseconds = np.floor(microseconds / 1e6 + 0.5) * 1e6
        days = microseconds / MICROSECONDS_PER_DAY
    is_valid = (days >= FIRST_DAY) & (days < END_DAY)
    if ticks_per_day > 86_400:
        is_valid &= (days <= 0) | (days >= WRONG_UNIT_DAYS)
    return np.where(is_valid, days, np.nan)


def _digits_to_days(numbers: Floats, length: int) -> Floats:
    is_valid = (numbers >= 10 ** (length - 1)) & (numbers < 10**length) & (numbers % 1 == 0)
    digits = np.where(is_valid, numbers, 0).astype(np.int64) * 10 ** (14 - length)
    digits += int(DIGIT_DEFAULTS[length:] or 0)
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (8, 6, 4, 2, 0))
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    is_valid &= (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60)
    seconds = dates.astype(np.int64) * 86_400 + (hour * 60 + minute) * 60 + second
    return np.where(is_valid, seconds * 1e6 / MICROSECONDS_PER_DAY, np.nan)


def to_numbers(days: Floats, format: str) -> Floats:
    """Reverses `to_days`."""
    microseconds = np.rint(days * MICROSECONDS_PER_DAY)
    if format in COUNTS:
        ticks_per_day, epoch, _ = COUNTS[format]
        # Whole seconds are the usual case, and days do not hold them exactly.
        whole = np.rint(microseconds / 1e6) * 1e6
        microseconds = np.where(whole / MICROSECONDS_PER_DAY == days, whole, microseconds)
        return microseconds / (MICROSECONDS_PER_DAY / ticks_per_day) + epoch
    seconds = np.rint(np.nan_to_num(microseconds) / 1e6).astype("M8[s]")
    years, months, dates = (seconds.astype(f"M8[{unit}]") for unit in "YMD")
    clock = (seconds - dates).astype(np.int64)
    digits = years.astype(np.int64) + 1970
    for part in (
        months - years + 1,
        dates - months + 1,
        clock // 3600,
        clock // 60 % 60,
        clock % 60,
    ):
        digits = digits * 100 + part.astype(np.int64)
    return np.where(np.isnan(days), np.nan, digits // 10 ** (14 - len(format)))


def zone_of_format(format: str) -> Zone:
    return "utc" if format.startswith("unix") else "none"


def could_be(numbers: Floats, format: str) -> Mask:
    """Tells which numbers suit this format, in a column that is known to hold dates."""
    if format in COUNTS:
        least, most = COUNTS[format].sizes
        return (abs(numbers) >= least) & (abs(numbers) < most)
    return _is_between(to_days(numbers, format), 1700, 2200)


def are_likely(numbers: Floats, format: str, *, is_birth: bool = False) -> Mask:
    """Tells which numbers are dates near the present, which other quantities seldom are.

    R, SAS and Stata also count days, but from 1970 or 1960. As spreadsheet days, their dates would
    fall before 1970, so those years are accepted only for births.
    """
    first_year = 1990 if format.startswith("unix") else 1900
    if format == "spreadsheet_days":
        first_year = 1910 if is_birth else 1970
    return _is_between(to_days(numbers, format), first_year, 2040 if format in COUNTS else 2100)


def _is_between(days: Floats, first_year: int, end_year: int) -> Mask:
    first, end = ((year - 1970) * 365.2425 for year in (first_year, end_year))
    return (days >= first) & (days < end)


def likely_formats(name: str, first: float) -> list[NumericDateFormat]:
    """Returns the formats that suit both a column's name and its first number.

    A year alone is never taken for a date, as it serves well as a number.
    """
    hints = name_hints(name)
    return [
        format
        for format in NUMERIC_DATE_FORMATS
        if format != "yyyy"
        and (hints.is_date if format in SHORT_FORMATS else hints.is_date_or_time)
        and are_likely(np.array(first), format, is_birth=hints.is_birth)
    ]
