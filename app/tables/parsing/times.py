"""Times of day, which are read as hours since midnight, and durations, which are read as seconds.

Each has one pattern and one formula. Python's `re` applies the pattern to a single cell and Arrow's
RE2 to a column, and the formula takes the groups as floats or as arrays.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats
from app.tables.arrays import Array, to_floats, to_mask
from app.tables.parsing.spaces import with_any_space

# Each part of a duration has its seconds and its words. Longer words come first, so that `h` does
# not match the start of `hours`.
DURATION_PARTS = {
    "w": (604_800, ("weeks", "week")),
    "d": (86_400, ("days", "day", "d")),
    "h": (3_600, ("hours", "hour", "hrs", "hr", "h")),
    "m": (60, ("minutes", "minute", "mins", "min", "m")),
    "s": (1, ("seconds", "second", "secs", "sec", "s")),
}

_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_MINUTES_AND_SECONDS = r":(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d{1,9})?))?"
_PARTS = [
    rf"(?:(?P<{part}>{_NUMBER}) ?(?:{'|'.join(words)})\.?,?(?: and | )?)?"
    for part, (_, words) in DURATION_PARTS.items()
]
_GROUPS_OF_TEXT = ("am", "pm", "minus", "iso", "t")

# A `Groups` function gives a named group of the match as a number: NaN if the group is empty, and 1
# for a group of text such as `pm`.
Groups: TypeAlias = Callable[[str], Any]


def _or_zero(value: Any) -> Any:
    return np.fmax(value, 0.0)


def _clock_seconds(hour: Any, group: Groups) -> Any:
    return hour * 3_600 + _or_zero(group("minute")) * 60 + _or_zero(group("second"))


def _hours_since_midnight(group: Groups) -> Any:
    hour, is_pm = group("hour"), group("pm") == 1
    has_half = is_pm | (group("am") == 1)
    on_24_hours = np.where(has_half & (hour <= 12), hour % 12 + 12 * is_pm, hour)
    hours = _clock_seconds(on_24_hours, group) / 3_600
    return np.where((has_half | (group("minute") >= 0)) & (hours <= 24), hours, np.nan)


def _duration_seconds(group: Groups) -> Any:
    parts, hour = {part: group(part) for part in DURATION_PARTS}, group("hour")
    whole = sum(_or_zero(parts[part]) * seconds for part, (seconds, _) in DURATION_PARTS.items())
    clock = _clock_seconds(_or_zero(hour), group)
    # In `-1 days +23:00:00`, as pandas and PostgreSQL write it, the minus is for the days alone.
    seconds = np.where(
        group("minus") == 1, np.where(whole > 0, clock - whole, -clock), whole + clock
    )
    has_part = np.logical_or.reduce([value >= 0 for value in (hour, *parts.values())])
    # ISO 8601 writes months as `P3M`, and minutes as `PT3M`.
    has_months = (group("iso") == 1) & (parts["m"] >= 0) & (group("t") != 1)
    return np.where(has_part & ~np.asarray(has_months), seconds, np.nan)


@dataclass(frozen=True)
class TimeFormat:
    pattern: str
    formula: Callable[[Groups], Any]

    @cached_property
    def match(self) -> Callable[[str], re.Match[str] | None]:
        return re.compile(self.pattern, re.ASCII).match

    def parse(self, cell: str) -> float | None:
        """Reads one clean cell, or returns None if it is not in this format."""
        found = self.match(cell)
        if found is None:
            return None

        def group(name: str) -> float:
            text = found[name]
            return math.nan if not text else 1.0 if name in _GROUPS_OF_TEXT else float(text)

        value = float(self.formula(group))
        return None if math.isnan(value) else value

    def parse_all(self, cells: Array) -> Floats:
        """Reads a column of clean cells, with NaN for those that are not in this format."""
        found: Array = pc.extract_regex(cells, self.pattern)
        groups = {}
        for field, texts in zip(found.type, found.flatten(), strict=True):
            is_set = to_mask(pc.not_equal(texts, pa.scalar("")))
            groups[field.name] = values = np.full(len(cells), np.nan)
            values[is_set] = 1 if field.name in _GROUPS_OF_TEXT else to_floats(texts.filter(is_set))
        return np.asarray(self.formula(groups.__getitem__))


_TIME_OF_DAY = (
    rf"(?i)^(?P<hour>\d\d?)(?:{_MINUTES_AND_SECONDS})?(?: ?(?:(?P<am>a)|(?P<pm>p))\.?m\.?)?$"
)
_DURATION = (
    rf"(?i)^(?P<minus>-)?(?P<iso>p)?{''.join(_PARTS[:2])}(?P<t>t)?{''.join(_PARTS[2:])}"
    rf"(?:\+?(?P<hour>\d{{1,6}}){_MINUTES_AND_SECONDS})?$"
)
TIME_FORMATS = {
    "time_of_day": TimeFormat(with_any_space(_TIME_OF_DAY), _hours_since_midnight),
    "duration": TimeFormat(with_any_space(_DURATION), _duration_seconds),
}


def spell_time_of_day(hours: float) -> str:
    """Writes `08:35`, with the seconds only if there are any."""
    minutes, seconds = divmod(math.floor(hours * 3_600 + 0.5), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
