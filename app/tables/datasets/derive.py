"""Makes a dataset from a stored one, with other types, more gaps or fewer rows.

A column that changes its type is surveyed and read as it would be in an upload, with the stored
values in place of the file's cells.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa

from app.core.errors import InvalidError, blaming, quoted
from app.core.formula.binding import find_column
from app.core.formula.expressions import numbers, spell_number
from app.core.reading import Reading
from app.core.request.plan import filter_of
from app.core.request.usable_rows import Filter
from app.core.table import Column
from app.tables.arrays import Array, from_mask, to_floats
from app.tables.cells.cells import Cells
from app.tables.cells.notation import Notation
from app.tables.cells.read import read_columns
from app.tables.cells.survey import Survey, add_surveys
from app.tables.columns import notes, retype
from app.tables.columns.convert import convert, from_labels, without_unused_levels
from app.tables.columns.decide import Plan, decide, settle_notations
from app.tables.formats.source import Source
from app.tables.formats.upload import Upload
from app.tables.limits import PART_BYTES, rows_per_part
from app.tables.options import Derivation, ReadOptions
from app.tables.parallel import map_in_order
from app.tables.parsing import meaning
from app.tables.parsing.dates import format_timestamp
from app.tables.parsing.strings import clean
from app.tables.storage.folder import Storage
from app.tables.storage.parts import as_values, concatenated
from app.tables.storage.profile import Profile, profiles_of
from app.tables.storage.scan import scan
from app.tables.storage.stored import DatasetNote, Stored, StoredPart
from app.tables.storage.writer import PartWriter


def derive(base: Stored, derivation: Derivation, storage: Storage) -> Stored:
    """Writes the new dataset's parts. If this raises, it has left nothing behind."""
    with PartWriter(storage) as writer:
        return writer.finish(derive_with(writer, base, derivation))


def derive_with(writer: PartWriter, base: Stored, derivation: Derivation) -> Stored:
    changes = _Changes(base, derivation, writer.storage)
    blank = {
        name: Column(name, reading.type, strays=changes.strays[name], reading=reading)
        for name, reading in changes.readings.items()
    }
    row_filter = filter_of(derivation.filter, blank)

    def store(batch: pa.RecordBatch) -> tuple[StoredPart, dict[str, Profile]]:
        arrays = {name: without_unused_levels(batch.column(name)) for name in blank}
        return writer.write(pa.record_batch(arrays)), profiles_of(arrays, len(batch))

    def transform(batch: pa.RecordBatch) -> pa.RecordBatch:
        changed = changes.apply(batch)
        return _filtered(changed, row_filter) if row_filter else changed

    parts, profiles = [], dict.fromkeys(blank, Profile())
    with (
        closing(map_in_order(transform, scan(writer.storage, base.parts))) as batches,
        closing(map_in_order(store, _regrouped(batches, rows_per_part(len(blank))))) as written,
    ):
        for part, found in written:
            parts.append(part)
            profiles = {name: profiles[name] + found[name] for name in blank}
    rows = sum(part.rows for part in parts)
    if not rows:
        detail = f"No row passes the `filter` {quoted(derivation.filter or '')}."
        raise InvalidError("no_rows", detail, "filter")
    columns = [
        profiles[name].column(name, reading, rows, changes.strays[name])
        for name, reading in changes.readings.items()
    ]
    found_notes = changes.notes(columns, profiles)
    if row_filter:
        detail = (
            f"The filter {quoted(derivation.filter or '', 200)} kept {rows:,} of the "
            f"{base.rows:,} rows."
        )
        found_notes = [note for note in found_notes if note.code != "rows_filtered"]
        found_notes.append(DatasetNote("rows_filtered", detail))
    options = base.options.with_types(changes.stated)
    update = {"rows": rows, "columns": columns, "parts": parts, "notes": found_notes}
    return base.model_copy(update=update | {"options": options})


class _Changes:
    """The new reading of each column, and the conversion of stored batches to those readings."""

    def __init__(self, base: Stored, derivation: Derivation, storage: Storage) -> None:
        self._base, self._earlier, self._storage = base, base.readings, storage
        columns = {column.name: column for column in base.columns}
        with blaming("types"):
            self.stated = {find_column(n, columns).name: t for n, t in derivation.types.items()}
        with blaming("missing"):
            self._codes = {
                find_column(name, columns).name: [*filter(None, map(clean, codes))]
                for name, codes in derivation.missing.items()
            }
        self._retyped = {n: t for n, t in self.stated.items() if t != columns[n].type}
        # Once its stray cells are named as missing, a text column may turn out to be numbers.
        self._reread = [name for name, kind in self._retyped.items() if kind != "text"]
        self._reread += [n for n in self._codes if columns[n].strays and n not in self.stated]
        self._source = self._source_of(derivation)
        self._notations: Mapping[str, Notation] | None = None
        self._plan = self._survey()
        self.readings = {name: self._reading(name) for name in columns}
        self.strays = {
            name: () if name in self.stated else columns[name].strays for name in columns
        }
        for name in self._reread:
            is_text = self.readings[name].type == "text"
            found = notes.non_numeric_cells(self._plan.surveys[name], self._source.options)
            self.strays[name] = found if is_text else ()

    def _source_of(self, derivation: Derivation) -> Source:
        base, earlier = self._base, self._earlier
        options = ReadOptions(
            decimal=derivation.decimal or base.options.decimal,
            date_order=derivation.date_order or base.options.date_order,
            latest_year=base.options.latest_year,
        )
        missing = {
            name: [*retype.as_written(earlier[name]).missing, *self._codes.get(name, ())]
            for name in self._reread
        }
        return Source(
            Upload([], 0),
            options.with_types({n: t for n, t in self._retyped.items() if t != "text"}),
            column_missing=missing,
            delimiter=base.delimiter,
            is_localised=base.is_localised,
        )

    def _survey(self) -> Plan:
        surveys: dict[str, Survey] = {}
        batches = scan(self._storage, self._base.parts if self._reread else ())
        with closing(map_in_order(self._cells, batches)) as pieces:
            for piece in pieces:
                add_surveys(surveys, {name: cells.survey for name, cells in piece.items()})
        if not self._notations and (found := settle_notations(surveys, self._source.options, ())):
            self._notations = found
            return self._survey()
        others = {name: one for name, one in self._earlier.items() if name not in surveys}
        plan = decide(surveys, self._source, others)
        plan.settled(surveys)
        return plan

    def _cells(self, batch: pa.RecordBatch) -> dict[str, Cells]:
        arrays = {name: self._as_cells(batch.column(name), name) for name in self._reread}
        options, missing = self._source.options, self._source.column_missing
        return read_columns(pa.table(arrays), options, {}, self._notations, missing)

    def _as_cells(self, stored: Array, name: str) -> Array:
        """Returns a stored column as a file would hold it."""
        reading = self._earlier[name]
        if reading.type == "text" and not reading.parsed_as:
            return stored
        if reading.parsed_as:
            # The levels are spelled in the standard way, and not in the style of the file.
            standard = Reading(type=reading.parsed_as.type, coerced=True)
            if reading.parsed_as.format == "time_of_day":
                standard = standard.model_copy(update={"format": "time_of_day"})
            values = np.asarray(retype.read_as(as_values(stored), reading, standard))
            values, reading = np.where(np.isinf(values), np.nan, values), standard
        else:
            values = retype.written_values(to_floats(stored), reading)
            reading = retype.as_written(reading)
        if reading.type == "number":
            return pa.array(values, from_pandas=True)
        return from_labels(retype.spelled(values, reading))

    def _reading(self, name: str) -> Reading:
        earlier, codes = self._earlier[name], self._codes.get(name, [])
        reading = earlier
        if name in self._reread and (found := self._plan.readings[name]).type != "text":
            gaps = tuple(sorted({*found.gaps, *earlier.gaps}))
            reading = found.model_copy(update={"gaps": gaps})
            if earlier.parsed_as and earlier.parsed_as.type == found.type:
                reading = _with_codes(earlier.parsed_as, earlier.missing, name)
        elif self._retyped.get(name) == "text":
            parsed_as = retype.as_written(earlier)
            reading = Reading(type="text", parsed_as=parsed_as, digits=parsed_as.digits)
        elif name in self.stated:
            reading = earlier.model_copy(update={"inferred": False})
        return _with_codes(reading, codes, name)

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = {name: batch.column(name) for name in self.readings}
        reread = {name: self._plan.readings[name] for name in self._reread}
        reread = {name: reading for name, reading in reread.items() if reading.type != "text"}
        arrays |= convert(self._cells(batch), len(batch), reread) if reread else {}
        for name in {*self._retyped, *self._codes}:
            own = reread.get(name, self._earlier[name])
            values = retype.read_as(as_values(arrays[name]), own, self.readings[name])
            arrays[name] = (
                pa.array(values) if isinstance(values, np.ndarray) else from_labels(values)
            )
        return pa.record_batch(arrays)

    def notes(self, columns: list[Column], profiles: Mapping[str, Profile]) -> list[DatasetNote]:
        """Returns the earlier notes that still apply, and those about the changed columns."""
        kept = []
        for note in self._base.notes:
            stale = {*self._reread, *self._retyped}
            stale |= self.stated.keys() if note.remedy and note.remedy.types else set()
            stale |= self._codes.keys() if note.remedy and note.remedy.missing else set()
            # The cells that became gaps are still gaps under another type.
            kept.append(
                note if note.code == "cells_as_gaps" else notes.without_columns(note, stale)
            )
        changed = [one for one in columns if one.name in self._retyped or one.name in self._codes]
        plan = self._plan
        findings = [*notes.about_cells(plan.surveys, plan.readings, self._source, self.stated)]
        findings += notes.about_numbers(changed, profiles, self.stated)
        return notes.joined([*filter(None, kept), *notes.notes_of(findings)])


def _with_codes(reading: Reading, codes: Iterable[str], name: str) -> Reading:
    """Adds codes for gaps to a reading, each also as the standard spelling of its value."""
    missing = [*reading.missing]
    for code in codes:
        missing.append(code)
        if reading.type == "text":
            missing.append(meaning.read_level(code, reading))
            continue
        value = meaning.read_value(code, reading)
        if value is None or np.isnan(value):
            continue
        if reading.type == "boolean":
            detail = f"{quoted(code)} is one of the two values of the boolean {quoted(name)}."
            raise InvalidError("invalid_combination", f"{detail} Use `filter` instead.", "missing")
        missing.append(
            format_timestamp(value) if reading.type == "timestamp" else spell_number(value)
        )
    named = tuple(dict.fromkeys(filter(None, missing)))
    kept = tuple(mark for mark in reading.kept if mark not in named)
    return reading.model_copy(update={"missing": named, "kept": kept})


def _filtered(batch: pa.RecordBatch, row_filter: Filter) -> pa.RecordBatch:
    frame = {one.name: as_values(batch.column(one.name)) for one in row_filter.inputs}
    with np.errstate(all="ignore"):
        passes = np.broadcast_to(numbers(row_filter.condition, frame) == 1, len(batch))
    return batch.filter(from_mask(passes))


def _regrouped(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Joins neighbouring batches, so that a filter or many appends leave no tiny parts."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        if held and (rows + len(batch) > most_rows or size + batch.nbytes > 2 * PART_BYTES):
            yield concatenated(held)
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
    if held:
        yield concatenated(held)
