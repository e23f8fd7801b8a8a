"""Holds one column of one piece, parsed in every style that fits it, with its survey."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats, Ints, Mask
from app.tables.arrays import Array, examples, matches, to_floats
from app.tables.cells.survey import Survey
from app.tables.parsing import dates
from app.tables.parsing.strings import clean_all

# A double tells apart any numbers of 15 digits, however many zeros follow them.
_OVER_15_DIGITS = r"^[+-]?\d{15,}[1-9]0*$"


@dataclass(frozen=True)
class Distinct:
    """Row i holds `levels[codes[i]]`. Levels are clean, and one of them may be blank."""

    levels: Array
    codes: Ints


@dataclass(slots=True)
class Cells:
    array: Array
    survey: Survey
    # `values` has an array for each style, with NaN for a cell that the style cannot read. There is
    # a value for each level if `distinct` is set, and otherwise for each row.
    values: Mapping[str, Floats]
    distinct: Distinct | None = None
    # `has_short_year` marks the levels that are dates with two-digit years, as their century is
    # settled later.
    has_short_year: Mask | None = None

    def floats(self, style: str, latest_year: int | None = None) -> Floats:
        """Returns each row's value, with NaN for a gap or a cell that the style cannot read."""
        if style not in self.values:
            return np.full(len(self.array), np.nan)
        values = self.values[style]
        if latest_year and self.has_short_year is not None:
            values = np.where(self.has_short_year, dates.in_century(values, latest_year), values)
        return values if self.distinct is None else np.take(values, self.distinct.codes)

    def text(self) -> Distinct:
        return self.distinct or distinct_of(as_strings(self.array))


def trait(name: str, cells: Array, where: Mask) -> dict[str, str]:
    """Returns the trait with the first cell that shows it, or nothing if no cell does."""
    return {name: examples(cells, where, 1)[0]} if where.any() else {}


def number_traits(values: Floats, cells: Array) -> dict[str, str]:
    traits = {}
    if 0 < float(values[0]) % 1 < 1 or (np.floor(values) < values).any():
        traits["fraction"] = ""
    elif not pa.types.is_floating(cells.type):
        long = (abs(values) >= 2**53) & np.isfinite(values)
        if long.any():
            written = as_strings(cells.filter(long))
            traits |= trait("long_integer", written, matches(written, _OVER_15_DIGITS))
    return traits


def ambiguity_traits(kind: str, cells: Array, values: Floats, where: Mask) -> dict[str, str]:
    """Returns the traits of the cells whose value depends on the style.

    They are "varied" if they have several values. Times on the same day count as one value.
    """
    if not where.any():
        return {}
    some = np.floor(values[where]) if kind == "timestamp" else values[where]
    return trait(kind, cells, where) | ({"varied": ""} if some.min() < some.max() else {})


def distinct_of(strings: Array) -> Distinct:
    encoded = strings.dictionary_encode()
    levels, codes = encoded.dictionary, encoded.indices
    levels = levels.fill_null("") if levels.null_count else levels
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(levels))
        levels = pa.concat_arrays([levels, pa.array([""])])
    return Distinct(clean_all(levels), codes.to_numpy())


def as_strings(array: Array) -> Array:
    """Spells typed values as a person would, so 417.0 becomes 417."""
    if pa.types.is_floating(array.type):
        values = to_floats(array)
        whole = (np.floor(values) == values) & (abs(values) < 2**63)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=np.isnan(values))
        as_integer = pa.array(whole | np.isnan(values))
        return pc.if_else(as_integer, integers.cast(pa.string()), array.cast(pa.string()))
    if pa.types.is_temporal(array.type):
        days, codes = np.unique(dates.to_days(array), return_inverse=True)
        written = [
            None if np.isnan(day) else dates.format_timestamp(day).removesuffix("T00:00:00Z")
            for day in days.tolist()
        ]
        return pa.array(written, pa.string()).take(codes)
    return array.cast(pa.string())
