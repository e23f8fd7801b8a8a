"""Indexes where each cell of delimited text lies, so that no cell is copied until it is used."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.table import Ints, Mask
from app.tables.arrays import Array, matches, strings_from
from app.tables.parallel import map_in_order

_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'
_BLOCK_BYTES = 1 << 19


@dataclass(frozen=True)
class Grid:
    data: NDArray[np.uint8]
    # Each cell's byte range is held in two matrices, by row and column.
    starts: Ints
    ends: Ints

    def spaced(self, where: Any, kept: Mask | None = None) -> Array:
        """Returns the cells at an index without a copy.

        The bytes between two cells become a null, and so does a cell that is not `kept`.
        """
        starts = self.starts[where].ravel()
        offsets = np.empty(2 * len(starts), np.int32)
        offsets[::2], offsets[1::2] = starts, self.ends[where].ravel()
        is_valid = np.zeros(len(offsets) - 1, np.bool_)
        is_valid[::2] = offsets[1::2] > starts if kept is None else kept.ravel()
        return strings_from(self.data, offsets, is_valid)

    def cells(self, where: Any) -> Array:
        """Returns the cells at an index in the order of the file, with nulls for empty ones."""
        spaced = self.spaced(where)
        return spaced.take(np.arange(0, len(spaced), 2))

    def column(self, index: int) -> Array | None:
        """Returns a column's cells without their quotes, or None if a quote is out of place."""
        cells = self.cells(np.s_[:, index])
        if not matches(cells, '"').any():
            return cells
        if not matches(cells.drop_null(), r'^(?:[^"]*|"(?:[^"]|"")*")$').all():
            return None
        bare = pc.replace_substring(pc.replace_substring_regex(cells, '^"|"$', ""), '""', '"')
        return pc.if_else(pc.equal(bare, pa.scalar("")), None, bare)


def split_grid(text: memoryview, width: int, delimiter: str) -> Grid | None:
    """Locates the cells, or returns None unless every line is a row of this width."""
    data = np.frombuffer(text, np.uint8)

    def search(start: int) -> tuple[Ints, Ints, int, int]:
        some = data[start : start + _BLOCK_BYTES]
        is_end, is_quote = some == _LINE_FEED, some == _QUOTE
        lines, returns = np.count_nonzero(is_end), np.count_nonzero(some == _RETURN)
        is_end |= some == ord(delimiter)
        ends = np.add(np.flatnonzero(is_end), start, dtype=np.int32, casting="unsafe")
        return ends, np.flatnonzero(is_quote) + start, int(lines), int(returns)

    if not len(data):
        return None
    found = map_in_order(search, range(0, len(data), _BLOCK_BYTES))
    some_ends, some_quotes, lines, returns = zip(*found, strict=True)
    # The first cell gets a delimiter before it, and an unterminated last line gets one after it.
    is_open = bool(data[-1] != _LINE_FEED)
    ends = np.concatenate([[-1], *some_ends, *[[len(data)]] * is_open], dtype=np.int32)
    quotes, rows = np.concatenate(some_quotes), sum(lines) + is_open
    if len(quotes) % 2:
        return None
    if len(quotes):
        is_quoted = np.searchsorted(quotes, ends) % 2 == 1
        rows -= np.count_nonzero(data[ends[is_quoted]] == _LINE_FEED)
        ends = ends[~is_quoted]
    starts, ends = ends[:-1] + 1, ends[1:]
    line_ends = ends[width - 1 :: width]
    if len(ends) != rows * width or (data[line_ends[: rows - is_open]] != _LINE_FEED).any():
        return None
    has_return = data[line_ends - 1] == _RETURN
    line_ends -= has_return
    if np.count_nonzero(has_return) != sum(returns):
        return None
    return Grid(data, starts.reshape(rows, width), ends.reshape(rows, width))
