"""A file read as a model's inputs, with the model's types, one row out for each row in."""

from collections import defaultdict
from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from app.core.errors import quoted
from app.core.table import ColumnType, Floats, Frame, Values
from app.tables.arrays import Array
from app.tables.cells.cells import Cells
from app.tables.cells.read import read_columns
from app.tables.cells.survey import Survey, add_surveys
from app.tables.columns.convert import to_labels, to_numbers
from app.tables.columns.decide import decide, find_column
from app.tables.formats import read_pieces
from app.tables.formats.source import Piece, Source
from app.tables.formats.upload import Body, Upload
from app.tables.limits import check_cell_count, check_width
from app.tables.options import ReadOptions
from app.tables.parallel import map_in_order
from app.tables.parsing.missing import are_marks, are_missing
from app.tables.parsing.strings import clean
from app.tables.storage.parts import as_labels
from app.tables.storage.stored import Reading

_EXPECTED = {"number": "a finite number", "boolean": "true or false", "timestamp": "a date"}


@dataclass(frozen=True)
class Batch:
    # All of the input's columns as they were sent, with the same schema in every batch.
    cells: pa.RecordBatch
    # The wanted columns by the model's names, with NaN or -1 for gaps and unreadable cells.
    frame: Frame
    # By row in this batch, a message that names the column and the cell.
    unreadable: dict[int, str]


@dataclass(frozen=True)
class _Loaded:
    table: pa.Table
    columns: Mapping[str, Cells]


@dataclass(frozen=True)
class _Input:
    """One of a model's inputs: its column in the file, and how that is read."""

    column: str
    reading: Reading


def read_as(
    body: Body,
    options: ReadOptions,
    types: Mapping[str, ColumnType],
    *,
    levels: Mapping[str, Collection[str]],
    max_bytes: int,
) -> Generator[Batch, None, None]:
    """Batches of rows; a file with a header alone gives one empty batch.

    The whole file is surveyed before the first batch, since its last cell may settle how its first
    is read. So every refusal comes from the first `next`, before an answer has begun.
    """
    with ExitStack() as stack:
        upload = stack.enter_context(closing(Upload(body, max_bytes)))
        source = Source(upload, options, every_row=True)
        surveys, schema, only = _survey(source)
        inputs = _plan(surveys, source, types, levels)
        if only is not None:
            yield _batch(only, schema, inputs, options)
            return

        def read(piece: Piece) -> Batch:
            table = _conform(piece(), surveys)
            wanted = table.select(list({each.column for each in inputs.values()}))
            return _batch(_Loaded(table, read_columns(wanted, options)), schema, inputs, options)

        pieces = stack.enter_context(closing(read_pieces(source)))
        yield from map_in_order(read, pieces)


def _survey(source: Source) -> tuple[dict[str, Survey], pa.Schema, _Loaded | None]:
    """The surveys, the schema to echo, and the piece itself if the file has just one."""

    def load(piece: Piece) -> _Loaded:
        table = piece()
        return _Loaded(table, read_columns(table, source.options))

    surveys: dict[str, Survey] = {}
    kinds = defaultdict(set)
    only, rows = None, 0
    with closing(read_pieces(source)) as pieces, closing(map_in_order(load, pieces)) as results:
        for index, loaded in enumerate(results):
            add_surveys(surveys, {name: cells.survey for name, cells in loaded.columns.items()})
            rows += len(loaded.table)
            check_width(len(surveys))
            check_cell_count(rows * len(surveys), source.upload.max_bytes)
            for column in loaded.table.schema:
                kinds[column.name].add(column.type)
            only = None if index else loaded
    echoed = decide(surveys, source, {}).readings
    return surveys, pa.schema({name: _common_type(kinds[name]) for name in echoed}), only


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    kinds = kinds - {pa.null()}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.string() if pa.types.is_dictionary(kind) else kind


def _conform(table: pa.Table, names: Collection[str]) -> pa.Table:
    """With gaps for the columns that only other pieces have."""
    present = set(table.column_names)
    return pa.table(
        {name: table[name] if name in present else pa.nulls(len(table)) for name in names}
    )


def _plan(
    surveys: Mapping[str, Survey],
    source: Source,
    types: Mapping[str, ColumnType],
    levels: Mapping[str, Collection[str]],
) -> dict[str, _Input]:
    columns = {name: find_column(name, surveys) for name in types}
    known = {columns[name]: Reading(type=kind) for name, kind in types.items()}
    readings = decide(surveys, source, known).settled(known)
    inputs = {}
    for name, column in columns.items():
        reading = readings[column]
        if reading.type == "text":
            marks = {*surveys[column].marks, *map(clean, source.options.missing)}
            gaps = tuple(mark for mark in marks if mark not in levels.get(name, ()))
            reading = Reading(type="text", gaps=gaps)
        inputs[name] = _Input(column, reading)
    return inputs


def _batch(
    loaded: _Loaded, schema: pa.Schema, inputs: Mapping[str, _Input], options: ReadOptions
) -> Batch:
    frame: dict[str, Values] = {}
    unreadable: dict[int, str] = {}
    for name, wanted in inputs.items():
        cells, reading = loaded.columns[wanted.column], wanted.reading
        if reading.type == "text":
            frame[name] = as_labels(to_labels(cells, reading.gaps))
            continue
        frame[name] = values = _read_values(cells, reading)
        for row, cell in _unread_cells(cells, values, options).items():
            unreadable.setdefault(
                row, f"Column {quoted(name)} holds {quoted(cell)}, not {_EXPECTED[reading.type]}."
            )
    echo = [_echo(loaded.table[column.name], column.type) for column in schema]
    return Batch(pa.record_batch(echo, schema=schema), frame, unreadable)


def _read_values(cells: Cells, reading: Reading) -> Floats:
    values = to_numbers(cells, reading)
    if reading.type == "boolean":
        numbers = cells.floats(".")
        return np.where((numbers == 0) | (numbers == 1), numbers, values)
    return values


def _unread_cells(cells: Cells, values: Floats, options: ReadOptions) -> dict[int, str]:
    """The cells that gave no value, although they are not blank or marked as missing."""
    rows = np.flatnonzero(np.isnan(values))
    if len(rows) == cells.array.null_count:
        return {}
    text = cells.text()
    written = text.levels.take(text.codes[rows])
    unread = ~(are_marks(written) | are_missing(written, options.missing))
    return dict(zip(rows[unread].tolist(), written.filter(unread).to_pylist(), strict=True))


def _echo(column: Array, kind: pa.DataType) -> Array:
    return column.cast(kind).combine_chunks()
