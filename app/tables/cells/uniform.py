"""Reads a column quickly if its cells are all alike, being typed or spelled in one way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.table import Floats, Ints, Mask
from app.tables.arrays import (
    Array,
    finite,
    matches,
    string_bytes,
    strings_from,
    swap_marks,
    to_floats,
    to_mask,
    validity,
)
from app.tables.cells.cells import Cells, ambiguity_traits, as_strings, number_traits, trait
from app.tables.cells.survey import ALL_STYLES, STYLES, Survey
from app.tables.parsing import dates, numbers, zones
from app.tables.parsing.missing import are_marks, are_missing, without_missing

_GROUPED_SHAPE = r"^-?(?:0+|0{1,3}(?:,000)+)(?:\.0+)?$"
_SURELY_GROUPED = re.compile(r",\d{3}[.,]")
_SIMPLE = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_ADDRESS = re.compile(numbers.ADDRESS)
_PROBE = 16
_PROBE_FOR_MARKS = 2048


def read_typed(array: Array, missing: Sequence[str]) -> Cells:
    traits: dict[str, str] = {}
    if pa.types.is_boolean(array.type):
        styles, values = STYLES["boolean"], to_floats(array)
    elif pa.types.is_temporal(array.type):
        styles, values = STYLES["timestamp"], dates.to_days(array)
        if np.count_nonzero(np.isnan(values)) > array.null_count:
            traits["out_of_range"] = ""
        values = without_missing(values, missing, "timestamp")
        cells = _all_fitting(array, dict.fromkeys(styles, values), traits)
        zone = zones.zone_named(getattr(array.type, "tz", None))
        return _with(cells, zones={zone: cells.survey.signs[""]}) if cells.survey.filled else cells
    else:
        styles, values = STYLES["number"], without_missing(to_floats(array), missing)
        traits = number_traits(values, array)
    return _all_fitting(array, dict.fromkeys(styles, values), traits)


def read_uniform(array: Array, decimal: str | None, missing: Sequence[str]) -> Cells | None:
    """Returns None unless the strings are all simple numbers or all ISO dates, apart from gaps."""
    first = [cell.strip() for cell in _first(array)]
    has_numbers = any(_SIMPLE.fullmatch(cell) and not _ADDRESS.match(cell) for cell in first)
    if not has_numbers and not any(map(dates.is_iso, first)):
        return None
    # A clean numeric column ends here, at the price of one cast.
    is_plain = decimal != "," and not _has_letters(array[:_PROBE_FOR_MARKS])
    if is_plain and (values := _cast(array)) is not None:
        return _read_numbers(array, array, values, numbers.DECIMALS, missing)
    filled, marks = _without_gaps(array, missing)
    cells = None if has_numbers else _read_iso(array, filled, missing)
    if cells is None and decimal != ",":
        cells = _read_spelled(array, filled, (".", ","), missing)
    if cells is None and decimal != ".":
        cells = _read_spelled(array, swap_marks(filled), (",", "."), missing)
    return _with(cells, marks=marks) if cells and marks else cells


def _with(cells: Cells, **found: Any) -> Cells:
    return replace(cells, survey=replace(cells.survey, **found))


def _without_gaps(cells: Array, missing: Sequence[str]) -> tuple[Array, frozenset[str]]:
    """Returns the trimmed cells with nulls for the gaps, and the missing marks that were found."""
    data, offsets = string_bytes(cells)
    if data.min(initial=255) <= ord(" "):
        cells = pc.ascii_trim(cells, " \t")
        data, offsets = string_bytes(cells)
    if not len(data):
        return cells, frozenset()
    # No mark ends in a digit. Bytes below "0" wrap round to large ones.
    last = np.take(data, offsets[1:] - 1, mode="clip")
    is_odd = (last - np.uint8(ord("0")) > 9) | (offsets[1:] == offsets[:-1])
    if cells.null_count:
        is_odd |= to_mask(cells.is_null())
    if np.count_nonzero(is_odd) == cells.null_count:
        return cells, frozenset()
    rows = np.flatnonzero(is_odd)
    odd = cells.take(rows).fill_null("").dictionary_encode()
    named = are_missing(odd.dictionary, missing)
    marks = are_marks(odd.dictionary) & ~named
    is_odd[rows] = (named | marks)[odd.indices.to_numpy()]
    return strings_from(data, offsets, ~is_odd), frozenset(odd.dictionary.filter(marks).to_pylist())


def _read_iso(array: Array, filled: Array, missing: Sequence[str]) -> Cells | None:
    days = dates.parse_iso(filled)
    if days is None:
        return None
    if missing:
        days = np.where(are_missing(filled, missing), np.nan, days)
    cells = _all_fitting(array, dict.fromkeys(dates.ORDERS, days), {})
    # Either all the cells have a zone or none has, so the first decides. If it is in UTC, the
    # others may still have offsets.
    found = {zones.zone_of(cell): cell for cell in _first(filled)[:1]}
    suffix = "Z" if found.get("utc", "").endswith("Z") else "+00:00"
    if "utc" in found and not pc.all(pc.ends_with(filled, suffix)).as_py():
        return _with(cells, zones=zones.zones_in(filled.drop_null().unique()))
    return _with(cells, zones=found)


def _read_spelled(
    array: Array, cells: Array, styles: tuple[str, ...], missing: Sequence[str]
) -> Cells | None:
    """Reads `cells`, which are `array` respelled from the first style to have decimal points."""
    if (values := _cast(cells)) is not None:
        return _read_numbers(array, cells, values, styles, missing)
    if (plain := _without_thousands(cells)) is not None:
        read = _read_numbers(array, plain, to_floats(plain), styles[:1], missing)
        return _with(read, traits={**read.survey.traits, "formatted": ""})
    return None


def _without_thousands(cells: Array) -> Array | None:
    """Drops the commas, or returns None unless they surely separate the thousands of numbers."""
    data, offsets = string_bytes(cells)
    if not _SURELY_GROUPED.search(" ".join(_first(cells))):
        return None
    # Once every digit is 0, a column has only a few distinct shapes to check.
    is_digit = (data - np.uint8(ord("0")) <= 9).view(np.uint8)
    zeroed = data - (data & np.uint8(0x0F)) * is_digit
    shapes = strings_from(zeroed, offsets, validity(cells)).dictionary_encode()
    if not matches(shapes.dictionary, _GROUPED_SHAPE).all():
        return None
    commas = pc.count_substring(shapes.dictionary, ",").take(shapes.indices).fill_null(0).to_numpy()
    if _starts_with_zero(data, offsets)[commas > 0].any():
        return None
    shift = np.zeros_like(offsets)
    np.cumsum(commas, out=shift[1:])
    bare = np.frombuffer(data.tobytes().replace(b",", b""), np.uint8)
    if len(bare) != len(data) - shift[-1]:  # A missing mark holds a comma.
        return None
    return strings_from(bare, offsets - shift, validity(cells))


def _starts_with_zero(data: NDArray[np.uint8], offsets: Ints) -> Mask:
    is_negative = np.take(data, offsets[:-1], mode="clip") == ord("-")
    found: Mask = np.take(data, offsets[:-1] + is_negative, mode="clip") == ord("0")
    return found


def _has_letters(cells: Array) -> bool:
    return bool(string_bytes(cells)[0].max(initial=0) > ord("9"))


def _first(cells: Array) -> list[str]:
    """Returns the first few cells that are not null, which show how the column is spelled."""
    some = [cell for cell in cells[:_PROBE].to_pylist() if cell is not None]
    return some or list(cells.drop_null()[:_PROBE].to_pylist())


def _cast(cells: Array) -> Floats | None:
    """Returns the values, or None unless every cell is null or a number as a program writes it."""
    try:
        # A cast that fails is slow, so a few cells are tried first.
        for cell in _first(cells):
            float(cell)
        values = to_floats(cells)
    except ValueError:
        return None
    # The cast also takes "nan", which is a missing mark.
    return values if np.count_nonzero(np.isnan(values)) == cells.null_count else None


def _read_numbers(
    array: Array, plain: Array, values: Floats, styles: tuple[str, ...], missing: Sequence[str]
) -> Cells:
    """Surveys the numbers. `plain` is `array` respelled from the first of one or two `styles`."""
    values = without_missing(values, missing)
    readings = {styles[0]: values}
    traits = number_traits(values, plain)
    if "fraction" not in traits:
        traits |= trait(
            "leading_zero", array, numbers.have_leading_zeros(plain) & ~np.isnan(values)
        )
    if len(styles) > 1 and _points_may_be_thousands(plain, values, styles[0]):
        readings[styles[1]] = values
        if (string_bytes(plain)[0] == ord(".")).any():
            pointed = to_mask(pc.match_substring(plain, ".")) & ~np.isnan(values)
            readings[styles[1]] = np.where(pointed, np.round(values * 1000), values)
            traits |= ambiguity_traits("number", array, values, pointed)
            traits |= trait("formatted", array, pointed) if styles[0] == "," else {}
            ambiguous = {styles[1]: int(np.count_nonzero(pointed))}
            return _with(_all_fitting(array, readings, traits), ambiguous=ambiguous)
    return _all_fitting(array, readings, traits)


def _points_may_be_thousands(cells: Array, values: Floats, mark: str) -> bool:
    """Tells whether every point, which the file wrote as `mark`, is placed as in 1.400."""
    if any("." in cell and cell[-4:-3] != "." for cell in _first(cells)):
        return False
    # The letters of NA or inf must not pass for an exponent.
    if not (counted := np.isfinite(values)).all():
        cells, values = cells.filter(counted), values[counted]
    data, offsets = string_bytes(cells)
    points = np.count_nonzero(data == ord("."))
    if points == 0:
        return True
    fourth_last = np.take(data, offsets[1:] - 4, mode="clip")
    placed = (fourth_last == ord(".")) & (np.diff(offsets) > 4)
    if _has_letters(cells):
        if mark == ".":  # A program that writes 1e-05 puts no points between thousands.
            return False
        placed &= ~matches(cells, "[eE]")
    return bool(points == np.count_nonzero(placed & ~((abs(values) < 1) | (abs(values) >= 1000))))


def _all_fitting(array: Array, readings: Mapping[str, Floats], traits: Mapping[str, str]) -> Cells:
    """Surveys a column in which every filled cell fits the given styles, and no other."""
    values = next(iter(readings.values()))
    known = ~np.isnan(values)
    filled, infinities = int(np.count_nonzero(known)), int(np.count_nonzero(np.isinf(values)))
    if not filled:
        return Cells(array, Survey(traits=traits), {})
    sample = as_strings(array.slice(int(known.argmax()), 1))[0].as_py()[:100]
    survey = Survey(
        filled,
        dict.fromkeys(readings, filled),
        {style: (sample,) for style in ALL_STYLES if style not in readings},
        signs={"": sample},
        traits=traits,
        infinities=infinities,
    )
    if infinities:
        readings = {style: finite(found) for style, found in readings.items()}
    return Cells(array, survey, readings)
