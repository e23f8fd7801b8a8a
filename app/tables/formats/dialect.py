"""Finds the delimiter, and splits lines with it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from statistics import multimode

from app.tables.formats.layout import HEAD_ROWS, kind_of
from app.tables.limits import MAX_ROW_BYTES
from app.tables.parsing.numbers import looks_like_number
from app.tables.parsing.strings import clean

# If several delimiters split a file equally well, the earliest in `_DELIMITERS` wins.
_DELIMITERS = "\t;|,"
# A single column with commas in its cells is split at a control character, which text does not
# hold.
NO_DELIMITER = "\x1f"
_PADDED = re.compile(r"\S[ \t]{2,}\S")

# The `csv` module's limit applies to the whole process, so it is set high. The reader enforces
# stricter ones of its own.
csv.field_size_limit(4 * MAX_ROW_BYTES)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Yields each row, with the number of lines that have been read by its end."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        yield row, reader.line_num


def with_whole_titles(rows: Sequence[list[str]]) -> list[list[str]]:
    """Rejoins the titles and comments that splitting at spaces has cut into words."""
    width = _usual_width(rows)

    def is_title(row: list[str]) -> bool:
        # R's header has no cell for the row names.
        is_sentence = len(row) not in (width, width - 1) and _value_share([row]) <= 0.5
        return is_sentence or (len(row) != width and "".join(row).startswith("#"))

    titles = [[" ".join(row)] for row in takewhile(is_title, rows)]
    below = rows[len(titles) : len(titles) + 1]
    if titles and _value_share(below) and not titles[-1][0].startswith("#"):
        titles.pop()  # A line right above the data is a header of the wrong width.
    return [*titles, *rows[len(titles) :]]


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return min(multimode(len(row) for row in rows[len(rows) > 1 :][-10:] if row), default=0)


def find_delimiter(lines: Sequence[str]) -> str:
    text = "".join(lines)
    if not any(mark in text for mark in " \t;|"):  # Splitting long lines is slow.
        return _comma_or_none(lines)
    splits = {mark: _rows(lines, mark) for mark in _DELIMITERS if mark in text}
    splits = {mark: rows for mark, rows in splits.items() if _splits_most(rows)}
    best = max(splits, key=lambda mark: _score(splits[mark])) if len(splits) > 1 else None
    best = best or next(iter(splits), None)
    if _is_spaced(lines, splits.get(best or "")):
        return " "
    return best if best and (best != "," or len(splits) > 1) else _comma_or_none(lines)


def _comma_or_none(lines: Sequence[str]) -> str:
    cells = [cell for line in lines if (cell := clean(line))]
    with_commas = [cell for cell in cells if "," in cell]
    # Under a single name, 1,5 is one number. With no header, it is a row of two cells.
    has_one_name = bool(with_commas) and "," not in cells[0] and not cells[0].startswith("#")
    if has_one_name and (all(map(looks_like_number, with_commas)) or _is_prose(with_commas)):
        return NO_DELIMITER
    return ","


def _is_spaced(lines: Sequence[str], rival: Sequence[Sequence[str]] | None) -> bool:
    """Tells whether runs of spaces and tabs separate the cells.

    `rival` has the rows as the best other delimiter splits them.
    """
    lines = [line for line in lines if line.strip() and not line.startswith("#")][:HEAD_ROWS]
    last = lines[len(lines) > 1 :][-10:]
    if rival:
        is_even = len(set(map(len, rival[-len(last) :]))) == 1
        holds_several = any(_holds_several(cell) for cell in rival[-1][:50])
        if not (holds_several or ("\t" in "".join(last) and not is_even)):
            return False
    elif _mostly_values([*map(clean, lines[1:])]):
        return False
    rows = _rows([line.replace("\t", " ") for line in lines], " ")
    width = _usual_width(rows)
    table = list(dropwhile(lambda row: len(row) != width, rows))
    if width < 2 or len(rows) < 2:
        return False
    is_even, share = all(len(row) == width for row in table), _value_share(table[-10:][1:] or table)
    is_padded = all(_PADDED.search(line) for line in last)
    if rival:
        has_names = len(rival[0]) == len(rival[-1]) and not _value_share(rows[:1])
        # Under a header, `555 1234` may be one cell, unless the columns are padded to line up.
        is_clear = not has_names or (table == rows and (is_padded or not holds_several))
        return is_even and share > 0.5 and is_clear and not _holds_delimiter(table[-1])
    # R quotes its header, which has no cell for the row names.
    has_row_names = lines[0].startswith('"') and len(rows[0]) == width - 1
    if is_even and (len(table) == len(rows) or has_row_names):
        return share > 0.5 or '" "' in lines[0] or (share > 0 and (is_padded or width > 2))
    # The table may lie under a title, or have a ragged row, which is better refused than misread.
    return (share > 0.5 and len(table) > 3 and width > 2) or (share > 0 and is_padded)


def _holds_delimiter(row: Sequence[str]) -> bool:
    return any(cell[-1:] in _DELIMITERS or cell[:1] in _DELIMITERS for cell in row)


def _holds_several(cell: str) -> bool:
    """Tells whether a cell looks like several cells that spaces separate."""
    words = cell.split()
    is_several = len(words) > 1 and kind_of(clean(cell)) == "text"
    return is_several and (_value_share([words]) > 0.5 or _PADDED.search(cell) is not None)


def _is_prose(lines: Sequence[str]) -> bool:
    """Tells whether the commas lie between words and before a space, as in `Smith, J`."""
    is_spaced = all(line.count(",") == line.count(", ") and '"' not in line for line in lines)
    return is_spaced and not _value_share([line.split(",") for line in lines])


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = (row for row, _ in islice(split_rows(lines, delimiter), HEAD_ROWS))
    return [row for row in rows if len(row) > 1 or (row and clean(row[0]))]


def _splits_most(rows: Sequence[Sequence[str]]) -> bool:
    """Tells whether a delimiter has split the first rows, or most of those below any titles."""
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) > 1:
        return True
    return any(
        some and 2 * sum(len(row) > 1 for row in some) >= len(some)
        for some in (rows, rows[len(rows) // 2 :], rows[-3:] if len(rows) > 3 else ())
    )


def _score(rows: Sequence[Sequence[str]]) -> tuple[float, bool, float]:
    """Scores a delimiter. The right one gives rows of equal length, a header and whole values."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    usual, count = lengths.most_common(1)[0]
    has_header = _value_share([next(row for row in rows if len(row) == usual)]) < 0.5
    return count / len(rows), has_header and _value_share(rows[-10:]) > 0, _value_share(rows[-10:])


def _value_share(rows: Sequence[Sequence[str]]) -> float:
    """Returns the share of cells that are not text: numbers, dates, booleans and gaps."""
    kinds = [kind_of(clean(cell)) for row in rows for cell in row[:50]]
    return sum(kind != "text" for kind in kinds) / max(1, len(kinds))


def _mostly_values(cells: Sequence[str]) -> bool:
    return _value_share([[cell] for cell in cells]) > 0.9
