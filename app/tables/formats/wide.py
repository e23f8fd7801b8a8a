"""Reads a piece of delimited text that has many columns, most of them numbers.

Parsing it into a string array for each column would take longer than reading its numbers does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from app.tables.arrays import Array
from app.tables.cells.cells import Cells
from app.tables.cells.grid import split_grid
from app.tables.cells.matrix import read_matrix
from app.tables.cells.notation import Hints, count_numeric_dates
from app.tables.cells.read import read_columns
from app.tables.formats.footer import data_rows
from app.tables.formats.source import Piece, Source
from app.tables.parsing.names import name_hints

FEWEST_COLUMNS = 100
_SAMPLED_COLUMNS = 16


def _may_be_dates(name: str, cells: Cells) -> bool:
    is_named = name_hints(name).is_date_or_time
    return is_named and bool(count_numeric_dates(cells.values["."], None, Hints(name)))


@dataclass(frozen=True)
class WidePiece:
    load: Piece
    text: memoryview
    names: Sequence[str]
    source: Source
    is_last: bool

    def __call__(self) -> pa.Table:
        return self.load()

    def read_columns(self) -> dict[str, Cells] | None:
        """Returns the cells that the general reader would give, or None if that reader is needed.

        Plain numbers are not kept as they were written, so none of them can be stored as text.
        """
        options = self.source.options
        grid = split_grid(self.text, len(self.names), self.source.delimiter or ",")
        if grid is None or options.decimal == ",":
            return None
        plain = dict(read_matrix(grid, options.missing))
        stated = options.stated_types(self.names)
        plain = {
            index: cells
            for index, cells in plain.items()
            if self.names[index] not in stated and not _may_be_dates(self.names[index], cells)
        }
        if len(plain) < len(self.names) / 4:
            return None
        others = {
            index: grid.column(index) for index in range(len(self.names)) if index not in plain
        }
        if any(cells is None for cells in others.values()) or self._may_lose_rows(plain, others):
            return None
        table = pa.table({self.names[index]: cells for index, cells in others.items()})
        read = read_columns(table, options, {})
        return {name: plain.get(index) or read[name] for index, name in enumerate(self.names)}

    def _may_lose_rows(self, plain: dict[int, Cells], others: dict[int, Array]) -> bool:
        """Tells whether a row may be blank, or the last a footer.

        A few columns suffice to check.
        """
        is_gap = (index for index, cells in plain.items() if math.isnan(cells.values["."][-1]))
        some = {*islice(plain, _SAMPLED_COLUMNS), *islice(is_gap, 1)}
        columns = others | {i: pa.array(plain[i].values["."], from_pandas=True) for i in some}
        table = pa.table({self.names[index]: columns[index] for index in sorted(columns)})
        source = replace(self.source, notes=[])
        kept = data_rows(table, source, is_first=False, is_last=self.is_last)
        return len(kept) < len(table) or bool(source.notes)
