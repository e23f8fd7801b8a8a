"""Spreads the value of a merged cell, which a sheet stores only in its first cell."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, TypeAlias

from app.tables.formats.footer import is_total_label
from app.tables.formats.layout import Layout, Row, kind_of
from app.tables.formats.source import Source
from app.tables.limits import check_size
from app.tables.parsing.strings import clean

# A range is its top, left, bottom and right. The last two are exclusive.
Range: TypeAlias = tuple[int, int, int, int]


def merged_header(
    head: Sequence[Row], layout: Layout, ranges: Sequence[Range], source: Source
) -> Layout:
    """Names each column by the header's lowest row, after its groups if that name repeats."""
    ranges = [each for each in ranges if each[2] <= len(head)]
    if layout.header is None or not ranges:
        return layout
    first, end = _header_rows(head, layout, ranges)
    # The supposed row of units is part of the header.
    if end > layout.top + 1 and end >= layout.start:
        source.notes[:] = [note for note in source.notes if note.code != "units_row"]
    grid = [[*map(clean, row)] for row in head[first:end]]
    for top, left, bottom, right in ranges:
        # Only groups are spread, as a name in the lowest row may be merged just for its looks.
        if first <= top and bottom < end:
            for row in grid[top - first : bottom - first]:
                row[left:right] = [clean(head[top][left])] * (right - left)
    paths = [[*dict.fromkeys(filter(None, column))] or [""] for column in zip(*grid, strict=True)]
    uses = Counter(path[-1] for path in paths)
    names = [path[-1] if uses[path[-1]] == 1 else " ".join(path) for path in paths]
    return Layout(names, max(layout.start, end), layout.top)


def _header_rows(head: Sequence[Row], layout: Layout, ranges: Sequence[Range]) -> tuple[int, int]:
    """Returns the header's first and end row, including merged names and groups above names."""
    first, end = layout.top, layout.top + 1
    for top, _, bottom, _ in ranges:
        if top <= layout.top < bottom:
            first, end = min(first, top), max(end, bottom)
    groups = [
        (top, left, right) for top, left, _, right in ranges if _is_group(head, top, left, right)
    ]
    while any(top == first - 1 for top, _, _ in groups):
        first -= 1
    while end < len(head):
        # A row of further names has cells under the groups alone. A row of data has others too.
        below = sum(right - left for top, left, right in groups if top == end - 1)
        if not below or below < sum(map(bool, head[end])):
            break
        end += 1
    return first, end


def _is_group(head: Sequence[Row], top: int, left: int, right: int) -> bool:
    """Tells whether a wide cell has a word below each of its columns, and is not a title."""
    below = head[top + 1][left:right] if top + 1 < len(head) else ()
    is_title = left == 0 and not any(head[top][right:])
    return len(below) > 1 and not is_title and all(kind_of(clean(cell)) == "text" for cell in below)


class MergedCells:
    """Fills in the merged cells below the header. It must be given the rows in order."""

    def __init__(self, ranges: Sequence[Range], start: int, header: Row, max_bytes: int) -> None:
        self._waiting = deque(each for each in ranges if each[0] >= start)
        # Each range that has begun is held as its end row, its columns and its value.
        self._open: list[tuple[int, list[int], Any]] = []
        self._row = start
        self._header = header
        self._max_bytes = max_bytes
        self._bytes = 0

    def fill(self, rows: Sequence[list[Any]]) -> bool:
        """Fills the rows in place, and tells whether any cell was filled."""
        before = self._bytes
        for index, row in enumerate(rows if self._waiting or self._open else (), self._row):
            self._open = [each for each in self._open if each[0] > index]
            filled = len(row) - row.count(None)
            while self._waiting and self._waiting[0][0] == index:
                self._begin(self._waiting.popleft(), row, filled)
            for _, columns, value in self._open:
                self._bytes += len(columns) * max(16, len(value) if type(value) is str else 0)
                check_size(self._bytes, self._max_bytes, "The sheet, unmerged,")
                # A row with no cell of its own only makes the one above it taller.
                for column in columns if filled else ():
                    row[column] = value
        self._row += len(rows)
        return self._bytes > before

    def _begin(self, merged: Range, row: list[Any], filled: int) -> None:
        top, left, bottom, right = merged
        value = row[left]
        is_caption = right - left > 1 and (filled == 1 or is_total_label(clean(str(value))))
        columns = [left, *(column for column in range(left + 1, right) if self._header[column])]
        if value is not None and not is_caption and len(columns) * (bottom - top) > 1:
            self._open.append((bottom, columns, value))
