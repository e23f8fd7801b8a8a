"""An upload to stored parts.

A type belongs to a whole column, yet waiting for the last byte would double the time. So each piece
is stored as it arrives, read as its own cells suggest. When the surveys of all pieces are in, those
that guessed differently from the whole file are read and stored again: usually none.
"""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from app.core.errors import InvalidError
from app.tables.cells.cells import Cells
from app.tables.cells.read import read_columns
from app.tables.cells.survey import Survey, add_surveys
from app.tables.columns.convert import convert
from app.tables.columns.decide import decide, find_column, written_columns
from app.tables.columns.notes import column_notes, serial_date_notes, stray_numbers
from app.tables.datasets import append
from app.tables.formats import read_pieces
from app.tables.formats.source import Piece, Source
from app.tables.formats.upload import Body, Upload
from app.tables.limits import check_cell_count, check_width
from app.tables.options import ReadOptions
from app.tables.parallel import map_in_order
from app.tables.storage.folder import Storage, new_key
from app.tables.storage.profile import Profile, profile_of
from app.tables.storage.stored import Reading, Stored, StoredPart


def ingest(
    body: Body,
    options: ReadOptions,
    storage: Storage,
    *,
    max_bytes: int,
    extends: Stored | None = None,
) -> Stored:
    """Read a table of any format into durable parts. If this raises, it has left nothing."""
    if extends:
        options = append.inherit_options(options, extends)
    with closing(Upload(body, max_bytes)) as upload:
        writer = _Writer(storage)
        try:
            stored = _Ingestion(Source(upload, options), writer, extends).run()
            writer.finish(stored.parts)
        except BaseException:
            writer.abandon()
            raise
    return stored


class _Writer:
    """Writes parts, and syncs them on a thread apart so that parsing never waits for the disk."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._keys: list[str] = []
        self._syncs: list[Future[None]] = []
        self._syncer = ThreadPoolExecutor(1, "sync-part")

    def write(self, batch: pa.RecordBatch) -> StoredPart:
        key = new_key()
        self._keys.append(key)
        self.storage.write(key, batch)
        self._syncs.append(self._syncer.submit(self.storage.sync, key))
        return StoredPart(key=key, rows=len(batch))

    def finish(self, kept: list[StoredPart]) -> None:
        self._syncer.shutdown()
        for sync in self._syncs:
            sync.result()
        self.storage.delete(set(self._keys) - {part.key for part in kept})
        self.storage.sync_folder()

    def abandon(self) -> None:
        self._syncer.shutdown(cancel_futures=True)
        # If the storage itself is the fault, the first error tells it, and the sweeper tidies up.
        with suppress(OSError):
            self.storage.delete(self._keys)


@dataclass(frozen=True)
class _Written:
    """A piece as it was stored: `part` is None if it had no rows or no columns."""

    rows: int
    part: StoredPart | None
    readings: Mapping[str, Reading]
    profiles: Mapping[str, Profile]

    def stands(self, final: Mapping[str, Reading]) -> bool:
        return not self.rows or all(
            name in self.readings and _gives_same_values(self.readings[name], reading)
            for name, reading in final.items()
        )


def _gives_same_values(guess: Reading, final: Reading) -> bool:
    same_marks = set(guess.gaps) <= set(final.gaps) and not set(guess.kept) & set(final.gaps)
    return guess.type == final.type and guess.style in (None, final.style) and same_marks


@dataclass(frozen=True)
class _Ingestion:
    source: Source
    writer: _Writer
    base: Stored | None

    def run(self) -> Stored:
        surveys, pieces = self._first_pass()
        readings = self._settle(surveys)
        if not all(piece.stands(readings) for piece in pieces):
            pieces = self._second_pass(pieces, readings)
        return self._describe(surveys, readings, pieces)

    @property
    def _known(self) -> Mapping[str, Reading]:
        return self.base.readings if self.base else {}

    def _first_pass(self) -> tuple[dict[str, Survey], list[_Written]]:
        def guess(piece: Piece) -> tuple[dict[str, Survey], _Written]:
            rows, columns = self._load(piece)
            surveys = {name: cells.survey for name, cells in columns.items()}
            readings = decide(surveys, self.source, self._known).readings
            return surveys, self._store(rows, columns, readings)

        surveys: dict[str, Survey] = {}
        pieces: list[_Written] = []
        rows = 0
        with (
            closing(read_pieces(self.source)) as unread,
            closing(map_in_order(guess, unread)) as results,
        ):
            for found, written in results:
                add_surveys(surveys, found)
                pieces.append(written)
                rows += written.rows
                check_width(len(surveys))
                check_cell_count(rows * len(surveys), self.source.upload.max_bytes)
        if not rows:
            raise InvalidError("no_rows", "The file has no rows of data. Export it again.")
        return surveys, pieces

    def _settle(self, surveys: Mapping[str, Survey]) -> Mapping[str, Reading]:
        for name in self.source.options.text:
            find_column(name, surveys, "text")
        plan = decide(surveys, self.source, self._known)
        if not plan.readings:
            raise InvalidError(
                "no_columns",
                "The file has no column of plain values. Send a table with one value a cell, "
                "not lists or objects.",
            )
        if self.base:
            append.check_names(plan.readings, self.base)
            for name, reading in plan.readings.items():
                append.check_cells(name, surveys[name], reading, self._known[name])
        return plan.settled(surveys)

    def _second_pass(
        self, pieces: list[_Written], readings: Mapping[str, Reading]
    ) -> list[_Written]:
        def correct(pair: tuple[_Written, Piece]) -> _Written:
            written, piece = pair
            return (
                written if written.stands(readings) else self._store(*self._load(piece), readings)
            )

        with closing(read_pieces(replace(self.source, notes=[]))) as unread:
            return list(map_in_order(correct, zip(pieces, unread, strict=True)))

    def _load(self, piece: Piece) -> tuple[int, dict[str, Cells]]:
        table = piece()
        if self.base:
            table = table.rename_columns(append.base_names(table.column_names, self.base))
        return len(table), read_columns(table, self.source.options)

    def _store(
        self, rows: int, columns: Mapping[str, Cells], readings: Mapping[str, Reading]
    ) -> _Written:
        if not rows or not readings:
            return _Written(rows, None, {}, {})
        arrays = convert(columns, rows, readings, self.source.options)
        part = self.writer.write(pa.record_batch(arrays))
        return _Written(rows, part, readings, {n: profile_of(a) for n, a in arrays.items()})

    def _describe(
        self, surveys: Mapping[str, Survey], readings: Mapping[str, Reading], pieces: list[_Written]
    ) -> Stored:
        options, base = self.source.options, self.base
        parts = [*(base.parts if base else ()), *(piece.part for piece in pieces if piece.part)]
        rows = sum(part.rows for part in parts)
        if base:
            earlier = append.base_profiles(base, self.writer.storage)
            strays = {column.name: column.strays for column in base.columns}
        else:
            earlier = dict.fromkeys(readings, Profile())
            strays = {name: stray_numbers(surveys[name], options) for name in readings}
        strays |= dict.fromkeys(written_columns(options, readings) | self.source.categorical, ())
        columns = [
            sum((piece.profiles[name] for piece in pieces if piece.part), profile).column(
                name, readings[name].type, rows, strays[name]
            )
            for name, profile in earlier.items()
        ]
        notes = [*self.source.notes, *column_notes(surveys, readings, self.source)]
        notes += serial_date_notes(columns)
        return Stored(
            rows=rows,
            columns=columns,
            notes=list(dict.fromkeys([*(base.notes if base else ()), *notes])),
            parts=parts,
            options=options,
            readings=dict(readings),
        )
