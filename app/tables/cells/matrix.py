"""Reads the plain numbers of a wide table as one matrix, in the order of the file.

Setting up a column costs about as much as reading 5,000 of its cells. The columns get the surveys
that `read_uniform` would give them, and any doubtful column is left to that function.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from app.core.table import Floats, Mask
from app.tables.arrays import BLOCK_CELLS, matches
from app.tables.cells.cells import Cells
from app.tables.cells.grid import Grid
from app.tables.cells.survey import ALL_STYLES, Survey
from app.tables.parallel import map_in_order
from app.tables.parsing.missing import MARKS, are_marks, are_missing, without_missing
from app.tables.parsing.numbers import DECIMALS, have_leading_zeros

_PLAIN = re.compile(r"-?[0-9]*\.?[0-9]*(?:[eE][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
# A point is surely a decimal mark unless it could separate thousands, as in 1.400.
_SURE_POINT = r"\.(\d{1,2}|\d{4,}|.*[eE].*)$|^-?(0?|\d{4,})\."
_PROBE = 16
_POWERS_OF_TEN = 10.0 ** np.arange(1, 16)
# A column with decimal points fits only that style, and one of whole numbers fits both decimal
# marks. The key says whether the column has points.
_FITTING_STYLES = {True: (".",), False: DECIMALS}
_OTHER_STYLES = {
    key: [s for s in ALL_STYLES if s not in fit] for key, fit in _FITTING_STYLES.items()
}


def read_matrix(grid: Grid, missing: Sequence[str]) -> Iterator[tuple[int, Cells]]:
    """Yields the position and cells of each column of numbers that can be read in only one way."""
    rows, width = grid.starts.shape
    tops = grid.cells(0).fill_null("").to_pylist()
    is_plain = np.array([_may_be_plain(cell) or cell in missing for cell in tops])
    values = np.empty((width, rows))
    marks = defaultdict[int, frozenset[str]](frozenset)
    step = max(1, BLOCK_CELLS // width)
    bands = [slice(start, start + step) for start in range(0, rows, step)]
    likely = is_plain.copy()
    try:
        for odd in map_in_order(lambda band: _cast(grid, band, likely, missing, values), bands):
            for cell, columns in odd:
                if cell.lower() not in MARKS:
                    is_plain[columns] = False
                for column in columns:
                    marks[column] |= {cell}
    except pa.ArrowInvalid:
        return

    is_known = ~np.isnan(values)
    has_points, has_fraction = _find_points(grid, values, is_known, is_plain)
    filled = np.count_nonzero(is_known, axis=1).tolist()
    firsts = is_known.argmax(axis=1), np.arange(width)
    no_marks = frozenset[str]()
    text, typed = grid.data.data, pa.array(values.ravel())
    facts = (is_plain, has_points, has_fraction, grid.starts[firsts], grid.ends[firsts])
    for index, (plain, points, fraction, start, end) in enumerate(
        zip(*(fact.tolist() for fact in facts), strict=True)
    ):
        if plain and filled[index]:
            own_marks = marks.get(index, no_marks)
            sample = str(text[start:end], "ascii")[:100]
            survey = Survey(
                filled[index],
                dict.fromkeys(_FITTING_STYLES[points], filled[index]),
                dict.fromkeys(_OTHER_STYLES[points], (sample,)),
                own_marks,
                {"": sample},
                {"fraction": ""} if fraction else {},
                plain=(points, fraction, own_marks),
            )
            found = dict.fromkeys(_FITTING_STYLES[points], values[index])
            yield index, Cells(typed.slice(index * rows, rows), survey, found)


def is_mostly_plain(rows: Sequence[Sequence[str]]) -> bool:
    """Tells whether a table that starts with these rows is worth reading as a matrix."""
    step = max(1, len(rows[0]) // 50) if rows else 1
    plain = [
        all(map(_may_be_plain, cells)) and not all(map(_AMBIGUOUS.fullmatch, cells))
        for cells in zip(*(row[::step] for row in rows[:_PROBE]), strict=False)
    ]
    return 2 * sum(plain) > len(plain)


def _may_be_plain(cell: str) -> bool:
    return len(cell) < 100 and (_PLAIN.fullmatch(cell) is not None or cell.lower() in MARKS)


def _cast(
    grid: Grid, band: slice, columns: Mask, missing: Sequence[str], values: Floats
) -> list[tuple[str, list[int]]]:
    """Fills in these rows' values, and returns each non-numeric cell with its columns."""
    starts, ends = grid.starts[band], grid.ends[band]
    is_filled = (ends > starts) & columns
    # Bytes below "0" wrap round to large values, so one comparison finds the digits.
    is_number = is_filled & (np.take(grid.data, ends - 1) - np.uint8(ord("0")) <= 9)
    cast = grid.spaced(band, is_number).cast(pa.float64())
    found = np.frombuffer(cast.buffers()[1], np.float64, len(cast))[::2].reshape(ends.shape)
    found = found if is_number.all() else np.where(is_number, found, np.nan)
    values[:, band] = without_missing(found, missing).T
    if not (is_odd := is_filled & ~is_number).any():
        return []
    rows, places = np.nonzero(is_odd)
    odd = grid.cells((rows + band.start, places)).dictionary_encode()
    codes, is_mark = odd.indices.to_numpy(), are_marks(odd.dictionary)
    is_named = are_missing(odd.dictionary, missing)
    others = np.unique(places[~(is_mark | is_named)[codes]]).tolist()
    return [("text", others)] + [
        (odd.dictionary[code].as_py(), np.unique(places[codes == code]).tolist())
        for code in np.flatnonzero(is_mark & ~is_named).tolist()
    ]


def _find_points(grid: Grid, values: Floats, is_known: Mask, is_plain: Mask) -> tuple[Mask, Mask]:
    """Finds the columns with points and those with fractions. Doubtful ones leave `is_plain`."""
    top, has_points = values[:, :_PROBE], np.zeros(len(values), np.bool_)
    for rows in (slice(1), slice(_PROBE)):
        if (rest := np.flatnonzero(is_plain & ~has_points)).size:
            is_shown = matches(grid.cells((rows, rest)), _SURE_POINT).reshape(-1, len(rest))
            has_points[rest] = np.any(is_shown.T & ~np.isnan(top[rest, rows]), axis=1)
    has_fraction = np.any(np.floor(top) < top, axis=1)
    is_plain &= np.fmax.reduce(values, axis=1, initial=0) < 2**53
    is_plain &= np.fmin.reduce(values, axis=1, initial=0) > -(2**53)
    for index in np.flatnonzero(is_plain & has_points & ~has_fraction).tolist():
        has_fraction[index] = (np.floor(values[index]) < values[index]).any()
        is_padded = have_leading_zeros(grid.cells(np.s_[:, index])).any()
        is_plain[index] = has_fraction[index] or not is_padded
    if (others := np.flatnonzero(is_plain & ~has_points)).size:
        # A whole number with no point and no leading zero is as long as its sign and digits.
        some, lengths = values[others], (grid.ends - grid.starts).T[others]
        digits = 1 + np.searchsorted(_POWERS_OF_TEN, abs(some), "right") + np.signbit(some)
        is_bare = (digits == lengths) & (np.floor(some) == some)
        is_plain[others] = (is_bare | ~is_known[others]).all(axis=1)
    return has_points, has_fraction
