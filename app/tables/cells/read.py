"""Reads the raw columns of a piece, each in the quickest way that suits it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from app.core.numeric_dates import to_days
from app.core.reading import Reading
from app.tables.arrays import Array, to_floats
from app.tables.cells.cells import Cells, as_strings
from app.tables.cells.mixed import read_mixed
from app.tables.cells.notation import PLAIN, Hints, Notation, count_numeric_dates
from app.tables.cells.survey import Survey
from app.tables.cells.uniform import read_typed, read_uniform
from app.tables.options import ReadOptions
from app.tables.parsing import dates, numbers, numeric_dates


def read_columns(
    table: pa.Table,
    options: ReadOptions,
    known: Mapping[str, Reading],
    notations: Mapping[str, Notation] | None = None,
    column_missing: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Cells]:
    """Reads every column of a piece.

    `known` holds how some of the columns were read before, and `notations` those that the whole
    file has settled. The cells of any other column vote for their notation.
    """
    columns, stated = {}, options.stated_types(table.column_names)
    for name, column in zip(table.column_names, table.columns, strict=True):
        before, kind = known.get(name), stated.get(name)
        missing = [*options.missing, *(column_missing or {}).get(name, ())]
        if before:
            hints = Hints(name, options.decimal, [*missing, *before.missing], Notation.of(before))
        else:
            notation = {"text": PLAIN, "boolean": Notation("yes_no")}.get(kind or "")
            notation = notation or (notations or {}).get(name)
            hints = Hints(name, options.decimal, missing, notation, kind)
        columns[name] = cells = read_cells(column, hints)
        is_quick = cells.distinct is None and cells.survey.filled and column.type == pa.string()
        if before and before.decimal and is_quick and not cells.survey.fit(before.decimal):
            # The quick way does not count how many cells the earlier style would still read.
            columns[name] = read_mixed(cells.array, hints)
    return columns


def read_cells(array: Array, hints: Hints) -> Cells:
    """Reads a column of strings, or of values that their file has already typed."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_nested(array.type):
        return Cells(pa.nulls(len(array)), Survey(traits={"nested": ""}), {})
    if array.null_count == len(array):
        return Cells(array, Survey(), {})
    if pa.types.is_dictionary(array.type):
        return read_mixed(array, hints)
    if _needs_its_format(array, hints):
        return read_mixed(as_strings(array), hints)
    if not pa.types.is_string(array.type):
        return _with_notation(read_typed(array, hints.missing), hints)
    cells = read_uniform(array, hints.decimal, hints.missing)
    return _with_notation(cells, hints) if cells else read_mixed(array, hints)


def _needs_its_format(array: Array, hints: Hints) -> bool:
    """Tells whether cells that look like plain values must be read in the column's format.

    A typed number is taken as hours in a column of times, and as seconds in one of durations. Text
    such as `85` is not, as it could be in any unit.
    """
    format = hints.notation and hints.notation.format
    if format == "yes_no" or (hints.stated == "number" and pa.types.is_boolean(array.type)):
        return True
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return format == "time_of_day" and bool((abs(to_floats(array) - 12) > 12).any())
    return format in ("time_of_day", "duration")


def _with_notation(cells: Cells, hints: Hints) -> Cells:
    """Completes the survey of cells that are all alike. Numbers among them may be dates."""
    survey, notation = cells.survey, hints.notation or PLAIN
    styles = [style for style in numbers.DECIMALS if style in cells.values]
    if styles and hints.notation is None:
        votes = count_numeric_dates(cells.values[styles[0]], None, hints)
        # Plain numbers count against the units of other pieces, if the user asks for numbers.
        survey.notations = {PLAIN: survey.filled} if hints.stated == "number" else votes
        notation = hints.choose(survey.notations, survey.filled)
    survey.notation = notation
    if not (styles and notation.format and notation.is_numeric_date):
        return cells
    days = to_days(cells.values[styles[0]], notation.format)
    if np.count_nonzero(~np.isnan(days)) < survey.filled:
        # Only the general way lists the cells that do not fit.
        general = read_mixed(as_strings(cells.array), replace(hints, notation=notation))
        general.survey.notations = survey.notations
        return general
    survey.fits = {**survey.fits, **dict.fromkeys(dates.ORDERS, survey.filled)}
    survey.misfits = {**survey.misfits, **dict.fromkeys(dates.ORDERS, ())}
    survey.zones = {numeric_dates.zone_of_format(notation.format): survey.signs[""]}
    return replace(cells, values={**cells.values, **dict.fromkeys(dates.ORDERS, days)})
