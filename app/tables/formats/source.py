"""Defines the input that every format gets, and the helpers that the formats share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from types import NoneType
from typing import TypeAlias

import pyarrow as pa

from app.core.errors import Note, TooLargeError, listed, quoted
from app.core.reading import Reading
from app.tables.arrays import Array
from app.tables.formats.upload import Upload
from app.tables.limits import MAX_NAME_LENGTH, check_width
from app.tables.options import ReadOptions
from app.tables.parsing.strings import clean

# A piece loads some consecutive rows, on any thread. A column holds strings as they were written,
# or numbers, booleans or timestamps where the format has types. Any other column is left out.
Piece: TypeAlias = Callable[[], pa.Table]
# With `every_row`, a last column may say what is wrong with a row. No file can have its name.
ROW_FAULT = "\0fault"


@dataclass
class Source:
    upload: Upload
    options: ReadOptions
    # Scoring needs one answer for each row, so `every_row` keeps those that a dataset leaves out:
    # totals, units, and blank rows between others.
    every_row: bool = False
    # Text that is not Unicode is read in `usual_encoding`, which an earlier upload named.
    usual_encoding: str | None = None
    # For an append, `dataset_columns` has the readings of all the dataset's columns.
    dataset_columns: Mapping[str, Reading] | None = None
    # For a derived dataset, `column_missing` has the values that stand for a gap in each column.
    column_missing: Mapping[str, Sequence[str]] = field(default_factory=dict)

    # The format fills in the remaining fields as it reads.
    notes: list[Note] = field(default_factory=list)
    delimiter: str | None = None
    # A format is localised if a spreadsheet may have written 1400 in it as 1.400.
    is_localised: bool = False
    sheets: list[str] = field(default_factory=list)
    unnamed: frozenset[str] = frozenset()
    # A column is categorical if the file itself declares it so, and then stays text.
    categorical: frozenset[str] = frozenset()
    # `zero_padded` has the number of digits of each column that a workbook shows with leading
    # zeros.
    zero_padded: Mapping[str, int] = field(default_factory=dict)

    def note(self, code: str, detail: str) -> None:
        if Note(code, detail) not in self.notes:
            self.notes.append(Note(code, detail))


def usable_names(written: Sequence[str], source: Source) -> list[str]:
    """Makes names clean and distinct. A blank one becomes `column_3`, and a second `a` is `a_2`."""
    check_width(len(written))
    cleaned = [clean(name.replace("\0", "")) for name in written]
    taken, seen, copies = set(cleaned), {""}, dict[str, int]()
    names, repeated = [], []
    for position, original in enumerate(cleaned, 1):
        if len(original) > MAX_NAME_LENGTH:
            raise TooLargeError(
                "name_too_long",
                f"The name of column {position}, {quoted(original)}, is over the limit of "
                f"{MAX_NAME_LENGTH:,} characters. Shorten it, or check `delimiter`.",
            )
        name = stem = original or f"column_{position}"
        if original in seen:
            while name in taken:
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
            repeated += [quoted(name)] if original else []
        seen.add(original)
        taken.add(name)
        names.append(name)
    source.unnamed |= {name for name, original in zip(names, cleaned, strict=True) if not original}
    if repeated:
        source.note("repeated_names", f"Repeated column names are numbered: {listed(repeated)}.")
    return names


def note_durations(names: Sequence[str], source: Source) -> None:
    if names:
        shown = listed([quoted(name) for name in names])
        source.note("durations", f"Durations are read as seconds: {shown}.")


def from_python(values: Sequence[object], decimal: str | None) -> Array:
    """Makes a column of JSON values or workbook cells. If their types differ, all become text."""
    kinds = set(map(type, values)) - {NoneType}
    if kinds & {list, dict}:
        return pa.nulls(len(values), pa.list_(pa.null()))
    if kinds and kinds <= {date, datetime}:
        moments = [datetime.combine(v, time()) if type(v) is date else v for v in values]
        return pa.array(moments, pa.timestamp("us"))
    typed = _ARROW_TYPES.get(frozenset(kinds))
    if typed is not None:
        try:
            return pa.array(values, typed)
        except (OverflowError, pa.ArrowInvalid):
            pass  # Whole numbers that are too long for the type keep their digits as text.
    if float in kinds:
        mark = decimal or "."
        values = [_spelled(value, mark) if type(value) is float else value for value in values]
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())


def _spelled(number: float, mark: str) -> str | None:
    """Spells a typed number among strings, so that it keeps its value when they are parsed."""
    text = as_text(number)
    # A trailing zero stops a typed 1.234 from being read as 1234 in a column of decimal commas.
    if text[-4:-3] == "." and "e" not in text and abs(number) >= 1:
        text += "0"
    return None if math.isnan(number) else text.replace(".", mark)


_ARROW_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
