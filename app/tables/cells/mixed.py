"""Reads any column of strings, by trying every style on each distinct cell."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.numeric_dates import to_days
from app.core.table import Floats, Ints, Mask
from app.tables.arrays import Array, examples, finite, matches, string_bytes, to_mask
from app.tables.cells.cells import Cells, ambiguity_traits, distinct_of, number_traits, trait
from app.tables.cells.notation import (
    Hints,
    Notation,
    count_numeric_dates,
    count_text_notations,
    parse_yes_no,
)
from app.tables.cells.survey import ALL_STYLES, STYLES, Survey
from app.tables.limits import check_cell
from app.tables.parsing import dates, numbers, numeric_dates, units, zones
from app.tables.parsing.missing import are_marks, are_missing, missing_numbers
from app.tables.parsing.times import TIME_FORMATS

_RANGE = r"^(?P<low>\d[\d.,]*) ?(?:-|–|—|to) ?(?P<high>\d[\d.,]*)$"
# A column with more distinct numbers than this is not a short list of categories.
_FEW_NUMBERS = 20


def read_mixed(array: Array, hints: Hints) -> Cells:
    distinct = distinct_of(array)
    levels = written = distinct.levels
    check_cell(int(np.diff(string_bytes(levels)[1]).max()), hints.name)
    counts = np.bincount(distinct.codes, minlength=len(levels))
    present = (counts > 0) & ~are_missing(levels, hints.missing)
    marks = present & are_marks(levels)
    filled = present & ~marks

    votes, spellings = Counter[Notation](), dict[str, str]()
    if hints.notation is None or hints.notation.unit:
        stated = "number" if hints.notation else hints.stated
        votes, spellings = count_text_notations(levels, counts * filled, stated)
    notation = hints.choose(votes, int(counts @ filled))
    if notation.unit:
        levels = units.without_units(levels, notation.unit)
        filled &= ~are_missing(levels, hints.missing)

    if notation.format and not notation.is_numeric_date:
        values, survey = _parse_format(levels, filled, notation.format, hints), Survey()
    else:
        values, survey = _parse(levels, filled, counts)
    if "." in values and hints.notation is None and not votes:
        votes = count_numeric_dates(numbers.either(values), counts, hints)
        notation = hints.choose(votes, int(counts @ filled))
    has_short_year = _have_short_years(levels, values)
    if has_short_year is not None:
        survey = _with_short_years(survey, levels, values, has_short_year)
    if notation.format and notation.is_numeric_date and "." in values:
        survey = _add_numeric_dates(survey, levels, values, notation.format)

    is_address = hints.decimal != "," and "," in values and filled.any()
    if is_address and matches(levels, numbers.ADDRESS)[filled].all():
        survey = replace(survey, traits=trait("address", levels, filled))
    fitting = {style: ~np.isnan(found) for style, found in values.items()}
    misfits = {style: examples(written, filled & ~fits) for style, fits in fitting.items()}
    infinite = np.isinf(values.get(".", 0.0)) | np.isinf(values.get(",", 0.0))
    survey = replace(
        survey,
        filled=int(counts @ filled),
        fits={style: int(counts @ fits) for style, fits in fitting.items()},
        misfits=dict.fromkeys(ALL_STYLES, examples(written, filled)) | misfits,
        marks=frozenset(written.filter(marks).to_pylist()),
        infinities=int((counts * infinite).sum()),
        notation=notation,
        notations=votes,
        unit_spellings=spellings,
    )
    if "." in values and survey.is_mostly("number"):
        is_number = fitting["."] | fitting[","]
        many = {"many_numbers": ""} if np.count_nonzero(is_number) > _FEW_NUMBERS else {}
        ranges = _count_ranges(levels, counts, filled & ~is_number)
        survey = replace(survey, traits={**survey.traits, **many}, ranges=ranges)
    for style in values.keys() & STYLES["number"]:
        values[style] = finite(values[style])
    return Cells(array, survey, values, distinct, has_short_year)


def _parse_format(levels: Array, filled: Mask, format: str, hints: Hints) -> dict[str, Floats]:
    """Reads times, durations, or yes and no. It takes missing codes out of `filled`."""
    if format == "yes_no":
        values, styles = parse_yes_no(levels), (*STYLES["number"], *STYLES["boolean"])
    else:
        values, styles = TIME_FORMATS[format].parse_all(levels), STYLES["number"]
    filled &= ~np.isin(values, missing_numbers(tuple(hints.missing)))
    return dict.fromkeys(styles, np.where(filled, values, np.nan))


def _parse(written: Array, filled: Mask, counts: Ints) -> tuple[dict[str, Floats], Survey]:
    """Returns each style's values for the filled levels, and the signs and traits they show."""
    values: dict[str, Floats] = {}
    traits: dict[str, str] = {}
    signs: Mapping[str, str] = {}
    found_zones: Mapping[str, str] = {}
    levels = numbers.with_plain_digits(written)

    def record(where: Mask, found: Mapping[str, Floats]) -> Mask:
        """Keeps what was found for the levels in `where`, and returns those still unread."""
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
    numeric = unread & ~matches(levels, "[:/]") if unread.any() else unread
    if numeric.any():
        found = numbers.parse_numbers(levels.filter(numeric))
        unread = (unread & ~numeric) | record(numeric, found.values)
        signs = found.signs
        traits |= number_traits(numbers.either(values), levels)
        padded = numbers.have_leading_zeros(levels) & numeric & ~unread
        traits |= trait("leading_zero", levels, padded)
        if found.is_formatted or levels is not written:
            traits["formatted"] = ""
        if found.accounting:
            traits["accounting"] = found.accounting
    if unread.any() and dates.may_have_dates(rest := levels.filter(unread)):
        undated = record(unread, dates.parse_dates(rest))
        found_zones = zones.zones_in(levels.filter(unread & ~undated))
    ambiguous = {}
    for kind, styles in STYLES.items():
        if styles[0] in values:
            one, other = values[styles[0]], values[styles[-1]]
            differs = (one < other) | (one > other)
            traits |= ambiguity_traits(kind, levels, one, differs)
            for style, is_larger in zip(
                styles, (abs(one) > abs(other), abs(one) < abs(other)), strict=False
            ):
                ambiguous[style] = int(counts @ (is_larger if kind == "number" else differs))
    return values, Survey(signs=signs, traits=traits, ambiguous=ambiguous, zones=found_zones)


def _have_short_years(levels: Array, values: Mapping[str, Floats]) -> Mask | None:
    """Marks the levels that are dates with two-digit years, or returns None if there are none."""
    if "dmy" not in values:
        return None
    is_short = ~np.isnan(np.fmax(values["dmy"], values["mdy"]))
    for pattern in (dates.FULL_YEAR, dates.NO_YEAR):
        is_short = is_short & ~matches(levels, pattern) if is_short.any() else is_short
    return is_short if is_short.any() else None


def _with_short_years(
    survey: Survey, levels: Array, values: Mapping[str, Floats], is_short: Mask
) -> Survey:
    days = np.floor(np.fmax(values["dmy"], values["mdy"])[is_short])
    years = np.unique(days.astype("M8[D]").astype("M8[Y]").astype(np.int64)) + 1970
    traits = {**survey.traits, **trait("short_year", levels, is_short)}
    return replace(survey, traits=traits, short_years=frozenset(years.tolist()))


def _add_numeric_dates(
    survey: Survey, levels: Array, values: dict[str, Floats], format: str
) -> Survey:
    """Adds the numbers that are dates in this format to the dates in `values`."""
    days = to_days(numbers.either(values), format)
    for order in dates.ORDERS:
        values[order] = np.where(np.isnan(days), values.get(order, np.nan), days)
    zone = trait(numeric_dates.zone_of_format(format), levels, ~np.isnan(days))
    return replace(survey, zones={**zone, **survey.zones})


def _count_ranges(levels: Array, counts: Ints, where: Mask) -> int:
    """Counts the ranges. A range must rise, unlike a code such as `98010-1234`."""
    where = where & matches(levels, _RANGE) if where.any() else where
    if not where.any():
        return 0
    ends = pc.extract_regex(levels.filter(where), _RANGE).flatten()
    low, high = (numbers.either(numbers.parse_numbers(end).values) for end in ends)
    return int(counts[where] @ (low < high))
