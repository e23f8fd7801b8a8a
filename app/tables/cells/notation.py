"""A column's notation: the unit or special format that its cells are written in, if any.

Each piece of a file counts the cells in every notation, and is read in the one that wins. The
counts add up over the pieces, so the same vote then gives the notation of the whole column.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.numeric_dates import COUNTS
from app.core.reading import CellFormat, ColumnType, Reading
from app.core.table import Floats, Ints
from app.tables.arrays import Array, matches, to_floats
from app.tables.parsing import numeric_dates, units
from app.tables.parsing.meaning import YES_NO
from app.tables.parsing.names import name_hints
from app.tables.parsing.numeric_dates import NUMERIC_DATE_FORMATS
from app.tables.parsing.times import TIME_FORMATS

# Text is searched for a notation only if a quarter of a sample of its cells have one.
_SAMPLE = 32
_SAMPLE_SHARES = np.linspace(0, 1, _SAMPLE)
_MOST_UNITS = 50
_IN_PLAIN = rf"[^\pL:{units.SYMBOLS}]"
# A duration in ISO 8601 starts with P or PT, and every other notation with its number.
_starts_like_amount = re.compile(r"(?i)\W*p?t?\d").match


class Notation(NamedTuple):
    format: CellFormat | None = None
    # `unit` is the unit's key, which is the same for all of its spellings.
    unit: str | None = None

    @classmethod
    def of(cls, reading: Reading) -> "Notation":
        if reading.type == "timestamp":
            # 20240131 is a date in any column that is known to hold dates.
            return cls(reading.format or "yyyymmdd")
        return cls(reading.format, reading.unit and units.unit_key(reading.unit))

    @property
    def is_numeric_date(self) -> bool:
        return self.format in NUMERIC_DATE_FORMATS


PLAIN = Notation()
_TIME_OF_DAY, _DURATION, _YES_NO = Notation("time_of_day"), Notation("duration"), Notation("yes_no")


@dataclass(slots=True)
class Hints:
    """What is known about a column before its cells are read."""

    name: str = ""
    decimal: str | None = None
    missing: Sequence[str] = ()
    # If `notation` is None, the cells vote for one.
    notation: Notation | None = PLAIN
    # `stated` is the type that the user has asked for.
    stated: ColumnType | None = None

    def choose(self, counts: Mapping[Notation, int], filled: int) -> Notation:
        """Returns the notation for `filled` cells, of which `counts` are in each notation."""
        if self.notation is not None:
            return self.notation
        is_duration = name_hints(self.name).is_duration

        def merit(notation: Notation) -> tuple[int, int]:
            if notation.format in NUMERIC_DATE_FORMATS:
                # Any large number is some Unix time, but few are like 20240131 by chance.
                weight = 2 if self.stated and notation.format not in COUNTS else 1
                return weight * counts[notation], -NUMERIC_DATE_FORMATS.index(notation.format)
            # `2h` has a unit and is a duration too. `08:35` is a time of day and a duration.
            preference = {_DURATION: 2 * is_duration, _TIME_OF_DAY: 1}
            return counts[notation], preference.get(notation, 3)

        best = max(counts, key=merit, default=PLAIN)
        if best.unit in units.MULTIPLIERS and counts.get(PLAIN):
            return PLAIN
        needed = 1 if self.stated else filled if best.is_numeric_date else filled // 2 + 1
        return best if counts.get(best, 0) >= needed else PLAIN


def count_text_notations(
    levels: Array, weights: Ints, stated: ColumnType | None
) -> tuple[Counter[Notation], dict[str, str]]:
    """Counts the cells in each notation. `weights` says how many cells hold each level.

    The second result gives a spelling for the key of each unit.
    """
    counts, spellings = Counter[Notation](), dict[str, str]()
    if stated == "timestamp" or not (stated or _has_notations(levels, weights)):
        return counts, spellings
    counts[PLAIN] = int(weights @ matches(levels, rf"^{_IN_PLAIN}*[1-9]{_IN_PLAIN}*$"))
    if stated:
        counts[_YES_NO] = int(weights @ (~np.isnan(parse_yes_no(levels)) & matches(levels, r"\pL")))
    suffixes = units.suffixes(levels).dictionary_encode()
    has_number = matches(levels, r"^\PL*\pN")
    totals = np.bincount(suffixes.indices.to_numpy(), weights * has_number).astype(np.int64)
    for code in np.argsort(-totals, kind="stable")[:_MOST_UNITS].tolist():
        if totals[code] and units.is_unit(suffix := suffixes.dictionary[code].as_py()):
            key = units.unit_key(suffix)
            counts[Notation(unit=key)] += int(totals[code])
            spellings.setdefault(key, suffix)
    counts[_TIME_OF_DAY] = int(weights @ matches(levels, _TIME_OF_DAY_SHAPE))
    if not _is_ambiguous_duration(levels.filter(weights > 0)):
        counts[_DURATION] = int(weights @ matches(levels, TIME_FORMATS["duration"].pattern))
    return +counts, spellings


_TIME_OF_DAY_SHAPE = (
    r"(?i)^(?:(?:[01]?\d|2[0-3]):\d\d[\d:.]*|24:00(?::00)?|\d[\d:.]*\PL?[ap]\.?m\.?)$"
)


def _has_notations(levels: Array, weights: Ints) -> bool:
    """Looks at a sample of the cells, so that ordinary text costs almost nothing."""
    ends = np.cumsum(weights)
    places = ends.searchsorted(1 + (ends[-1] - 1) * _SAMPLE_SHARES) % len(levels)
    sample = Counter(levels.take(places).to_pylist())
    found = sum(count for cell, count in sample.items() if len(cell) < 100 and _has_notation(cell))
    return 4 * found >= _SAMPLE


@lru_cache(maxsize=4_096)
def _has_notation(cell: str) -> bool:
    if cell.isdecimal() or not _starts_like_amount(cell):
        return False
    return bool(units.unit_of(cell) or any(one.match(cell) for one in TIME_FORMATS.values()))


def _is_ambiguous_duration(levels: Array) -> bool:
    """`59:30` beside `1:02:10` is in minutes. `3m` beside `10d` may be months, and `1d` is not."""
    has_both_clocks = matches(levels, r"^\d+:\d\d$").any() and matches(levels, r":\d\d:").any()
    has_lone_m = matches(levels, r"(?i)^[\d.]+ ?m$").any()
    return bool(has_both_clocks or (has_lone_m and not matches(levels, r"(?i)\d ?[hs]").any()))


def count_numeric_dates(numbers: Floats, weights: Ints | None, hints: Hints) -> Counter[Notation]:
    """Counts the numbers that suit each format of dates. With no `weights`, each counts once."""
    counts = Counter[Notation]()
    if hints.stated == "timestamp":
        suit = {one: numeric_dates.could_be(numbers, one) for one in NUMERIC_DATE_FORMATS}
    elif not hints.stated and name_hints(hints.name).is_date_or_time:
        is_birth, first = name_hints(hints.name).is_birth, numbers[np.isnan(numbers).argmin()]
        formats = numeric_dates.likely_formats(hints.name, first)
        suit = {one: numeric_dates.are_likely(numbers, one, is_birth=is_birth) for one in formats}
    else:
        return counts
    for format, where in suit.items():
        counts[Notation(format)] = int(where.sum() if weights is None else weights @ where)
    return +counts


def parse_yes_no(levels: Array) -> Floats:
    places = pc.index_in(pc.ascii_lower(levels), pa.array([*YES_NO]))
    return to_floats(pa.array([*YES_NO.values()]).take(places))
