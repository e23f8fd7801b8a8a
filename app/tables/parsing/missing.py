"""Recognizes the marks for a missing value, both the usual ones and those that a user names."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats, Mask
from app.tables.arrays import Array, to_mask
from app.tables.parsing import dates, numbers
from app.tables.parsing.strings import clean

MARKS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "\\n", "?", ".", "..", "...", "-", "--", "---", "–", "—", "#na", "#n/a"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#wert!"}
)


def are_marks(cells: Array) -> Mask:
    return to_mask(pc.is_in(pc.ascii_lower(cells), pa.array([*MARKS])))


def are_missing(cells: Array, missing: Sequence[str]) -> Mask:
    """Marks the clean cells that are blank or named as `missing`. -200 also names -200.0."""
    found = to_mask(pc.is_in(cells, pa.array(["", *map(clean, missing)])))
    if codes := missing_numbers(tuple(missing)):
        values = numbers.parse_numbers(cells).values
        return found | np.isin(numbers.either(values), codes)
    return found


@lru_cache(maxsize=256)
def missing_moments(missing: tuple[str, ...]) -> list[float]:
    """Returns the times named in UTC, such as `1900-01-01T00:00:00Z`, which match any spelling."""
    return missing_values([mark for mark in missing if mark.endswith("Z")], "timestamp")


def missing_values(missing: Sequence[str], kind: str) -> list[float]:
    """Returns the values that the `missing` option names in a column of this type."""
    if kind == "timestamp":
        return [day for day in map(dates.parse_timestamp, missing) if day is not None]
    return missing_numbers(tuple(missing)) if kind == "number" else []


def without_missing(values: Floats, missing: Sequence[str], kind: str = "number") -> Floats:
    codes = missing_values(missing, kind)
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


@lru_cache(maxsize=256)
def missing_numbers(missing: tuple[str, ...]) -> list[float]:
    codes = [mark for mark in map(clean, missing) if numbers.looks_like_number(mark)]
    values = numbers.either(numbers.parse_numbers(pa.array(codes)).values) if codes else ()
    named = [float(value) for value in values]
    # A column of 32-bit floats holds -999.9 as -999.9000244140625.
    singles = [float(np.float32(code)) for code in named if 0 < abs(code) % 1 < 1]
    return named + [code for code in singles if code not in named and code % 1]
