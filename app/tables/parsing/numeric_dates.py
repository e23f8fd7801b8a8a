"""Recognizes columns of dates that are stored as numbers, from their names and values."""

from typing import get_args

import numpy as np

from app.core.numeric_dates import COUNTS, to_days
from app.core.reading import NumericDateFormat, Zone
from app.core.table import Floats, Mask
from app.tables.parsing.names import name_hints

# Where a number fits several formats, the first of them is meant.
NUMERIC_DATE_FORMATS: tuple[NumericDateFormat, ...] = get_args(NumericDateFormat)
# Many ordinary quantities have values in these formats, so the name must plainly be a date's.
SHORT_FORMATS = ("spreadsheet_days", "yyyymm", "yyyy")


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
