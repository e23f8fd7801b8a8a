"""Reads a file as a model's inputs, with one row out for each row in."""

from collections import defaultdict
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa

from app.core.errors import InvalidError, quoted
from app.core.reading import Reading
from app.core.reports import Input
from app.core.table import Floats, Frame, Labels, Values, match_name
from app.tables.arrays import Array
from app.tables.cells.cells import Cells
from app.tables.cells.read import read_columns
from app.tables.cells.survey import Survey, add_surveys
from app.tables.columns.convert import to_labels, to_numbers
from app.tables.columns.decide import decide, find_column
from app.tables.formats import read_pieces
from app.tables.formats.source import ROW_FAULT, Piece, Source
from app.tables.formats.upload import Body, Upload
from app.tables.limits import check_cell_count, check_width
from app.tables.options import ReadOptions
from app.tables.parallel import map_in_order
from app.tables.parsing import meaning
from app.tables.parsing.missing import are_marks, are_missing
from app.tables.parsing.numbers import sign_of
from app.tables.parsing.strings import clean
from app.tables.storage.parts import as_labels

_STYLES = {
    ".": " with a decimal point",
    ",": " with a decimal comma",
    "dmy": " with the day first",
    "mdy": " with the month first",
}


@dataclass(frozen=True)
class Batch:
    # `cells` has all the file's columns as they were sent, with the same schema in every batch.
    cells: pa.RecordBatch
    # The frame has the inputs under the model's names, with NaN or -1 for gaps.
    frame: Frame
    # `unreadable` says why a row cannot be predicted, under the row's position in this batch.
    unreadable: dict[int, str]


@dataclass(frozen=True)
class _Loaded:
    table: pa.Table
    columns: Mapping[str, Cells]
    # `ragged` has a message for each row with the wrong number of cells.
    ragged: Mapping[int, str]


@dataclass
class _FileSurvey:
    surveys: dict[str, Survey] = field(default_factory=dict)
    types: dict[str, set[pa.DataType]] = field(default_factory=lambda: defaultdict(set))
    # For an input in per cent, `sizes` lists each piece's largest magnitude by column and style,
    # which shows whether the file holds fractions instead.
    sizes: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    # If the file is one piece, `only` keeps it, so that it is not read twice.
    only: _Loaded | None = None


@dataclass(frozen=True)
class _InputColumn:
    """One of a model's inputs, with its column in the file and the reading of that column."""

    input: Input
    column: str
    reading: Reading
    # `unsigned` says why numbers without a per cent sign are not on the input's scale, if they are
    # not.
    unsigned: str | None


def read_as(
    body: Body, options: ReadOptions, inputs: Sequence[Input], *, max_bytes: int
) -> Generator[Batch, None, None]:
    """Yields batches of rows. A file with only a header gives one empty batch.

    The whole file is surveyed before the first batch, as its last cell may settle how its first is
    read. So every refusal comes from the first `next`, before an answer has begun.
    """
    with ExitStack() as stack:
        upload = stack.enter_context(closing(Upload(body, max_bytes)))
        source = Source(upload, options, every_row=True)
        found = _survey(source, inputs)
        echoed = decide(found.surveys, source, {}).readings
        schema = pa.schema({name: _common_type(found.types[name]) for name in echoed})
        wanted = _plan(found, source, inputs)
        if found.only is not None:
            yield _batch(found.only, schema, wanted, options)
            return

        def read(piece: Piece) -> Batch:
            loaded = _load(piece(), options, inputs, found.surveys)
            return _batch(loaded, schema, wanted, options)

        pieces = stack.enter_context(closing(read_pieces(source)))
        yield from map_in_order(read, pieces)


def _known(inputs: Sequence[Input], names: Collection[str]) -> dict[str, Reading]:
    """Returns the inputs' readings, under the file's own spelling of each name."""
    return {
        name: one.reading or Reading(type=one.type)
        for one in inputs
        if (name := match_name(one.name, names)) is not None
    }


def _load(
    table: pa.Table, options: ReadOptions, inputs: Sequence[Input], names: Collection[str] = ()
) -> _Loaded:
    """Reads the piece's cells.

    If `names` lists all the file's columns, it reads only the inputs.
    """
    ragged, sound = {}, table
    if ROW_FAULT in table.column_names:
        faults, table = table[ROW_FAULT], table.drop_columns(ROW_FAULT)
        ragged = {row: text for row, text in enumerate(faults.to_pylist()) if text}
        # A ragged row's cells may lie in the wrong columns, so the survey ignores them.
        rows: Array = pa.array(np.arange(len(table)), mask=faults.is_valid().to_numpy())
        sound = table.take(rows)
    known = _known(inputs, dict.fromkeys(names or table.column_names))
    if names:
        table, sound = _conform(table, names), _conform(sound, known)
    return _Loaded(table, read_columns(sound, options, known), ragged)


def _survey(source: Source, inputs: Sequence[Input]) -> _FileSurvey:
    def load(piece: Piece) -> _Loaded:
        return _load(piece(), source.options, inputs)

    percents = [one for one in inputs if one.reading and one.reading.sign == "%"]
    found, rows = _FileSurvey(), 0
    with closing(read_pieces(source)) as pieces, closing(map_in_order(load, pieces)) as results:
        for index, loaded in enumerate(results):
            add_surveys(found.surveys, {name: one.survey for name, one in loaded.columns.items()})
            rows += len(loaded.table)
            check_width(len(found.surveys))
            check_cell_count(rows * len(found.surveys), source.upload.max_bytes)
            for column in loaded.table.schema:
                found.types[column.name].add(column.type)
            for name in _known(percents, loaded.columns):
                for style, values in loaded.columns[name].values.items():
                    found.sizes[name, style].append(np.fmax.reduce(abs(values), initial=0))
            found.only = None if index else loaded
    return found


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    kinds = kinds - {pa.null()}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.string() if pa.types.is_dictionary(kind) else kind


def _conform(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Selects these columns, with gaps for any that only other pieces have."""
    present = set(table.column_names)
    return pa.table(
        {name: table[name] if name in present else pa.nulls(len(table)) for name in names}
    )


def _plan(found: _FileSurvey, source: Source, inputs: Sequence[Input]) -> list[_InputColumn]:
    columns = [_column_of(one, found.surveys, source) for one in inputs]
    known = _known(inputs, found.surveys)
    readings = decide(found.surveys, source, known).settled(known)
    wanted = []
    for one, column in zip(inputs, columns, strict=True):
        reading, survey, unsigned = readings[column], found.surveys[column], None
        if one.type == "text":
            marks = {*map(clean, source.options.missing), *(() if one.reading else survey.marks)}
            gaps = tuple(mark for mark in marks if mark not in (one.levels or ()))
            reading = Reading(type="text", gaps=gaps)
        elif one.reading and one.reading.sign == "%" and "" in survey.signs:
            if "%" in survey.signs:
                unsigned = "has no per cent sign, where the column's other cells have one"
            else:
                sizes = found.sizes[column, reading.decimal or "."]
                unsigned = meaning.scale_conflict(sizes, one.reading)
        wanted.append(_InputColumn(one, column, reading, unsigned))
    return wanted


def _column_of(wanted: Input, surveys: Mapping[str, Survey], source: Source) -> str:
    try:
        column = find_column(wanted.name, surveys)
    except InvalidError as error:
        sheets = [note.detail for note in source.notes if note.code == "sheet"]
        raise InvalidError(error.code, " ".join([error.detail, *sheets])) from None
    if "nested" in surveys[column].traits:
        raise InvalidError(
            "nested_column",
            f"Column {quoted(column)} holds lists, objects or bytes, and the model needs one plain "
            "value in each row. Export it as numbers or text.",
        )
    return column


def _batch(
    loaded: _Loaded, schema: pa.Schema, inputs: Sequence[_InputColumn], options: ReadOptions
) -> Batch:
    frame: dict[str, Values] = {}
    unreadable = dict(loaded.ragged)
    for wanted in inputs:
        name, cells = wanted.input.name, loaded.columns[wanted.column]
        if wanted.reading.type == "text":
            frame[name] = _read_levels(cells, wanted)
            continue
        frame[name] = values = _read_values(cells, wanted.reading)
        faults = _conflicting_cells(cells, values, wanted)
        for row, fault in (faults | _unread_cells(cells, values, wanted, options)).items():
            unreadable.setdefault(row, f"Column {quoted(name)} holds {fault}.")
    echo = [_echo(loaded.table[column.name], column.type) for column in schema]
    return Batch(pa.record_batch(echo, schema=schema), frame, unreadable)


def _read_levels(cells: Cells, wanted: _InputColumn) -> Labels:
    labels = as_labels(to_labels(cells, wanted.reading.gaps))
    return meaning.read_levels(labels, wanted.input.reading) if wanted.input.reading else labels


def _read_values(cells: Cells, reading: Reading) -> Floats:
    values = to_numbers(cells, reading)
    if reading.type == "boolean":
        numbers = cells.floats(".")
        return np.where((numbers == 0) | (numbers == 1), numbers, values)
    return values


def _unread_cells(
    cells: Cells, values: Floats, wanted: _InputColumn, options: ReadOptions
) -> dict[int, str]:
    """Describes, by row, the cells that gave no value though they are not blank or missing."""
    rows = np.flatnonzero(np.isnan(values))
    if len(rows) == cells.array.null_count:
        return {}
    trained = wanted.input.reading or Reading(type=wanted.input.type)
    infinities = ["inf", "-inf"] * trained.infinities
    text = cells.text()
    written = text.levels.take(text.codes[rows])
    named = are_missing(written, [*options.missing, *trained.missing, *infinities])
    unread = ~(are_marks(written) | named)
    style = wanted.reading.decimal or wanted.reading.date_order or ""
    expected = "a date" if trained.type == "timestamp" else meaning.expected(trained)
    if wanted.reading.coerced:
        trained = trained.model_copy(
            update={"coerced": True, "other_units": wanted.reading.other_units}
        )
    # If another style would read the cell, the message names the column's own style.
    is_styled = np.logical_or.reduce([~np.isnan(cells.floats(one)[rows]) for one in _STYLES])

    @cache
    def fault(cell: str, has_style: bool) -> str | None:
        value = meaning.read_value(cell, trained)
        if (value is not None and np.isnan(value)) or (trained.coerced and has_style):
            return None
        if trained.unit and (conflict := meaning.conflict(cell, trained)):
            return f"{quoted(cell)}, which {conflict}"
        return f"{quoted(cell)}, not {expected}{_STYLES.get(style, '') if has_style else ''}"

    faults = map(fault, written.filter(unread).to_pylist(), is_styled[unread].tolist())
    return {row: one for row, one in zip(rows[unread].tolist(), faults, strict=True) if one}


def _conflicting_cells(cells: Cells, values: Floats, wanted: _InputColumn) -> dict[int, str]:
    """Describes, by row, the cells whose sign, scale or time zone differs from training."""
    trained, survey = wanted.input.reading, cells.survey
    if not trained and "no_year" in survey.zones:
        trained = meaning.plain_reading("timestamp")
    conflicts = list(meaning.conflicts(survey.signs, survey.zones, trained)) if trained else []
    if not trained or not (conflicts or wanted.unsigned):
        return {}
    text = cells.text()
    rows = np.flatnonzero(~np.isnan(values))
    levels, is_typed = text.levels.to_pylist(), pa.types.is_temporal(cells.array.type)

    def fault(code: int) -> str | None:
        cell = levels[code]
        if is_typed:  # A typed time is shown in UTC, so quoting it would mislead.
            return f"a time that {conflicts[0][1]}"
        cause = meaning.conflict(cell, trained)
        if not cause and not sign_of(cell) and cell.strip("+-0.,"):
            cause = wanted.unsigned
        return cause and f"{quoted(cell)}, which {cause}"

    codes = text.codes[rows].tolist()
    faults = {code: fault(code) for code in set(codes)}
    pairs = zip(rows.tolist(), codes, strict=True)
    return {row: found for row, code in pairs if (found := faults[code])}


def _echo(column: Array, kind: pa.DataType) -> Array:
    return column.cast(kind).combine_chunks()
