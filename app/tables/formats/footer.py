"""Drops the rows that are not data: blank ones, and totals and footnotes at the bottom."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import quoted
from app.core.table import Floats, Mask
from app.tables.arrays import Array, from_mask, to_mask
from app.tables.cells.notation import Hints
from app.tables.cells.read import read_cells
from app.tables.formats.layout import kind_of
from app.tables.formats.source import Source, as_text
from app.tables.parsing.numbers import DECIMALS
from app.tables.parsing.strings import PADDING, clean

_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|totaal|totale|sum|summe|gesamt\w*)( ?\(.*\))?:?")
_AVERAGE = re.compile(r"(?i)(average|avg|mean|median|overall):?")
_REMARK = re.compile(r"(?i)(sources?|notes?|quelle|fuente) ?:|[*©]+ ?\w+ |\(\d+ rows?\b.*\)$|```$")
_SENTENCE = re.compile(r"[*#©]|.*: |(\S+ +){3}")
_FOOTNOTE_ROWS = 10
# A total may miss the sum slightly, as it is often taken before the values are rounded.
_ROUNDING = 0.01


def is_remark(text: str) -> bool:
    """Tells whether a line is plainly not a row, as `Source: …` and `(47 rows)` are not."""
    return _REMARK.match(text) is not None


def is_total_label(label: str) -> bool:
    return _TOTAL.fullmatch(label) is not None


def note_footnotes(last: str, source: Source) -> None:
    source.note("footnotes", f"The text under the table is skipped, down to {quoted(last, 60)}.")


def data_rows(table: pa.Table, source: Source, *, is_first: bool, is_last: bool) -> pa.Table:
    blank = _blank_rows(table)
    end = len(table)
    if is_last:
        end = _end_before(blank, end)
        if not source.every_row:
            end = _end_before(blank, _without_footnotes(table[:end], blank, source))
            end = _without_total(table[:end], source, is_first)
    table, blank = table[:end], blank[:end]
    return table.filter(from_mask(~blank)) if blank.any() and not source.every_row else table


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


def _row(table: pa.Table, index: int) -> Iterator[str]:
    return (clean(as_text(column[index].as_py())) for column in table.itercolumns())


def _without_footnotes(table: pa.Table, blank: Mask, source: Source) -> int:
    """Returns the number of rows above any footnotes.

    A footnote stands alone in the first column. It is a remark, or a sentence below a blank row.
    """
    end, has_sentence = len(table), False
    for index in range(end - 1, max(0, end - _FOOTNOTE_ROWS), -1):
        if blank[index]:
            end = index if has_sentence else end
            continue
        cells = _row(table, index)
        first = next(cells)
        if table.num_columns == 1 or any(cells) or kind_of(first) != "text":
            break
        has_sentence |= _SENTENCE.match(first) is not None
        end = index if is_remark(first) else end
    if end < len(table):
        note_footnotes(next(_row(table, len(table) - 1)), source)
    return end


def _without_total(table: pa.Table, source: Source, is_whole: bool) -> int:
    """Returns the number of rows above any total.

    A firm may be called Total, so the last row is dropped only if its numbers confirm the label.
    """
    rows = len(table)
    if rows < 3:
        return rows
    label = next(filter(None, _row(table, rows - 1)))
    is_named = is_total_label(label) or bool(_AVERAGE.fullmatch(label))
    if not is_named and not _is_bare_total(table):
        return rows
    row = [*_row(table, rows - 1)]
    if is_named and _recurs(table.column(row.index(label)), label):
        return rows
    kinds = [kind_of(cell) for cell in row]
    columns = (_numbers(table.column(c)) for c, kind in enumerate(kinds) if kind == "number")
    if is_total_label(label):
        evidence = sum(_evidence_of_total(values, is_whole) for values in columns)
        other_labels = kinds.count("text") - 1 + kinds.count("date")
        is_total = evidence > other_labels or not ("number" in kinds or other_labels)
    else:
        is_total = not is_named
    shown = quoted(", ".join(filter(None, row)), 60)
    if is_total:
        source.note("total_row", f"The last row, {shown}, is skipped as a total.")
        return rows - 1
    if is_named:
        source.note("possible_summary_row", f"The last row, {shown}, is kept. Is it a summary?")
    return rows


def _is_bare_total(table: pa.Table) -> bool:
    """Tells whether the last row has a blank label, and otherwise only its columns' sums."""
    has_blank = False
    for cell, column in zip(_row(table, len(table) - 1), table.itercolumns(), strict=True):
        has_blank |= not cell
        if cell and not (kind_of(cell) == "number" and _ends_in_sum(_numbers(column), 1e-6)):
            return False
    return has_blank and len(table) > 4


def _recurs(column: Array, label: str) -> bool:
    return int(to_mask(pc.equal(pc.utf8_trim(column, PADDING), pa.scalar(label))).sum()) > 1


def _numbers(column: Array) -> Floats:
    cells = read_cells(column, Hints())
    values = cells.floats(max(DECIMALS, key=cells.survey.fit))
    return values[~np.isnan(values)]


def _ends_in_sum(values: Floats, tolerance: float) -> bool:
    if np.count_nonzero(values[:-1]) < 2:
        return False
    with np.errstate(all="ignore"):
        return bool(abs(values[:-1].sum() / values[-1] - 1) < tolerance)


def _evidence_of_total(values: Floats, is_whole: bool) -> int:
    """Returns 1 if the last value is the others' sum, 0 if it may be their mean, or else -1."""
    if _ends_in_sum(values, _ROUNDING):
        return 1
    if len(values) < 3 or values[:-1].min() <= values[-1] <= values[:-1].max():
        return 0
    if is_whole:
        return -1
    # The last piece of a long file holds only some of what the total adds up.
    with np.errstate(all="ignore"):
        return int(values.min() >= 0 and values[-1] > values[:-1].sum())
