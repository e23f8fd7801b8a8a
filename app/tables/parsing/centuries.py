"""Chooses the century of dates whose years have two digits."""

from collections.abc import Collection
from itertools import pairwise

from app.tables.parsing.dates import LATEST_YEAR
from app.tables.parsing.names import name_hints

# Dates may lie this many years ahead before their column is taken to be about the past.
_YEARS_AHEAD = 19


def choose_latest_year(name: str, years: Collection[int], today: int) -> int | None:
    """Returns the latest year that two digits stand for in a column, or None for the usual 2068.

    `years` are the column's years, read as 1969 to 2068. The cut between the centuries goes in the
    middle of a stretch that has no dates, so that later cells land near the column's own.
    """
    hints = name_hints(name)
    in_any_century = sorted({year + shift for year in years for shift in (-100, 0, 100)})
    stretches = [
        (low, high) for low, high in pairwise(in_any_century) if low <= today and high > 2000
    ]
    if hints.is_birth:
        low, high = max(stretches, key=lambda ends: (ends[1] - ends[0], ends))
    else:
        low, high = stretches[-1]
        # Years that run on from this century through today are a schedule, such as of payments.
        is_schedule = min(years) >= 2000 and high - low <= 2
        if hints.is_future or is_schedule or max(years) <= today + _YEARS_AHEAD:
            return None
    return min(max((low + high) // 2, 2000), LATEST_YEAR)
