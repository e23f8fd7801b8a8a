"""Converts dates that are stored as numbers: Unix times, spreadsheet days, and 20240131."""

from datetime import date
from typing import NamedTuple

import numpy as np

from app.core.table import Floats

MICROSECONDS_PER_DAY = 86_400e6
# Timestamps are days since 1970, within the years 1 to 9999.
FIRST_DAY = (date.min - date(1970, 1, 1)).days
END_DAY = (date.max - date(1970, 1, 1)).days + 1


class Count(NamedTuple):
    """A format that counts ticks from an origin."""

    ticks_per_day: float
    # `epoch` is the count at the start of 1970, which timestamps are measured from.
    epoch: int
    # A column that the user calls a timestamp is taken to be in the format whose `sizes` hold its
    # values.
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
# A short format such as yyyymm is completed to yyyymmddhhmmss with the last of these digits, which
# stand for midnight on January 1.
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
