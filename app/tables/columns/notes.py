"""Writes the notes that tell a user what was decided about the columns, and how to change it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from app.core.errors import listed, quoted
from app.core.formula.expressions import spell_number
from app.core.reading import Reading
from app.core.table import Column, ColumnType
from app.tables.cells.notation import PLAIN
from app.tables.cells.survey import CODE_NOTES, STYLES, Survey
from app.tables.columns.decide import misfit_cells
from app.tables.columns.styles import style_of
from app.tables.formats.source import Source
from app.tables.options import ColumnChanges, ReadOptions
from app.tables.parsing import numeric_dates
from app.tables.parsing.dates import LATEST_YEAR
from app.tables.parsing.names import name_hints
from app.tables.storage.profile import Profile
from app.tables.storage.stored import DatasetNote

# A dataset has one note for each code, however many columns it concerns.
_DETAILS = {
    "nested_column": "Left out, because lists, objects and raw bytes are not values: {}.",
    "empty_column": "These columns have no values: {}.",
    "cells_as_gaps": (
        "Cells that do not fit their column's type are read as missing: {}. An upload with "
        "`text=COLUMN` keeps them."
    ),
    "missing_marks": "These marks are read as missing: {}.",
    "marks_as_missing": (
        "These marks are read as missing in text, because the file's other columns use them so: "
        "{}. `text=COLUMN` keeps them as levels."
    ),
    "marks_as_levels": (
        "These marks are kept as levels, because no column of numbers, dates or booleans uses "
        "them for missing: {}. `missing=MARK` makes them gaps."
    ),
    "stray_cells": (
        "Read as text, because of stray cells among the numbers: {}. `number=COLUMN` reads the "
        "numbers and makes gaps of the rest. `decimal` sets the decimal mark."
    ),
    "stray_dates": (
        "Read as text, because of stray cells among the dates: {}. `timestamp=COLUMN` reads the "
        "dates and makes gaps of the rest. `date_order` sets the order of day and month."
    ),
    "mixed_units": (
        "Read as text, because the cells are in different units, which are never converted: {}. "
        "`number=COLUMN` reads the commonest unit and makes gaps of the rest."
    ),
    "unit_dropped": "The unit is dropped and the number kept as written: {}.",
    "times_of_day": "Times of day are read as hours since midnight, so 08:30 is 8.5: {}.",
    "durations": "Durations are read as seconds, so 1h 25m and 1:25 are both 5100: {}.",
    "numeric_dates": "Numbers are read as timestamps: {}. `number=COLUMN` keeps them as numbers.",
    "possible_dates": (
        "Read as numbers, though they look like dates or times: {}. If they are, "
        "`timestamp=COLUMN` reads them so."
    ),
    "possible_missing_code": (
        "Read as numbers, though they repeat far from the rest of their columns: {}. If they "
        "stand for gaps, name them as in `missing={code}`."
    ),
    "leading_zeros": "Read as text, to keep the leading zeros: {}.",
    "zeros_dropped": (
        "Leading zeros are dropped, as these columns hold numbers: {}. If they are codes, "
        "`text=COLUMN` keeps the zeros."
    ),
    "zeros_displayed": (
        "Read as numbers, though the workbook shows them with leading zeros: {}. If they are "
        "codes, `text=COLUMN` keeps the zeros."
    ),
    "zeros_restored": "Codes are given the leading zeros that the dataset has: {}.",
    "short_codes": (
        "These new codes are shorter than the dataset's, and are kept as written: {}. If they have "
        "lost leading zeros, export the column as text."
    ),
    "long_ids": (
        "Read as text, because a number past 2^53 would lose its last digits: {}. If these are "
        "amounts, `number=COLUMN` reads them."
    ),
    "addresses": "Read as text, like IP addresses: {}. If these are amounts, add `decimal=,`.",
    "decimal_comma": "Read with a decimal comma, any points separating thousands: {}.",
    "decimal_point": (
        "Read with a decimal point, any commas separating thousands: {}. `decimal=,` reverses that."
    ),
    "sign_dropped": "The sign is dropped and the number kept as written, so 12% is 12: {}.",
    "accounting_negatives": "Brackets and trailing minus signs are read as negative: {}.",
    "infinities": "Infinite values are read as missing: {}.",
    "long_integers": (
        "Whole numbers past 2^53 are rounded, so different ones may become equal: {}. If they are "
        "identifiers, an upload with `text=COLUMN` keeps every digit."
    ),
    "day_first": "Dates are read with the day first: {}.",
    "month_first": "Dates are read with the month first: {}.",
    "two_digit_years": "Years have two digits in {}. `latest_year` sets their century.",
    "no_year": (
        "Days with no year are read as days of 2000: {}. If they are from several years, format "
        "the cells with their years and export again."
    ),
    "mixed_zones": "Some times have offsets, and those with no zone are taken as UTC: {}.",
    "dates_out_of_range": "Dates outside the years 1 to 9999 are read as missing: {}.",
    "missing_in_new_rows": (
        "`missing` applies to the new rows only, and the earlier ones hold such a value in {}. "
        "Derive a dataset with these as `missing` to make gaps of them too."
    ),
}
# Some notes have a remedy that gives the column another type.
_TYPE_REMEDIES: dict[str, ColumnType] = {
    "stray_cells": "number",
    "stray_dates": "timestamp",
    "mixed_units": "number",
    "numeric_dates": "number",
    "possible_dates": "timestamp",
    "zeros_dropped": "text",
    "zeros_displayed": "text",
    "long_ids": "number",
}
# Other notes have a remedy that makes gaps of the cells that they show.
_MISSING_REMEDIES = ("marks_as_levels", "possible_missing_code", "missing_in_new_rows")
_STYLE_CODES = {",": "decimal_comma", "dmy": "day_first", "mdy": "month_first"}


class Finding(NamedTuple):
    """What a note says about one column."""

    code: str
    column: str
    cells: Sequence[str] = ()
    # The note shows `summary` in brackets after the column's name, or else the cells.
    summary: str | None = None


def notes_of(findings: Iterable[Finding]) -> list[DatasetNote]:
    by_code = defaultdict[str, list[Finding]](list)
    for finding in findings:
        by_code[finding.code].append(finding)
    return [
        _note(
            code,
            {one.column: one.summary or _quoted(one.cells) for one in by_code[code]},
            {one.column: [*one.cells] for one in by_code[code] if code in _MISSING_REMEDIES},
        )
        for code in _DETAILS
        if code in by_code
    ]


def _note(code: str, columns: dict[str, str], missing: dict[str, list[str]]) -> DatasetNote:
    shown = [quoted(name) + (f" ({found})" if found else "") for name, found in columns.items()]
    first_code = next(iter(missing.values()), [""])[0]
    detail = _DETAILS[code].format(listed(shown, 50), code=first_code)
    types = dict.fromkeys(columns, _TYPE_REMEDIES[code]) if code in _TYPE_REMEDIES else {}
    remedy = ColumnChanges(types=types, missing=missing) if types or missing else None
    return DatasetNote(code, detail, columns, remedy)


def joined(notes: Iterable[DatasetNote]) -> list[DatasetNote]:
    """Merges the notes that have the same code and are about different columns."""
    merged: list[DatasetNote] = []
    for note in dict.fromkeys(notes):
        for place, other in enumerate(merged):
            is_alike = other.code == note.code and other.columns and note.columns
            if is_alike and other.columns.keys().isdisjoint(note.columns):
                missing = _missing_of(other) | _missing_of(note)
                merged[place] = _note(note.code, {**other.columns, **note.columns}, missing)
                break
        else:
            merged.append(note)
    return merged


def _missing_of(note: DatasetNote) -> dict[str, list[str]]:
    return note.remedy.missing if note.remedy else {}


def without_columns(note: DatasetNote, names: Collection[str]) -> DatasetNote | None:
    """Returns what is left of a note once it no longer applies to these columns."""
    if not note.columns:  # Earlier releases named the columns only in the detail.
        is_stale = note.code in (*_DETAILS, "serial_dates", "numbers_with_units")
        return None if is_stale and any(quoted(name) in note.detail for name in names) else note
    columns = {name: found for name, found in note.columns.items() if name not in names}
    missing = {name: codes for name, codes in _missing_of(note).items() if name in columns}
    return _note(note.code, columns, missing) if columns else None


def _quoted(cells: Sequence[str]) -> str:
    return ", ".join(quoted(cell, 40) for cell in cells)


def about_cells(
    surveys: Mapping[str, Survey],
    readings: Mapping[str, Reading],
    source: Source,
    stated: Mapping[str, ColumnType],
) -> Iterator[Finding]:
    """Yields the findings about how the cells were written."""
    for name, survey in surveys.items():
        reading = readings.get(name)
        if "nested" in survey.traits:
            yield Finding("nested_column", name)
        elif reading is None:
            continue
        elif reading.type != "text":
            if not survey.plain or survey.marks or reading.decimal == ",":
                yield from _about_values(name, survey, reading, source, name in stated)
        elif name not in stated and name not in source.categorical:
            yield from _about_text(name, survey, reading, source.options)


def about_numbers(
    columns: Sequence[Column], profiles: Mapping[str, Profile], stated: Collection[str]
) -> Iterator[Finding]:
    """Yields the findings about numbers that may stand for something else."""
    numbers = [column for column in columns if column.type == "number"]
    for column in numbers:
        sentinels = profiles[column.name].sentinels
        if codes := sentinels and [*map(spell_number, sentinels.suspects())]:
            yield Finding("possible_missing_code", column.name, codes, ", ".join(codes))
    large = [one for one in numbers if (one.max or 0) > 10_000 and one.name not in stated]
    large = [one for one in large if one.reading and not (one.reading.sign or one.reading.unit)]
    hints = [name_hints(one.name) for one in large]
    ends = np.array([(one.min, one.max) for one in large]).reshape(-1, 2)
    for format in numeric_dates.NUMERIC_DATE_FORMATS if large else ():
        is_likely = numeric_dates.are_likely(ends, format, is_birth=True)
        if format == "unix_seconds":
            # Under a date's name, the years from 1973 to 1989 deserve a note too.
            is_early = (ends[:, 1] >= 1e8) & (ends[:, 1] < 1e9)
            is_likely[:, 1] |= is_early & [one.is_date_or_time for one in hints]
        for place in np.flatnonzero(is_likely[:, 1]).tolist():
            # Under a date's name, the least value may be a code for a gap, such as 0.
            is_suggestive = is_likely[place, 0] and format not in numeric_dates.SHORT_FORMATS
            if hints[place].is_date_or_time or (is_suggestive and not hints[place].is_other):
                yield Finding("possible_dates", large[place].name, summary=_in_words(format))


def _in_words(format: str) -> str:
    return format.replace("_", " ").replace("unix", "Unix")


def non_numeric_cells(survey: Survey, options: ReadOptions) -> tuple[str, ...]:
    """Returns the cells that kept a text column from being numbers, if it mostly is numbers."""
    if survey.plain or survey.is_codes:
        return ()
    # A few values with a unit, such as `1 stop` and `2 stops`, are as likely to be categories.
    is_measured = survey.notation in (PLAIN, None) or "many_numbers" in survey.traits
    is_numbers = is_measured and survey.is_mostly("number")
    return misfit_cells("number", survey, options) if is_numbers else ()


def _about_text(
    name: str, survey: Survey, reading: Reading, options: ReadOptions
) -> Iterator[Finding]:
    if reading.gaps:
        yield Finding("marks_as_missing", name, reading.gaps)
    if reading.kept:
        yield Finding("marks_as_levels", name, reading.kept)
    in_units = sum(count for notation, count in survey.notations.items() if notation.unit)
    if len(survey.unit_spellings) > 1 and 10 * in_units >= 9 * survey.filled:
        yield Finding("mixed_units", name, [*survey.unit_spellings.values()][:5])
    elif survey.is_mostly("number") and survey.is_codes:
        for trait, code in CODE_NOTES.items():
            if trait in survey.traits:
                yield Finding(code, name, [survey.traits[trait]])
    elif cells := non_numeric_cells(survey, options):
        yield Finding("stray_cells", name, cells)
    elif survey.is_mostly("timestamp") and (cells := misfit_cells("timestamp", survey, options)):
        yield Finding("stray_dates", name, cells)


def _about_values(
    name: str, survey: Survey, reading: Reading, source: Source, is_stated: bool
) -> Iterator[Finding]:
    traits, style, decimal = survey.traits, style_of(reading), source.options.decimal
    if not survey.filled:
        yield Finding("empty_column", name)
        return
    if survey.marks:
        yield Finding("missing_marks", name, sorted(survey.marks))
    used_style = style or STYLES[reading.type][0]
    if count := survey.filled - survey.fit(used_style):
        cells = f"{count:,} cells" if count > 1 else "1 cell"
        summary = f"{cells}, such as {_quoted(survey.unfit(used_style)[:3])}"
        yield Finding("cells_as_gaps", name, summary=summary)
    if style in _STYLE_CODES and (style != "," or not decimal):
        yield Finding(_STYLE_CODES[style], name)
    ambiguous = traits.get("number") if style == "." and not decimal else None
    if ambiguous and ("," in ambiguous or source.delimiter != ","):
        yield Finding("decimal_point", name, [ambiguous])
    if survey.infinities:
        yield Finding("infinities", name)
    if reading.type == "timestamp":
        yield from _about_dates(name, survey, reading)
    elif reading.type == "number":
        if reading.sign:
            yield Finding("sign_dropped", name, [survey.signs[reading.sign]])
        if reading.unit:
            yield Finding("unit_dropped", name, [reading.unit])
        if reading.format in ("time_of_day", "duration"):
            yield Finding("durations" if reading.format == "duration" else "times_of_day", name)
        if "leading_zero" in traits and "fraction" not in traits and not is_stated:
            yield Finding("zeros_dropped", name, [traits["leading_zero"]])
        if name in source.zero_padded and not is_stated:
            yield Finding("zeros_displayed", name)
        for trait, code in (
            ("accounting", "accounting_negatives"),
            ("long_integer", "long_integers"),
        ):
            if trait in traits:
                yield Finding(code, name, [traits[trait]])


def _about_dates(name: str, survey: Survey, reading: Reading) -> Iterator[Finding]:
    zones = survey.zones
    if reading.format:
        yield Finding("numeric_dates", name, summary=_in_words(reading.format))
    if reading.zone == "no_year":
        yield Finding("no_year", name, [zones["no_year"]] if "no_year" in zones else ())
    elif {"offset", "none"} <= zones.keys():
        yield Finding("mixed_zones", name, [zones["offset"], zones["none"]])
    if "out_of_range" in survey.traits:
        yield Finding("dates_out_of_range", name)
    if cell := survey.traits.get("short_year"):
        latest = reading.latest_year or LATEST_YEAR
        summary = f"{quoted(cell, 40)}, read as a year from {latest - 99} to {latest}"
        yield Finding("two_digit_years", name, summary=summary)
