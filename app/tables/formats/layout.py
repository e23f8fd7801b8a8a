"""Finds the header among the first rows of delimited text or of a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from app.core.errors import InvalidError, quoted
from app.tables.formats.source import Source
from app.tables.parsing.dates import looks_like_date
from app.tables.parsing.missing import MARKS
from app.tables.parsing.numbers import looks_like_number
from app.tables.parsing.strings import clean

HEAD_ROWS = 100
_SAMPLED_COLUMNS = 120
_VALUES = ("number", "date", "boolean")
# SQL shells and Markdown draw a rule under the header, and a row of units may have "-" for none.
_RULE = re.compile(r"[-–—=+: ]+")
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|.*[%°²³µ$€£¥].*|[a-z]+[23]?/[a-z]+[23]?|[kcm]?(m[23]?|[glsvw]|wh|pa|hz)"
    r"|[km]?(usd|eur|gbp|chf)|(sq ?)?ft|in|lbs?|mi|mph|min|h|t|(year|month|day|hour|unit)s|count"
)

Row: TypeAlias = Sequence[str]


@dataclass(frozen=True)
class Layout:
    # The header has the names as written, and is None if the table has none.
    header: Row | None
    # `start` is the index of the first row of data.
    start: int
    # `top` is the index of the header's row.
    top: int = 0


def kind_of(cell: str, missing: Collection[str] = ()) -> str:
    lower = cell.lower()
    if not cell or lower in MARKS or cell in missing:
        return "gap"
    if lower in ("true", "false"):
        return "boolean"
    if looks_like_number(cell):
        return "number"
    return "date" if looks_like_date(cell) else "text"


@dataclass(frozen=True)
class _Grid:
    """The first rows of a file, with the kinds of column that the later ones among them show."""

    rows: Sequence[Row]
    # `lengths` counts the cells that each row was written with, including blank ones.
    lengths: Sequence[int]
    missing: Collection[str]
    filled_rows: Sequence[int]
    used_columns: Collection[int]
    # `typed` maps each column of numbers, dates or booleans to its kind.
    typed: Mapping[int, str]

    @classmethod
    def of(cls, written: Sequence[Row], missing: Collection[str]) -> "_Grid":
        width = min(max(map(len, written), default=0), _SAMPLED_COLUMNS)
        rows = [[*map(clean, row[:width]), *[""] * (width - len(row))] for row in written]
        filled = [index for index, row in enumerate(rows) if any(row)]
        body = [rows[index] for index in filled[len(filled) // 2 :][:20]]
        used, typed = set(), {}
        for column, cells in enumerate(zip(*body, strict=True)):
            kinds = Counter(kind_of(cell, missing) for cell in cells)
            best = max(_VALUES, key=kinds.__getitem__)
            if any(cells):
                used.add(column)
            if kinds[best] and kinds[best] >= kinds["text"]:
                typed[column] = best
        return cls(rows, [*map(len, written)], missing, filled, used, typed)

    def fitting_cells(self, index: int) -> list[str]:
        return self._typed_cells(index, fitting=True)

    def misfit_cells(self, index: int) -> list[str]:
        return self._typed_cells(index, fitting=False)

    def _typed_cells(self, index: int, *, fitting: bool) -> list[str]:
        """Returns a row's cells in the typed columns that do, or do not, fit their column."""
        row = self.rows[index]
        return [
            row[column]
            for column, expected in self.typed.items()
            if (kind := kind_of(row[column], self.missing)) != "gap"
            and (kind == expected) == fitting
        ]

    def name_count(self, index: int) -> int:
        """Counts a row's distinct names. A blank corner counts, as R and pandas write one."""
        row = self.rows[index]
        names = {row[column] for column in self.used_columns} - {""}
        return len(names) + (not row[0] and 0 in self.used_columns)

    def is_wide(self, index: int) -> bool:
        """Tells whether a row fills more than half of the table's columns, unlike a title."""
        row = self.rows[index]
        corner = not row[0] and 0 in self.used_columns
        return sum(map(bool, row)) + corner > len(self.used_columns) / 2

    def is_data(self, index: int) -> bool:
        """Tells whether all of a row's values fit their columns, and are not numbered names."""
        fits = self.fitting_cells(index) and not self.misfit_cells(index)
        return bool(fits) and not self.has_numbered_names(index)

    def is_labels(self, index: int) -> bool:
        """Tells whether a row has words where the columns hold values. `1187 sqft` is no word."""
        if self.fitting_cells(index):
            return self.has_numbered_names(index)
        words = self.misfit_cells(index)
        return bool(words) and not all(re.search(r"\b\d", word) for word in words)

    def recurring(self, index: int) -> int:
        """Counts a row's words that occur again in their columns, as a name seldom does."""
        row, below = self.rows[index], self.rows[index + 1 :]
        words = [c for c, cell in enumerate(row) if cell and c not in self.typed]
        return sum(any(other[column] == row[column] for other in below) for column in words)

    def is_gaps(self, index: int) -> bool:
        """Tells whether a row has only missing marks for values. A lone `Na` may be a name."""
        marks = [self.rows[index][column] for column in self.typed if self.rows[index][column]]
        below = {row[column] for row in self.rows[index + 1 :] for column in self.typed}
        repeats = len(set(marks)) < len(marks) or not below.isdisjoint(marks)
        return repeats and all(kind_of(mark, self.missing) == "gap" for mark in marks)

    def has_numbered_names(self, index: int) -> bool:
        """Tells whether a row's numbers are names: years above other values, or pandas' 0, 1, 2."""
        cells = self.fitting_cells(index)
        if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
            return index == self.filled_rows[0]
        if not cells or not all(map(_is_year, cells)) or not _is_monotonic(cells):
            return False
        later = [row for row in self.filled_rows if row > index][:20]
        below = [cell for row in later for cell in self.fitting_cells(row)]
        return bool(below) and sum(map(_is_year, below)) < len(below) * (len(cells) > 1) / 2 + 0.5


def find_layout(written: Sequence[Row], source: Source) -> Layout:
    """Finds the header and the data. `written` has the first rows after `skip_rows`, even blank."""
    options = source.options
    grid = _Grid.of(written, options.missing)
    if not grid.filled_rows:
        raise InvalidError(
            "empty_file",
            "The file has no table at its start. Export it again, or check `skip_rows`.",
        )
    top = grid.filled_rows[0] if options.skip_rows is not None else _find_top(grid, options.header)
    if above := [index for index in grid.filled_rows if index < top]:
        source.note(
            "title_rows",
            f"The {top} rows above the table are skipped, from {_show(grid.rows[above[0]])}. "
            "`skip_rows` sets how many.",
        )
    if not (_is_header(grid, top, source) if options.header is None else options.header):
        return Layout(None, top)
    following = next((index for index in grid.filled_rows if index > top), None)
    if following is not None and not source.every_row and _is_units(grid, following):
        source.note(
            "units_row",
            f"The row under the header, {_show(grid.rows[following])}, is skipped: it holds units "
            "or further names, not values.",
        )
        return Layout(written[top], following + 1, top)
    return Layout(written[top], top + 1, top)


def _find_top(grid: _Grid, header: bool | None) -> int:
    """Returns the table's first row: the one above the data that best names the columns."""
    wide = [index for index in grid.filled_rows if grid.is_wide(index)] or grid.filled_rows
    first_data = next((index for index in wide if grid.is_data(index)), wide[0])
    if first_data == wide[0]:
        above = first_data - 1
        return above if header is not False and _is_sparse_header(grid, above) else first_data

    def score(index: int) -> tuple[bool, int, bool, bool]:
        is_comment = grid.rows[index][0].startswith(("#", "```"))
        after_blank = index > wide[0] and index - 1 not in grid.filled_rows
        return not is_comment, grid.name_count(index), after_blank, not grid.fitting_cells(index)

    # An export's details, such as "Rows, 47", look like data. A fuller row may still be the header.
    names = grid.name_count(wide[0])
    fuller = next((index for index in wide if grid.name_count(index) > names), first_data)
    later = [index for index in wide[1:] if index < first_data or index == fuller]
    return max([wide[0], *filter(grid.is_labels, later)], key=score)


def _is_sparse_header(grid: _Grid, index: int) -> bool:
    """Tells a header of mostly blank names from a title.

    Such a header lies right above the data.
    """
    if index not in grid.filled_rows or grid.rows[index][0].startswith("#"):
        return False
    if grid.typed:
        return grid.is_data(index + 1)
    recurring = grid.recurring(index + 1) * (grid.lengths[index] >= grid.lengths[index + 1])
    # One name may well be among its own values, as `spam` is.
    if recurring == 1:
        raise InvalidError(
            "ambiguous_header",
            f"The row {_show(grid.rows[index])} could be a title or the column names. Add "
            f"`skip_rows={index + 1}` for a title, or `skip_rows={index}` for names.",
            "skip_rows",
        )
    return recurring > 1


def _is_header(grid: _Grid, top: int, source: Source) -> bool:
    row, values = grid.rows[top], grid.fitting_cells(top)
    if not grid.is_data(top) and not grid.is_gaps(top):
        if values:
            source.note(
                "numbers_as_names",
                f"The row {_show(row)} is read as the column names, though it holds numbers. "
                "If it is data, add `header=false`.",
            )
        return True
    has_words = any(cell for column, cell in enumerate(row) if column not in grid.typed)
    has_corner = has_words or (not row[0] and 0 in grid.used_columns)
    counts_up = bool(values) and all(map(str.isdecimal, values)) and _is_monotonic(values)
    marks = [row[column] for column in grid.typed]
    is_named_like_gap = not values and len(marks) == 1 and marks[0].isalpha()
    if has_corner and (counts_up or is_named_like_gap) and not grid.recurring(top):
        raise InvalidError(
            "ambiguous_header",
            f"The first row, {_show(row)}, could be column names or data. Add `header=true` or "
            "`header=false`.",
            "header",
        )
    source.note(
        "no_header",
        f"The first row, {_show(row)}, is read as data, and the columns are named `column_1`, "
        "`column_2`, …. If it holds the names, add `header=true`.",
    )
    return False


def _is_units(grid: _Grid, index: int) -> bool:
    """Tells whether a row holds units.

    A doubtful row is data, as a lost row is easily overlooked.
    """
    row, words = grid.rows[index], grid.misfit_cells(index)
    if len(grid.used_columns) > 1 and all(_RULE.fullmatch(cell) for cell in row if cell):
        return True
    if grid.fitting_cells(index) or not grid.is_labels(index):
        return False
    others = [row[column] for column in grid.used_columns if column not in grid.typed]
    has_label = any(kind_of(cell) != "gap" and not _UNIT.fullmatch(cell) for cell in others)
    if any(map(_UNIT.fullmatch, words)):
        stands_alone = len(grid.used_columns) > 1 and not has_label
        return len(words) > 1 or stands_alone or words[0].startswith(("(", "["))
    below = {cell for later in grid.rows[index + 1 :] for cell in later}
    return len(set(words)) > 1 and not has_label and below.isdisjoint(words)


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(?:1[89]|20)\d\d|2100", cell) is not None


def _is_monotonic(digits: Sequence[str]) -> bool:
    keys = [(len(cell), cell) for cell in digits]
    return all(a < b for a, b in pairwise(keys)) or all(a > b for a, b in pairwise(keys))


def _show(row: Row) -> str:
    return quoted(", ".join(cell for cell in row if cell), 60)
