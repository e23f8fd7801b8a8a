"""The quick ways to read a column whose cells are all alike: typed, or spelled in one way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats
from app.tables import dates, numbers
from app.tables.arrays import (
    Array,
    finite,
    matches,
    string_bytes,
    swap_bytes,
    to_floats,
    to_mask,
)
from app.tables.cells import Cells, as_strings, number_traits, trait
from app.tables.missing import are_marks, are_missing, without_missing
from app.tables.survey import ALL_STYLES, STYLES, Survey

_GROUPED = r"^-?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?$"
_SURELY_GROUPED = re.compile(r",\d{3}[.,]")
_SIMPLE = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_PROBE = 16


def read_typed(array: Array, missing: Sequence[str]) -> Cells:
    traits: dict[str, str] = {}
    if pa.types.is_boolean(array.type):
        styles, values = STYLES["boolean"], to_floats(array)
    elif pa.types.is_temporal(array.type):
        styles, values = STYLES["timestamp"], dates.to_days(array)
        if np.count_nonzero(np.isnan(values)) > array.null_count:
            traits["out_of_range"] = ""
    else:
        styles, values = STYLES["number"], without_missing(to_floats(array), missing)
        traits = number_traits(values, array)
    return _all_fitting(array, dict.fromkeys(styles, values), traits)


def read_uniform(array: Array, decimal: str | None, missing: Sequence[str]) -> Cells | None:
    """None unless the strings are all simple numbers or all ISO dates, apart from gaps."""
    # A clean numeric column ends here, at the price of one cast.
    if decimal != "," and (values := _cast(array)) is not None:
        return _read_numbers(array, array, values, numbers.DECIMALS, missing)

    first = [cell.strip() for cell in array.drop_null()[:_PROBE].to_pylist()]
    has_dates = any(map(dates.is_iso, first))
    if not has_dates and not any(map(_SIMPLE.fullmatch, first)):
        return None
    filled, marks = _without_gaps(pc.ascii_trim(array, " \t"), missing)
    cells = _read_iso(array, filled, missing) if has_dates else None
    for styles in ((".", ","), (",", ".")):
        if cells is None and decimal in (None, styles[0]):
            cells = _read_spelled(array, filled, styles, missing)
    return cells and replace(cells, survey=replace(cells.survey, marks=marks))


def _without_gaps(cells: Array, missing: Sequence[str]) -> tuple[Array, frozenset[str]]:
    """The cells with nulls for the gaps, and the marks among those. No mark ends in a digit."""
    data, offsets = string_bytes(cells)
    last = np.take(data, offsets[1:] - 1, mode="clip")
    gaps = (last < ord("0")) | (last > ord("9")) | (offsets[1:] == offsets[:-1])
    if not gaps.any():
        return cells, frozenset()
    odd = cells.filter(gaps).fill_null("")
    named = are_missing(odd, missing)
    marks = are_marks(odd) & ~named
    gaps[gaps.copy()] = named | marks
    nulls: Array = pa.scalar(None, pa.string())
    return pc.if_else(pa.array(gaps), nulls, cells), frozenset(
        odd.filter(marks).unique().to_pylist()
    )


def _read_iso(array: Array, filled: Array, missing: Sequence[str]) -> Cells | None:
    days = dates.parse_iso(filled)
    if days is None:
        return None
    if missing:
        days = np.where(are_missing(filled, missing), np.nan, days)
    return _all_fitting(array, dict.fromkeys(dates.ORDERS, days), {})


def _read_spelled(
    array: Array, filled: Array, styles: tuple[str, ...], missing: Sequence[str]
) -> Cells | None:
    """Numbers whose decimal mark is `styles[0]`, with or without thousands separators."""
    cells = filled if styles[0] == "." else swap_bytes(filled, ".", ",")
    if (values := _cast(cells)) is not None:
        return _read_numbers(array, cells, values, styles, missing)
    if not any(map(_SURELY_GROUPED.search, cells.drop_null()[:_PROBE].to_pylist())):
        return None
    if np.count_nonzero(matches(cells, _GROUPED)) + cells.null_count < len(cells):
        return None
    cells = pc.replace_substring(cells, ",", "")
    return _read_numbers(array, cells, to_floats(cells), styles[:1], missing)


def _cast(cells: Array) -> Floats | None:
    """The values, if every cell is null or a number as a program writes it."""
    try:
        # A cast that fails is slow, so a few cells are tried first.
        for cell in cells[:_PROBE].to_pylist():
            float(cell or 0)
        values = to_floats(cells)
    except ValueError:
        return None
    # The cast also takes "nan", which is a missing mark.
    return values if np.count_nonzero(np.isnan(values)) == cells.null_count else None


def _read_numbers(
    array: Array, plain: Array, values: Floats, styles: tuple[str, ...], missing: Sequence[str]
) -> Cells:
    """`plain` is `array` respelled from the first style. The second, if any, may fit as well."""
    values = without_missing(values, missing)
    readings = {styles[0]: values}
    traits = number_traits(values, plain)
    if "fraction" not in traits:
        traits |= trait(
            "leading_zero", array, numbers.have_leading_zeros(plain) & ~np.isnan(values)
        )
    if len(styles) > 1 and _points_may_be_thousands(plain, values):
        readings[styles[1]] = values
        if (string_bytes(plain)[0] == ord(".")).any():
            pointed = to_mask(pc.match_substring(plain, ".")) & ~np.isnan(values)
            readings[styles[1]] = np.where(pointed, np.round(values * 1000), values)
            traits |= trait("number", array, pointed)
    return _all_fitting(array, readings, traits)


def _points_may_be_thousands(cells: Array, values: Floats) -> bool:
    """Whether every point in these plain numbers is placed as in 1.400."""
    if cells.null_count:  # a null may still hold the bytes of a mark
        cells, values = cells.drop_null(), values[to_mask(cells.is_valid())]
    first = cells[0].as_py() if len(cells) else ""
    if "." in first and first[-4:-3] != ".":
        return False
    data, offsets = string_bytes(cells)
    points = np.count_nonzero(data == ord("."))
    if points == 0:
        return True
    if (data > ord("9")).any():  # an exponent
        return False
    fourth_last = np.take(data, offsets[1:] - 4, mode="clip")
    placed = (fourth_last == ord(".")) & (np.diff(offsets) > 4)
    return bool(points == np.count_nonzero(placed & ~((abs(values) < 1) | (abs(values) >= 1000))))


def _all_fitting(array: Array, readings: Mapping[str, Floats], traits: Mapping[str, str]) -> Cells:
    """A column whose every filled cell fits the given styles, and no other."""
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
