"""The general way to read a column of strings: every style is tried on each distinct cell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats, Ints, Mask
from app.tables.arrays import Array, examples, finite, matches, string_bytes, to_mask
from app.tables.cells.cells import Cells, distinct_of, number_traits, trait, twofold_traits
from app.tables.cells.survey import ALL_STYLES, STYLES, Survey
from app.tables.limits import check_cell
from app.tables.parsing import dates, numbers, zones
from app.tables.parsing.missing import are_marks, are_missing

_WITH_UNIT = r"^-?\d[\d.,]* ?[\pL°][\pL/²³°.]{0,9}$"


def read_mixed(name: str, array: Array, decimal: str | None, missing: Sequence[str]) -> Cells:
    distinct = distinct_of(array)
    levels = distinct.levels
    check_cell(int(np.diff(string_bytes(levels)[1]).max()), name)
    counts = np.bincount(distinct.codes, minlength=len(levels))
    present = (counts > 0) & ~are_missing(levels, missing)
    marks = present & are_marks(levels)
    filled = present & ~marks

    values, survey = _parse(levels, filled, counts)
    if decimal != "," and "," in values and matches(levels, numbers.ADDRESS)[filled].all():
        survey = replace(survey, traits=trait("address", levels, filled))
    fitting = {style: ~np.isnan(found) for style, found in values.items()}
    misfits = {style: examples(levels, filled & ~fits) for style, fits in fitting.items()}
    infinite = np.isinf(values.get(".", 0.0)) | np.isinf(values.get(",", 0.0))
    survey = replace(
        survey,
        filled=int(counts @ filled),
        fits={style: int(counts @ fits) for style, fits in fitting.items()},
        misfits=dict.fromkeys(ALL_STYLES, examples(levels, filled)) | misfits,
        marks=frozenset(levels.filter(marks).to_pylist()),
        infinities=int((counts * infinite).sum()),
    )
    for style in values.keys() & STYLES["number"]:
        values[style] = finite(values[style])
    return Cells(array, survey, values, distinct)


def _parse(written: Array, filled: Mask, counts: Ints) -> tuple[dict[str, Floats], Survey]:
    """Each style's values for the filled levels, and the signs and traits that they show."""
    values: dict[str, Floats] = {}
    traits: dict[str, str] = {}
    signs: Mapping[str, str] = {}
    found_zones: Mapping[str, str] = {}
    levels = numbers.with_plain_digits(written)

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
    if unread.any():
        rest = levels.filter(unread)
        undated = record(unread, dates.parse_dates(rest))
        found_zones = zones.zones_in(levels.filter(unread & ~undated))
        traits |= trait("short_year", rest, matches(rest, dates.SHORT_YEAR))
        if undated.sum() == filled.sum() and matches(rest, _WITH_UNIT).all():
            traits["unit"] = rest[0].as_py()[:100]
    twofold = {}
    for kind, styles in STYLES.items():
        if styles[0] in values:
            one, other = values[styles[0]], values[styles[-1]]
            differs = (one < other) | (one > other)
            traits |= twofold_traits(kind, levels, one, differs)
            for style, is_larger in zip(
                styles, (abs(one) > abs(other), abs(one) < abs(other)), strict=False
            ):
                twofold[style] = int(counts @ (is_larger if kind == "number" else differs))
    return values, Survey(signs=signs, traits=traits, twofold=twofold, zones=found_zones)
