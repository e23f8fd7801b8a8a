"""Adds rows to a dataset. The new file must have the same columns, on the same scales."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from app.core.errors import InvalidError, listed, quoted
from app.core.formula.expressions import spell_number
from app.core.reading import Reading, Zone
from app.core.table import Column, ColumnType, match_name
from app.tables.arrays import Array
from app.tables.cells.survey import STYLES, Survey
from app.tables.columns.notes import Finding
from app.tables.columns.styles import style_of
from app.tables.options import TYPE_OPTIONS, ReadOptions
from app.tables.parsing import meaning
from app.tables.parsing.missing import missing_numbers
from app.tables.storage.folder import Storage
from app.tables.storage.parts import read_part
from app.tables.storage.profile import Profile, profile_from, profile_of
from app.tables.storage.scan import scan
from app.tables.storage.stored import DatasetNote, Stored, StoredPart

# Notes would pile up with every append, so each code keeps only its first and its latest few.
_LATEST_NOTES = 4


def changed_types(options: ReadOptions, base: Stored) -> dict[str, ColumnType]:
    """Returns the stated types that the earlier rows must be converted to."""
    known = known_readings(base)
    return {n: kind for n, kind in options.stated_types(known).items() if kind != known[n].type}


def inherit_values(options: ReadOptions, base: Stored) -> ReadOptions:
    """Adds the earlier options that say what cells mean, whatever the file's layout.

    A column that has had values needs no stated type, as its reading holds that already.
    """
    empty = base.readings.keys() - known_readings(base).keys()
    types = base.options.stated_types(empty) | options.stated_types(empty)
    missing = list(dict.fromkeys(base.options.missing + options.missing))
    latest_year = options.latest_year or base.options.latest_year
    return options.with_types(types).model_copy(
        update={"missing": missing, "latest_year": latest_year}
    )


def all_options(options: ReadOptions, base: Stored) -> ReadOptions:
    given = options.model_dump(exclude_defaults=True, exclude=set[str](TYPE_OPTIONS))
    return base.options.model_copy(update=given).with_types(options.stated_types(base.readings))


def known_readings(base: Stored) -> dict[str, Reading]:
    """Returns the readings of the columns that have had a value. New rows decide the others."""
    readings = base.readings

    def is_empty(column: Column) -> bool:
        reading = readings[column.name]
        only_marks = column.distinct == len(reading.kept) and not reading.verbatim
        return only_marks if column.type == "text" else column.missing == base.rows

    return {one.name: readings[one.name] for one in base.columns if not is_empty(one)}


def base_names(names: list[str], base: Stored) -> list[str]:
    """Returns the new file's column names as the dataset spells them."""
    known = {column.name for column in base.columns}
    matched = [match_name(name, known) or name for name in names]
    return matched if len(set(matched)) == len(names) else names


def check_names(names: Collection[str], base: Stored) -> None:
    known = base.readings
    absent = [quoted(name) for name in known if name not in names]
    extra = [quoted(name) for name in names if name not in known]
    faults = [f"lacks {listed(absent)}"] if absent else []
    faults += [f"adds {listed(extra)}"] if extra else []
    if faults:
        raise InvalidError(
            "columns_differ",
            f"The file must have the columns of the dataset that it extends, but it "
            f"{' and '.join(faults)}.",
            "extends",
        )


def check_cells(name: str, survey: Survey, reading: Reading, earlier: Reading) -> None:
    """Refuses new cells that do not fit the column's type, or are on another scale."""
    cells: tuple[str, ...] = ()
    if reading.type != "text":
        misfits = survey.unfit(style_of(reading) or STYLES[reading.type][0])
        for cell in (*misfits, *(f"1 {unit}" for unit in survey.other_units)):
            if reading.unit and (conflict := meaning.conflict(cell, reading)):
                raise _conflicting(name, quoted(cell) if cell in misfits else "a cell", conflict)
        cells = (() if reading.coerced else misfits) or survey.clashing_signs
    if cells or "nested" in survey.traits:
        raise _differs(
            f"Column {quoted(name)} has the type {reading.type} in the dataset that this file "
            f"extends, which does not fit {listed([*map(quoted, cells)]) or 'nested values'}. "
            "Correct the cells, or say how to read them with `missing`, `decimal` or `date_order`. "
            f"`{reading.type}={name}` makes gaps of them."
        )
    for cell, conflict in meaning.conflicts(survey.signs, survey.zones, earlier):
        # A typed time is shown in UTC, whatever zone its column has.
        is_as_written = reading.type != "timestamp" or meaning.conflict(cell, earlier)
        raise _conflicting(name, quoted(cell) if is_as_written else "a time", conflict)


def check_scale(name: str, profile: Profile, reading: Reading, earlier: Reading) -> None:
    extremes = [profile.low, profile.high]
    if not reading.sign and (conflict := meaning.scale_conflict(extremes, earlier)):
        raise _conflicting(name, f"its largest, {meaning.largest_of(extremes):g},", conflict)


def _conflicting(name: str, cell: str, conflict: str) -> InvalidError:
    return _differs(
        f"The file's cells in {quoted(name)} do not mean what those of the dataset that it extends "
        f"do: {cell} {conflict}."
    )


def _differs(detail: str) -> InvalidError:
    return InvalidError("type_differs", detail, "extends")


def merged(reading: Reading, earlier: Reading, is_known: bool) -> Reading:
    """Returns one reading that covers both the earlier rows and the new ones."""
    if reading.type != earlier.type:
        return reading
    both: dict[str, object] = {
        "gaps": tuple(sorted({*reading.gaps, *earlier.gaps} - {*earlier.kept})),
        "kept": tuple(sorted({*reading.kept, *earlier.kept})),
    }
    if is_known:
        both |= {
            "decimal": _agreed(reading.decimal, earlier.decimal),
            "date_order": _agreed(reading.date_order, earlier.date_order),
            "sign": reading.sign or earlier.sign,
            "formatted": reading.formatted or earlier.formatted,
            "infinities": reading.infinities or earlier.infinities,
            "verbatim": reading.verbatim and earlier.verbatim,
            "zone": _merged_zone(reading.zone, earlier.zone),
        }
    return reading.model_copy(update=both)


def _agreed(style: str | None, earlier: str | None) -> str | None:
    return None if style and earlier and style != earlier else style or earlier


def _merged_zone(zone: Zone | None, earlier: Zone | None) -> Zone | None:
    return zone or earlier if earlier == "utc" else earlier


def retyped_parts(
    base: Stored,
    readings: Mapping[str, Reading],
    storage: Storage,
    write: Callable[[pa.RecordBatch], StoredPart],
) -> list[StoredPart]:
    """Returns the dataset's parts, copied if an empty column has changed to or from text."""
    retyped = [c.name for c in base.columns if (c.type == "text") != _is_text(readings[c.name])]

    def copy(part: StoredPart) -> StoredPart:
        batch = read_part(storage, part.key)
        columns: dict[str, Array] = dict(zip(batch.schema.names, batch.columns, strict=True))
        levels = pa.nulls(part.rows, pa.dictionary(pa.int32(), pa.string()))
        for name in retyped:
            is_text = _is_text(readings[name])
            columns[name] = levels if is_text else pa.array(np.full(part.rows, np.nan))
        return write(pa.record_batch(columns))

    return [*map(copy, base.parts)] if retyped else base.parts


def _is_text(reading: Reading) -> bool:
    return reading.type == "text"


def base_profiles(
    base: Stored, parts: list[StoredPart], readings: Mapping[str, Reading], storage: Storage
) -> dict[str, Profile]:
    """Profiles the earlier rows. Levels are counted again, as the two files may share some."""
    text = [name for name, reading in readings.items() if _is_text(reading)]
    profiles = {column.name: profile_from(column, base.rows) for column in base.columns}
    for batch in scan(storage, parts if text else ()):
        for name in text:
            profiles[name] += profile_of(batch.column(name))
    return profiles


def earlier_notes(base: Stored) -> list[DatasetNote]:
    """Keeps a few notes of each code, as they would otherwise grow with every append."""
    by_code = defaultdict(list)
    for note in base.notes:
        by_code[note.code].append(note)
    by_code.pop("empty_column", None)
    kept = {note for notes in by_code.values() for note in (notes[0], *notes[-_LATEST_NOTES:])}
    return [note for note in base.notes if note in kept]


def earlier_codes(base: Stored, options: ReadOptions) -> Iterator[Finding]:
    """Finds missing codes in the earlier rows. Such a code is at one end of its column."""
    codes = missing_numbers(tuple(options.missing))
    for column in base.columns:
        found = sorted(
            {end for end in (column.min, column.max) if end is not None and end in codes}
        )
        if found and column.type == "number":
            yield Finding("missing_in_new_rows", column.name, [*map(spell_number, found)])
