"""One column of one piece, read in every style that fits it, with the survey of what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats, Ints, Mask
from app.tables import dates, numbers
from app.tables.arrays import Array, examples, matches, string_bytes, to_floats, to_mask
from app.tables.limits import check_cell
from app.tables.spelling import are_marks, clean, clean_all
from app.tables.survey import ALL_STYLES, STYLES, Survey

_WITH_UNIT = r"^-?\d[\d.,]* ?[\pL°][\pL/²³°.]{0,9}$"


@dataclass(frozen=True)
class Distinct:
    """Row i holds `levels[codes[i]]`. Levels are clean, and one of them may be blank."""

    levels: Array
    codes: Ints


@dataclass(frozen=True)
class Cells:
    array: Array
    survey: Survey
    # For each style, the values with NaN for the rest: one a level if `distinct` is set, and
    # otherwise one a row.
    values: Mapping[str, Floats]
    distinct: Distinct | None = None

    def floats(self, style: str) -> Floats:
        """A value for each row, with NaN for a gap and for a cell that the style cannot read."""
        if style not in self.values:
            return np.full(len(self.array), np.nan)
        values = self.values[style]
        return values if self.distinct is None else np.take(values, self.distinct.codes)

    def text(self) -> Distinct:
        return self.distinct or _distinct(_as_strings(self.array))


def read_cells(name: str, array: Array, decimal: str | None, missing: Sequence[str]) -> Cells:
    """`array` holds strings, or values that their format has typed already."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_nested(array.type):
        return Cells(pa.nulls(len(array)), Survey(traits={"nested": ""}), {})
    if array.null_count == len(array):
        return Cells(array, Survey(), {})
    if pa.types.is_dictionary(array.type):
        return _read_text(name, array, missing)
    if not pa.types.is_string(array.type):
        return _read_typed(array, missing)
    # A clean numeric column ends here, at the price of one cast.
    plain = numbers.parse_plain(array) if decimal != "," else None
    if plain is None:
        return _read_text(name, array, missing)
    return _read_plain(array, plain, missing)


def _read_typed(array: Array, missing: Sequence[str]) -> Cells:
    traits: dict[str, str] = {}
    if pa.types.is_boolean(array.type):
        styles, values = STYLES["boolean"], to_floats(array)
    elif pa.types.is_temporal(array.type):
        styles, values = STYLES["timestamp"], dates.to_days(array)
        if np.count_nonzero(np.isnan(values)) > array.null_count:
            traits["out_of_range"] = ""
    else:
        styles, values = STYLES["number"], _without(to_floats(array), missing)
        traits = _number_traits(values, array)
    return _all_fitting(array, dict.fromkeys(styles, values), traits)


def _read_plain(array: Array, values: Floats, missing: Sequence[str]) -> Cells:
    readings = {".": _without(values, missing)}
    traits = _number_traits(values, array)
    if "fraction" not in traits:
        padded = numbers.have_leading_zeros(array) & ~np.isnan(readings["."])
        traits |= _trait("leading_zero", array, padded)
    if all(numbers.points_may_be_thousands(array[:n], values[:n]) for n in (64, len(array))):
        readings[","] = readings["."]
        if (string_bytes(array)[0] == ord(".")).any():
            pointed = to_mask(pc.match_substring(array, "."))
            readings[","] = np.where(pointed, np.round(readings["."] * 1000), readings["."])
            traits |= _trait("number", array, pointed)
    return _all_fitting(array, readings, traits)


def _all_fitting(array: Array, readings: Mapping[str, Floats], traits: Mapping[str, str]) -> Cells:
    """A column whose every filled cell fits the given styles, and no other."""
    values = next(iter(readings.values()))
    known = ~np.isnan(values)
    filled, infinities = int(np.count_nonzero(known)), int(np.count_nonzero(np.isinf(values)))
    if not filled:
        return Cells(array, Survey(traits=traits), {})
    sample = _as_strings(array.slice(int(known.argmax()), 1))[0].as_py()[:100]
    survey = Survey(
        filled,
        dict.fromkeys(readings, filled),
        {style: (sample,) for style in ALL_STYLES if style not in readings},
        signs={"": sample},
        traits=traits,
        infinities=infinities,
    )
    if infinities:
        readings = {style: _finite(found) for style, found in readings.items()}
    return Cells(array, survey, readings)


def _read_text(name: str, array: Array, missing: Sequence[str]) -> Cells:
    distinct = _distinct(array)
    levels = distinct.levels
    check_cell(int(np.diff(string_bytes(levels)[1]).max()), name)
    counts = np.bincount(distinct.codes, minlength=len(levels))
    present = (counts > 0) & ~are_missing(levels, missing)
    marks = present & are_marks(levels)
    filled = present & ~marks

    values, survey = _parse(levels, filled)
    fitting = {style: ~np.isnan(found) for style, found in values.items()}
    fitting |= {style: np.zeros_like(filled) for style in ALL_STYLES if style not in values}
    infinite = np.isinf(values.get(".", 0.0)) | np.isinf(values.get(",", 0.0))
    survey = replace(
        survey,
        filled=int(counts @ filled),
        fits={style: int(counts @ fits) for style, fits in fitting.items()},
        misfits={style: examples(levels, filled & ~fits) for style, fits in fitting.items()},
        marks=frozenset(levels.filter(marks).to_pylist()),
        infinities=int((counts * infinite).sum()),
    )
    for style in values.keys() & STYLES["number"]:
        values[style] = _finite(values[style])
    return Cells(array, survey, values, distinct)


def _parse(levels: Array, filled: Mask) -> tuple[dict[str, Floats], Survey]:
    """Each style's values for the filled levels, and the signs and traits that they show."""
    values: dict[str, Floats] = {}
    traits: dict[str, str] = {}
    signs: Mapping[str, str] = {}

    def record(where: Mask, found: Mapping[str, Floats]) -> Mask:
        """Keep what was found for the levels in `where`, and tell which are still unread."""
        unread = where.copy()
        for style, some in found.items():
            values[style] = np.full(len(levels), np.nan)
            values[style][where] = some
            unread &= np.isnan(values[style])
        return unread

    lower = pc.ascii_lower(levels)
    true, false = (to_mask(pc.equal(lower, pa.scalar(word))) for word in ("true", "false"))
    record(filled & (true | false), {"boolean": true[filled & (true | false)].astype(np.float64)})

    unread = filled & matches(lower, r"\d|^[+-]?inf")
    if unread.any():
        found = numbers.parse_numbers(levels.filter(unread))
        numeric, unread = unread, record(unread, found.values)
        signs = found.signs
        traits |= _number_traits(numbers.either(values), levels)
        padded = numbers.have_leading_zeros(levels) & numeric & ~unread
        traits |= _trait("leading_zero", levels, padded)
        if found.accounting:
            traits["accounting"] = found.accounting
    if unread.any():
        rest = levels.filter(unread)
        record(unread, dates.parse_dates(rest))
        traits |= _trait("short_year", rest, matches(rest, dates.SHORT_YEAR))
        if matches(rest, _WITH_UNIT).all():
            traits["unit"] = rest[0].as_py()[:100]
    for kind, styles in STYLES.items():
        if styles[0] in values:
            one, other = values[styles[0]], values[styles[-1]]
            traits |= _trait(kind, levels, (one < other) | (one > other))
    return values, Survey(signs=signs, traits=traits)


def _trait(name: str, cells: Array, where: Mask) -> dict[str, str]:
    """The trait with the first cell that shows it, if any does."""
    return {name: examples(cells, where, 1)[0]} if where.any() else {}


def _number_traits(values: Floats, cells: Array) -> dict[str, str]:
    traits = {}
    if any((np.floor(some) < some).any() for some in (values[:64], values)):
        traits["fraction"] = ""
    elif not pa.types.is_floating(cells.type):
        long = (abs(values) >= 2**53) & np.isfinite(values)
        if long.any():
            written = _as_strings(cells.filter(long))
            traits |= _trait("long_integer", written, matches(written, r"^[+-]?\d+$"))
    return traits


def are_missing(cells: Array, missing: Sequence[str]) -> Mask:
    """Which clean cells are blank, or named by the `missing` option. -200 also names -200.0."""
    found = to_mask(pc.is_in(cells, pa.array(["", *map(clean, missing)])))
    if codes := _missing_numbers(tuple(missing)):
        values = numbers.parse_numbers(cells).values
        return found | np.isin(numbers.either(values), codes)
    return found


def _without(values: Floats, missing: Sequence[str]) -> Floats:
    codes = _missing_numbers(tuple(missing))
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


@lru_cache(maxsize=16)
def _missing_numbers(missing: tuple[str, ...]) -> list[float]:
    codes = [mark for mark in map(clean, missing) if numbers.looks_like_number(mark)]
    return list(numbers.either(numbers.parse_numbers(pa.array(codes)).values)) if codes else []


def _finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)


def _distinct(strings: Array) -> Distinct:
    encoded = strings.dictionary_encode()
    levels, codes = encoded.dictionary, encoded.indices
    levels = levels.fill_null("") if levels.null_count else levels
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(levels))
        levels = pa.concat_arrays([levels, pa.array([""])])
    return Distinct(clean_all(levels), codes.to_numpy())


def _as_strings(array: Array) -> Array:
    """Typed values as a person would write them: 417, not 417.0."""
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
