"""Finding the delimiter, and splitting lines with it."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from app.tables.formats.layout import HEAD_ROWS, kind_of
from app.tables.limits import MAX_ROW_BYTES
from app.tables.parsing.numbers import looks_like_number
from app.tables.parsing.strings import clean

# In order of preference, where they split a file equally well.
_DELIMITERS = "\t;|,"
# For one column with commas in its cells: a character that text does not hold.
NO_DELIMITER = "\x1f"

# This setting is the process's. The reader has limits of its own.
csv.field_size_limit(4 * MAX_ROW_BYTES)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each row, and how many lines have been read by its end."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        yield row, reader.line_num


def find_delimiter(lines: Sequence[str]) -> str:
    text = "".join(lines)
    splits = {mark: _rows(lines, mark) for mark in _DELIMITERS if mark in text}
    splits = {mark: rows for mark, rows in splits.items() if _splits_most(rows)}
    if len(splits) > 1:
        return max(splits, key=lambda mark: _merit(splits[mark]))
    if splits and "," not in splits:
        return next(iter(splits))
    cells = [cell for line in lines if (cell := clean(line))]
    with_commas = [cell for cell in cells if "," in cell]
    # Under one name, 1,5 is one number. Under none, it is a row of a table with no header.
    has_one_name = bool(with_commas) and "," not in cells[0] and not cells[0].startswith("#")
    if has_one_name and (all(map(looks_like_number, with_commas)) or _is_prose(with_commas)):
        return NO_DELIMITER
    if not splits and not _mostly_values(cells[1:]):
        rows = _rows(lines, " ")
        is_even = _splits_most(rows) and len(set(map(len, rows[1:]))) == 1
        # R quotes its header, which has no cell for the row names.
        has_header = is_even and len(rows[1]) - len(rows[0]) in (0, text.startswith('"'))
        if has_header and (_value_share(rows[1:]) > 0.5 or '" "' in cells[0]):
            return " "
    return ","


def _is_prose(lines: Sequence[str]) -> bool:
    """Whether the commas are those of `Smith, J`: before a space, and between words."""
    is_spaced = all(line.count(",") == line.count(", ") and '"' not in line for line in lines)
    return is_spaced and not _value_share([line.split(",") for line in lines])


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = (row for row, _ in islice(split_rows(lines, delimiter), HEAD_ROWS))
    return [row for row in rows if len(row) > 1 or (row and clean(row[0]))]


def _splits_most(rows: Sequence[Sequence[str]]) -> bool:
    """Whether it splits the first rows, or most of the rows that are below any titles."""
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) > 1:
        return True
    return any(
        some and 2 * sum(len(row) > 1 for row in some) >= len(some)
        for some in (rows, rows[len(rows) // 2 :], rows[-3:] if len(rows) > 3 else ())
    )


def _merit(rows: Sequence[Sequence[str]]) -> tuple[float, bool, float]:
    """The right delimiter gives rows of one length, with no quotes left over, and whole values."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    usual, count = lengths.most_common(1)[0]
    has_header = _value_share([next(row for row in rows if len(row) == usual)]) < 0.5
    return count / len(rows), has_header and _value_share(rows[-10:]) > 0, _value_share(rows[-10:])


def _value_share(rows: Sequence[Sequence[str]]) -> float:
    kinds = [kind_of(clean(cell)) for row in rows for cell in row[:50]]
    return sum(kind != "text" for kind in kinds) / max(1, len(kinds))


def _mostly_values(cells: Sequence[str]) -> bool:
    return _value_share([[cell] for cell in cells]) > 0.9
