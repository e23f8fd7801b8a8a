"""The notes that tell a user what was decided about the columns, and why."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from app.core.errors import Note, listed, quoted
from app.core.reading import Reading
from app.core.table import Column
from app.tables.cells.survey import CODE_NOTES, Survey
from app.tables.columns.decide import strays, written_columns
from app.tables.columns.styles import style_of
from app.tables.formats.source import Source
from app.tables.options import ReadOptions
from app.tables.storage.profile import Profile

# One note a code, however many columns it concerns.
_DETAILS = {
    "nested_column": "Left out, because lists, objects and raw bytes are not values: {}.",
    "empty_column": "These columns have no values: {}.",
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
        "Read as text, because of stray cells among the numbers: {}. Correct the cells, or name "
        "them with `missing=VALUE`; `decimal` sets the decimal mark."
    ),
    "stray_dates": (
        "Read as text, because of stray cells among the dates: {}. Correct the cells, or name "
        "them with `missing=VALUE`; `date_order` sets the order of day and month."
    ),
    "numbers_with_units": "Read as text: {}. If these are amounts, take out the units.",
    "leading_zeros": "Read as text, to keep the leading zeros: {}.",
    "zeros_dropped": (
        "Leading zeros are dropped, as these columns hold numbers in the dataset: {}. If they are "
        "codes, upload the first file again with `text=COLUMN`."
    ),
    "long_ids": (
        "Read as text, because a number past 2^53 would lose its last digits: {}. If these are "
        "amounts, write them with a decimal mark or an exponent."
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
        "identifiers, `text=COLUMN` keeps every digit."
    ),
    "day_first": "Dates are read with the day first: {}.",
    "month_first": "Dates are read with the month first: {}.",
    "two_digit_years": "The last part of a date is read as a year from 1969 to 2068: {}.",
    "no_year": (
        "Days with no year are read as days of 2000: {}. If they are from several years, format "
        "the cells with their years and export again."
    ),
    "mixed_zones": "Some times have offsets, and those with no zone are taken as UTC: {}.",
    "dates_out_of_range": "Dates outside the years 1 to 9999 are read as missing: {}.",
}
_DATE_NAME = re.compile(r"(?i)date|datum|time|day$|(\b|_)(when|on|at)$")
_STYLE_CODES = {",": "decimal_comma", "dmy": "day_first", "mdy": "month_first"}


def column_notes(
    surveys: Mapping[str, Survey], readings: Mapping[str, Reading], source: Source
) -> list[Note]:
    as_written = written_columns(source.options, surveys) | source.categorical
    found = defaultdict(list)
    for name, survey in surveys.items():
        if "nested" in survey.traits:
            found["nested_column"].append(quoted(name))
        elif name in readings and name not in as_written:
            reading = readings[name]
            if (
                survey.plain
                and reading.type == "number"
                and not (survey.marks or reading.decimal == ",")
            ):
                continue
            findings = _about_text if reading.type == "text" else _about_values
            for code, cells in findings(survey, reading, source):
                shown = f" ({', '.join(quoted(cell, 40) for cell in cells)})" if cells else ""
                found[code].append(quoted(name) + shown)
    return [
        Note(code, detail.format(listed(found[code], 50)))
        for code, detail in _DETAILS.items()
        if code in found
    ]


def serial_date_notes(columns: Sequence[Column]) -> list[Note]:
    """A spreadsheet date that lost its format is a count of days: 45306 for 15 January 2024."""
    names = [
        quoted(column.name)
        for column in columns
        if column.type == "number"
        and 20_000 < (column.min or 0) <= (column.max or 0) < 60_000
        and _DATE_NAME.search(column.name)
    ]
    detail = (
        f"Read as numbers, though they look like spreadsheet dates: {listed(names)}. If they are, "
        "format the cells as dates and export again."
    )
    return [Note("serial_dates", detail)] if names else []


def far_code_notes(profiles: Mapping[str, Profile], readings: Mapping[str, Reading]) -> list[Note]:
    found = {
        name: [repr(code).removesuffix(".0") for code in codes]
        for name, profile in profiles.items()
        if profile.far_codes
        and readings[name].type == "number"
        and (codes := profile.far_codes.suspects())
    }
    if not found:
        return []
    shown = listed([f"{quoted(name)} ({', '.join(codes)})" for name, codes in found.items()], 50)
    detail = (
        f"Read as numbers, though they repeat far from the rest of their columns: {shown}. If they "
        f"stand for gaps, upload again with `missing={next(iter(found.values()))[0]}`."
    )
    return [Note("possible_missing_code", detail)]


def stray_numbers(survey: Survey, options: ReadOptions) -> tuple[str, ...]:
    """For a text column, the cells that kept it from being numbers, if it mostly is."""
    is_numbers = not survey.plain and survey.is_mostly("number") and not survey.is_codes
    return strays("number", survey, options) if is_numbers else ()


_Findings = Iterator[tuple[str, tuple[str, ...]]]


def _about_text(survey: Survey, reading: Reading, source: Source) -> _Findings:
    if reading.gaps:
        yield "marks_as_missing", reading.gaps
    if reading.kept:
        yield "marks_as_levels", reading.kept
    if cells := stray_numbers(survey, source.options):
        yield "stray_cells", cells
    elif survey.is_mostly("number") and survey.is_codes:
        for trait, code in CODE_NOTES.items():
            if trait in survey.traits:
                yield code, (survey.traits[trait],)
    elif survey.is_mostly("timestamp") and (cells := strays("timestamp", survey, source.options)):
        yield "stray_dates", cells
    elif "unit" in survey.traits and survey.traits["unit"] == survey.unfit(".")[0]:
        yield "numbers_with_units", (survey.traits["unit"],)


def _about_values(survey: Survey, reading: Reading, source: Source) -> _Findings:
    traits = survey.traits
    if not survey.filled:
        yield "empty_column", ()
        return
    if survey.marks:
        yield "missing_marks", tuple(sorted(survey.marks))
    style = style_of(reading)
    if style in _STYLE_CODES and (style != "," or not source.options.decimal):
        yield _STYLE_CODES[style], ()
    twofold = traits.get("number") if style == "." and not source.options.decimal else None
    if twofold and ("," in twofold or source.delimiter != ","):
        yield "decimal_point", (twofold,)
    if reading.sign:
        yield "sign_dropped", (survey.signs[reading.sign],)
    if survey.infinities:
        yield "infinities", ()
    if reading.zone == "no_year":
        yield "no_year", (survey.zones["no_year"],) if "no_year" in survey.zones else ()
    elif reading.type == "timestamp" and {"offset", "none"} <= survey.zones.keys():
        yield "mixed_zones", (survey.zones["offset"], survey.zones["none"])
    if reading.type == "number" and "leading_zero" in traits and "fraction" not in traits:
        yield "zeros_dropped", (traits["leading_zero"],)
    if "out_of_range" in traits:
        yield "dates_out_of_range", ()
    for trait, code in (
        ("accounting", "accounting_negatives"),
        ("long_integer", "long_integers"),
        ("short_year", "two_digit_years"),
    ):
        if trait in traits:
            yield code, (traits[trait],)
