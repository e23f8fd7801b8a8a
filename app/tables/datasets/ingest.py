"""Reads an upload into stored parts.

A type belongs to a whole column, but waiting for the last byte would double the time. So each piece
is stored as it arrives, with the types that its own cells suggest. Once every piece has been
surveyed, any that guessed wrong is read and stored again. Usually there is none.
"""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice
from operator import add

import pyarrow as pa

from app.core.errors import InvalidError
from app.core.reading import Reading
from app.core.table import Column
from app.tables.cells.cells import Cells
from app.tables.cells.notation import Notation
from app.tables.cells.read import read_columns
from app.tables.cells.survey import Survey, add_surveys
from app.tables.columns import notes
from app.tables.columns.convert import convert
from app.tables.columns.decide import Plan, decide, find_column, settle_notations
from app.tables.columns.styles import style_of
from app.tables.datasets import append, layouts
from app.tables.datasets.codes import ZeroPadder
from app.tables.datasets.compact import compacted
from app.tables.datasets.derive import derive_with
from app.tables.datasets.repeats import count_repeats, repeats_note
from app.tables.formats import read_pieces
from app.tables.formats.source import Piece, Source
from app.tables.formats.upload import Body, Upload
from app.tables.formats.wide import WidePiece
from app.tables.limits import check_cell_count, check_width
from app.tables.options import TYPE_OPTIONS, Derivation, ReadOptions
from app.tables.parallel import map_in_order
from app.tables.storage.folder import Storage
from app.tables.storage.profile import Profile, profiles_of
from app.tables.storage.stored import DatasetNote, Stored, StoredPart
from app.tables.storage.writer import PartWriter


def ingest(
    body: Body,
    options: ReadOptions,
    storage: Storage,
    *,
    max_bytes: int,
    extends: Stored | None = None,
) -> Stored:
    """Reads a table of any format into durable parts. If this raises, it has left nothing."""
    with closing(Upload(body, max_bytes)) as upload, PartWriter(storage) as writer:
        if extends and (types := append.changed_types(options, extends)):
            styles = {"decimal": options.decimal, "date_order": options.date_order}
            extends = derive_with(writer, extends, Derivation(types=types, **styles))
        with _opened(upload, options, extends) as (source, pieces):
            stored = _Ingestion(source, writer, extends).run(pieces)
        return writer.finish(stored)


@contextmanager
def _opened(
    upload: Upload, options: ReadOptions, base: Stored | None
) -> Iterator[tuple[Source, Iterator[Piece]]]:
    """Starts reading the file. For an append, it looks for the sheet and layout that fit."""
    source = Source(upload, options)
    if base:
        options = append.inherit_values(options, base)
        source = Source(
            upload, options, usual_encoding=base.options.encoding, dataset_columns=base.readings
        )
        with closing(read_pieces(source)) as pieces:
            try:
                first = list(islice(pieces, 1))
            except InvalidError:
                if not layouts.has_other_layouts(source, base):
                    raise
            if not layouts.has_other_layouts(source, base):
                yield source, chain(first, pieces)
                return
        source = layouts.fitting_source(source, base)
    with closing(read_pieces(source)) as pieces:
        yield source, pieces


@dataclass(frozen=True)
class _Written:
    """A piece as it was stored. `part` is None if it had no rows or no columns."""

    rows: int
    part: StoredPart | None
    readings: Mapping[str, Reading]
    profiles: Mapping[str, Profile]

    def agrees_with(self, final: Mapping[str, Reading]) -> bool:
        if not self.rows or self.readings == final:
            return True
        return all(
            name in self.readings and _gives_same_values(self.readings[name], reading)
            for name, reading in final.items()
        )


def _gives_same_values(guess: Reading, final: Reading) -> bool:
    same_marks = set(guess.gaps) <= set(final.gaps) and not set(guess.kept) & set(final.gaps)
    same_style = style_of(guess) in (None, style_of(final))
    return (
        (guess.type, guess.latest_year) == (final.type, final.latest_year)
        and same_style
        and same_marks
    )


class _Ingestion:
    """Stores one file's pieces, as a new dataset or as rows that are appended to `base`."""

    def __init__(self, source: Source, writer: PartWriter, base: Stored | None) -> None:
        self.source, self.writer, self.base = source, writer, base
        self._known = append.known_readings(base) if base else {}
        self._padder = ZeroPadder(base, writer.storage) if base else None
        self._notations: Mapping[str, Notation] | None = None
        self._reading_wide = threading.Lock()

    def run(self, unread: Iterator[Piece]) -> Stored:
        surveys, pieces = self._first_pass(unread)
        self._notations = settle_notations(surveys, self.source.options, self._known)
        if self._notations:
            # The surveys of pieces that were read in different notations do not add up.
            with closing(read_pieces(replace(self.source, notes=[]))) as again:
                surveys, pieces = self._first_pass(again)
        plan = self._settle(surveys)
        if not all(piece.agrees_with(plan.readings) for piece in pieces):
            pieces = self._second_pass(pieces, plan.readings)
        written = [piece for piece in pieces if piece.part]
        profiles = {
            name: reduce(add, [piece.profiles[name] for piece in written]) for name in plan.readings
        }
        parts = [piece.part for piece in written if piece.part]
        if self.base:
            return self._appended(self.base, plan, profiles, parts)
        options = self.source.options
        columns = self._columns(plan, plan.readings, profiles, parts, {})
        found = self._notes(plan, columns, profiles, options)
        return self._stored(columns, parts, options, found)

    def _first_pass(self, unread: Iterator[Piece]) -> tuple[dict[str, Survey], list[_Written]]:
        """Surveys each piece, and stores it with the readings that its own cells suggest."""

        def guess(piece: Piece) -> tuple[dict[str, Survey], _Written]:
            rows, columns = self._load_wide(piece) or self._load(piece)
            surveys = {name: cells.survey for name, cells in columns.items()}
            readings = decide(surveys, self.source, self._known).readings
            return surveys, self._store(rows, columns, readings)

        surveys: dict[str, Survey] = {}
        pieces: list[_Written] = []
        rows = 0
        with closing(map_in_order(guess, unread)) as results:
            for found, written in results:
                add_surveys(surveys, found)
                pieces.append(written)
                rows += written.rows
                check_width(len(surveys))
                check_cell_count(rows * len(surveys), self.source.upload.max_bytes)
        if not rows:
            raise InvalidError("no_rows", "The file has no rows of data. Export it again.")
        return surveys, pieces

    def _settle(self, surveys: Mapping[str, Survey]) -> Plan:
        """Decides the readings of the whole file, or refuses it."""
        for kind in TYPE_OPTIONS:
            for name in getattr(self.source.options, kind):
                find_column(name, surveys, kind)
        plan = decide(surveys, self.source, self._known)
        if not plan.readings:
            raise InvalidError(
                "no_columns",
                "The file has no column of plain values. Send a table with one value a cell, "
                "not lists or objects.",
            )
        if self.base:
            append.check_names(plan.readings, self.base)
        plan.settled(surveys)
        for name, earlier in self._known.items():
            append.check_cells(name, surveys[name], plan.readings[name], earlier)
        return plan

    def _second_pass(
        self, pieces: list[_Written], readings: Mapping[str, Reading]
    ) -> list[_Written]:
        """Reads and stores again the pieces whose guessed readings gave other values."""

        def correct(pair: tuple[_Written, Piece]) -> _Written:
            written, piece = pair
            return (
                written
                if written.agrees_with(readings)
                else self._store(*self._load(piece), readings)
            )

        with closing(read_pieces(replace(self.source, notes=[]))) as unread:
            return list(map_in_order(correct, zip(pieces, unread, strict=True)))

    def _load_wide(self, piece: Piece) -> tuple[int, dict[str, Cells]] | None:
        if self.base or self._notations or not isinstance(piece, WidePiece):
            return None
        # One wide piece keeps all the cores busy, so they are read in turn while others are
        # written.
        with self._reading_wide:
            columns = piece.read_columns()
        return (len(next(iter(columns.values())).array), columns) if columns else None

    def _load(self, piece: Piece) -> tuple[int, dict[str, Cells]]:
        table = piece()
        if self.base:
            table = table.rename_columns(append.base_names(table.column_names, self.base))
        return len(table), read_columns(table, self.source.options, self._known, self._notations)

    def _store(
        self, rows: int, columns: Mapping[str, Cells], readings: Mapping[str, Reading]
    ) -> _Written:
        if not rows or not readings:
            return _Written(rows, None, {}, {})
        arrays = convert(columns, rows, readings)
        if self._padder:
            arrays = {name: self._padder.restored(name, one) for name, one in arrays.items()}
        with ThreadPoolExecutor(1, "write-part") as thread:
            part = thread.submit(self.writer.write, pa.record_batch(arrays))
            profiles = profiles_of(arrays, rows)
        return _Written(rows, part.result(), readings, profiles)

    def _appended(
        self, base: Stored, plan: Plan, added: Mapping[str, Profile], new: list[StoredPart]
    ) -> Stored:
        options, storage = self.source.options, self.writer.storage
        for name, earlier in self._known.items():
            append.check_scale(name, added[name], plan.readings[name], earlier)
        readings = {
            name: append.merged(plan.readings[name], earlier, name in self._known)
            for name, earlier in base.readings.items()
        }
        old = append.retyped_parts(base, readings, storage, self.writer.write)
        profiles = append.base_profiles(base, old, readings, storage)
        profiles = {name: profile + added[name] for name, profile in profiles.items()}
        strays = {one.name: one.strays for one in base.columns if one.name in self._known}
        columns = self._columns(plan, readings, profiles, old + new, strays)
        repeats, rows = count_repeats(base, old, new, storage), sum(part.rows for part in new)
        if repeats == rows and any(note.code == "sheet" for note in self.source.notes):
            has = "has nothing new in the sheet that fits the dataset, and its sheets are"
            raise layouts.which_sheet(has, self.source.sheets)
        findings = [
            *append.earlier_codes(base, options),
            *(self._padder.findings() if self._padder else ()),
        ]
        options = append.all_options(options, base)
        found = [repeats_note(repeats, rows)] if repeats else []
        found += append.earlier_notes(base) + notes.notes_of(findings)
        found += self._notes(plan, columns, added, options)
        parts = compacted(old, len(columns), self.writer) + new
        return self._stored(columns, parts, options, found)

    def _columns(
        self,
        plan: Plan,
        readings: Mapping[str, Reading],
        profiles: Mapping[str, Profile],
        parts: list[StoredPart],
        earlier_strays: Mapping[str, tuple[str, ...]],
    ) -> list[Column]:
        options, rows = self.source.options, sum(part.rows for part in parts)
        strays = {name: notes.non_numeric_cells(plan.surveys[name], options) for name in readings}
        strays |= earlier_strays
        strays |= dict.fromkeys({*options.stated_types(readings), *self.source.categorical}, ())
        return [
            profile.column(name, readings[name], rows, strays[name])
            for name, profile in profiles.items()
        ]

    def _notes(
        self,
        plan: Plan,
        columns: list[Column],
        profiles: Mapping[str, Profile],
        options: ReadOptions,
    ) -> list[DatasetNote]:
        """Returns the notes about this file. `profiles` are those of its own rows."""
        stated = options.stated_types(plan.readings)
        # A column that is empty only in the new rows is not an empty column.
        surveys = {n: one for n, one in plan.surveys.items() if one.filled or n not in self._known}
        findings = chain(
            notes.about_cells(surveys, plan.readings, self.source, stated),
            notes.about_numbers(columns, profiles, stated),
        )
        about_file = [DatasetNote(note.code, note.detail) for note in self.source.notes]
        return about_file + notes.notes_of(findings)

    def _stored(
        self,
        columns: list[Column],
        parts: list[StoredPart],
        options: ReadOptions,
        found: list[DatasetNote],
    ) -> Stored:
        return Stored(
            rows=sum(part.rows for part in parts),
            columns=columns,
            notes=list(dict.fromkeys(found)),
            parts=parts,
            options=options,
            delimiter=self.source.delimiter,
            is_localised=self.source.is_localised,
        )
