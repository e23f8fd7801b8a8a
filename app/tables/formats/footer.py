"""The rows of a grid that are not data: blank ones, and totals and footnotes at the bottom."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import quoted
from app.core.table import Mask
from app.tables.arrays import Array, to_mask
from app.tables.columns import read_cells
from app.tables.formats.layout import kind_of
from app.tables.formats.source import Source, as_text
from app.tables.numbers import DECIMALS
from app.tables.spelling import PADDING, clean

_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|totaal|totale|sum|summe|gesamt\w*)( ?\(.*\))?:?")
_AVERAGE = re.compile(r"(?i)(average|avg|mean|median|overall):?")
_FOOTNOTE_ROWS = 10


def data_rows(table: pa.Table, source: Source, is_last: bool) -> pa.Table:
    blank = _blank_rows(table)
    end = len(table)
    if is_last:
        end = _end_before(blank, end)
        if not source.every_row:
            end = _end_before(blank, _without_footnotes(table[:end], blank, source))
            end = _without_total(table[:end], source)
    table, blank = table[:end], blank[:end]
    return table.filter(pa.array(~blank)) if blank.any() and not source.every_row else table


def _end_before(blank: Mask, end: int) -> int:
    filled = np.flatnonzero(~blank[:end])
    return int(filled[-1]) + 1 if len(filled) else 0


def _blank_rows(table: pa.Table) -> Mask:
    blank = np.ones(len(table), np.bool_)
    for column in table.itercolumns():
        if not blank.any():
            break
        if pa.types.is_string(column.type):
            blank &= ~to_mask(pc.not_equal(pc.utf8_trim(column, PADDING), pa.scalar("")))
        else:
            blank &= to_mask(column.is_null())
    return blank


def _row(table: pa.Table, index: int) -> list[str]:
    return [clean(as_text(column[index].as_py())) for column in table.itercolumns()]


def _without_footnotes(table: pa.Table, blank: Mask, source: Source) -> int:
    """Footnotes are lone words in the first column, set off from the table by a blank row."""
    end = len(table)
    for index in range(end - 1, max(0, end - _FOOTNOTE_ROWS), -1):
        if blank[index]:
            end = index
            continue
        first, *others = _row(table, index)
        if not others or any(others) or kind_of(first) != "text":
            break
    if end < len(table):
        last = quoted(_row(table, len(table) - 1)[0], 60)
        source.note("footnotes", f"The text under the table is skipped, down to {last}.")
    return end


def _without_total(table: pa.Table, source: Source) -> int:
    rows = len(table)
    if rows < 3:
        return rows
    row = _row(table, rows - 1)
    label = next(filter(None, row))
    is_named = bool(_TOTAL.fullmatch(label) or _AVERAGE.fullmatch(label))
    if is_named and _recurs(table.column(row.index(label)), label):
        return rows
    columns = [table.column(c) for c, cell in enumerate(row) if kind_of(cell) == "number"]
    shown = quoted(", ".join(filter(None, row)), 60)
    if _TOTAL.fullmatch(label):
        # In a long file this is only the last piece, whose sum is less than the total.
        is_total = not columns or any(_ratio_to_sum(column) > 0.99 for column in columns)
    else:
        is_bare = len(columns) == sum(map(bool, row)) < len(row) and rows > 4
        is_total = is_bare and all(abs(_ratio_to_sum(column) - 1) < 1e-6 for column in columns)
    if is_total:
        source.note("total_row", f"The last row, {shown}, is skipped as a total.")
        return rows - 1
    if is_named:
        source.note("possible_summary_row", f"The last row, {shown}, is kept. Is it a summary?")
    return rows


def _recurs(column: Array, label: str) -> bool:
    return int(to_mask(pc.equal(pc.utf8_trim(column, PADDING), pa.scalar(label))).sum()) > 1


def _ratio_to_sum(column: Array) -> float:
    """The last cell against the sum of those above it; 0 if that says nothing."""
    cells = read_cells("", column, None, ())
    values = cells.floats(max(DECIMALS, key=cells.survey.fit))
    above = values[:-1][~np.isnan(values[:-1])]
    with np.errstate(all="ignore"):
        total = above.sum()
        return float(values[-1] / total) if total and np.count_nonzero(above) > 1 else 0.0
