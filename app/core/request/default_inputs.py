"""Chooses the inputs of a run that names none. It skips columns that would spoil the model."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from app.core.errors import Note, listed, quoted
from app.core.table import Column, Table

Reason: TypeAlias = Literal["identifier", "row_number", "gaps", "levels"]
_WHY: dict[Reason, str] = {
    "identifier": "because they are mostly distinct text, like identifiers",
    "row_number": "because their names and values are those of row numbers or ids",
    "gaps": 'because their gaps would cost too many rows ("missing": "impute" keeps the rows)',
    "levels": "because they have more levels than a model may have features",
}
# `_ID` and `_COUNTER` are matched against a name's words, in lower case and joined by spaces, so
# that `orderNo` and `order_no` are alike.
_NUMBERED = (
    "account|acct|application|booking|claim|client|contract|cust|customer|emp|employee|invoice|item"
    "|loan|member|order|patient|phone|policy|product|receipt|record|ref|reference|row|serial"
    "|student|ticket|transaction|user"
)
_ID = re.compile(
    r"(.* )?(id|uid|uuid|guid|pid|sku)|id .*|unnamed \d+|row ?names?|index level \d+"
    rf"|(.* )?({_NUMBERED}) ?(id|no|nr|nbr|num|number|key)"
)
# A name such as `index` can also belong to a measurement, so a column that matches `_COUNTER` is
# skipped only if its values look like row numbers too.
_COUNTER = re.compile(
    r"(.* )?(no|nr|num|number|index|idx|key|row|order|obs|observation|case|serial|record|entry"
    r"|subject|patient|participant|respondent|sample|instant|seq|[a-z]+id|)|level 0|1"
)
# A column of numbers with some text, such as 0, 1, 2 and 3+, is a category up to this many levels.
_FEW_LEVELS = 20
# A profile keeps this many of a column's non-numeric cells, so a shorter list is complete.
_MAX_LISTED_CELLS = 5


@dataclass(frozen=True)
class DefaultInputs:
    inputs: list[Column]
    skipped: dict[str, Reason]
    # `mostly_numeric` columns became levels or were skipped because of a few non-numeric cells. The
    # user is warned, as they were probably meant as numbers.
    mostly_numeric: list[Column]

    @property
    def warnings(self) -> list[Note]:
        names = {
            reason: [quoted(name) for name, why in self.skipped.items() if why == reason]
            for reason in _WHY
        }
        return [
            Note(
                "input_skipped",
                f"Left out {_WHY[reason]}: {listed(skipped, 100)}. List a column in "
                f"`{'absorb' if reason == 'levels' else 'inputs'}` to use it.",
            )
            for reason, skipped in names.items()
            if skipped
        ] + numbers_as_text(self.mostly_numeric)


def numbers_as_text(columns: Sequence[Column]) -> list[Note]:
    """Returns a warning about columns whose many numbers are not used as numbers."""
    shown = [f"{quoted(one.name)} ({quoted(one.strays[0], 40)})" for one in columns]
    detail = (
        f"These columns hold numbers, but a few stray cells made them text: {listed(shown, 100)}. "
        "The model cannot use their order or size. To use them as numbers, upload the file with "
        "`number=COLUMN`, or derive a dataset with that type."
    )
    return [Note("numbers_as_text", detail)] if columns else []


def default_inputs(
    others: Sequence[Column], table: Table, imputes: bool, max_levels: float
) -> DefaultInputs:
    """`others` are the columns of the `table` that have no other part in the run."""
    rows, first, last = table.rows, table.columns[0], table.columns[-1]
    # The reader names a column with a blank heading, and every column of a file with no header.
    unnamed = first.name == "column_1" and last.name != f"column_{len(table.columns)}"
    skipped: dict[str, Reason] = {}
    for column in others:
        cells = rows - column.missing
        if (rows and not cells) or (2 * cells < rows and not imputes):
            skipped[column.name] = "gaps"
        elif _is_identifier(column, cells):
            skipped[column.name] = "identifier"
        elif _is_row_number(column, cells, unnamed and column is first):
            skipped[column.name] = "row_number"
    kept = [column for column in others if column.name not in skipped]
    skipped |= dict.fromkeys([] if imputes else _too_incomplete(kept, rows), "gaps")
    kept = [column for column in kept if column.name not in skipped]
    skipped |= dict.fromkeys(_too_wide(kept, max_levels), "levels")
    inputs = [as_levels(one, rows) for one in kept if one.name not in skipped]
    mostly_numeric = [one for one in others if has_many_numbers(one, rows) and not _is_id(one.name)]
    return DefaultInputs(
        inputs, skipped, [one for one in mostly_numeric if skipped.get(one.name) != "gaps"]
    )


def _is_identifier(column: Column, cells: int) -> bool:
    """Text is an identifier if its cells mostly differ, unless it is numbers with a few typos."""
    levels = column.distinct or 0
    mostly_distinct = 2 * levels > cells and (levels > 10 or 2 < levels == cells)
    return mostly_distinct and (
        not 0 < len(column.strays) < _MAX_LISTED_CELLS or _is_id(column.name)
    )


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)).lower()


def _is_id(name: str) -> bool:
    return _ID.fullmatch(_words(name)) is not None


def _is_row_number(column: Column, cells: int, unnamed: bool) -> bool:
    if not column.whole or column.min is None or column.max is None or cells < 3:
        return False
    span = column.max - column.min + 1
    if unnamed or _is_id(column.name):
        # In a narrower range the values must repeat, so they are groups and not row numbers.
        return 2 * span > cells
    is_uniform = abs((column.mean or 0) - (column.min + column.max) / 2) < 0.1 * span
    counts_up = (
        cells <= span <= 2 * cells and is_uniform and (span == cells or column.min < 0.1 * span)
    )
    return counts_up and _COUNTER.fullmatch(_words(column.name)) is not None


def _too_incomplete(columns: Sequence[Column], rows: int) -> list[str]:
    """The columns with the most gaps, which are skipped until about half the rows are complete.

    Columns with equal numbers of gaps are taken to have them in the same rows.
    """
    counts = sorted({column.missing for column in columns})
    while counts and 5 * counts[-1] > rows and math.prod(1 - n / rows for n in counts) < 0.5:
        counts.pop()
    return [column.name for column in columns if column.missing > max(counts, default=0)]


def _too_wide(columns: Sequence[Column], most: float) -> list[str]:
    """The text columns with the most levels, which are skipped until `most` features remain."""
    texts = sorted((one for one in columns if one.distinct), key=lambda one: one.distinct or 0)
    count, names = len(columns) + sum((one.distinct or 0) - 2 for one in texts), []
    while texts and count > most and (texts[-1].distinct or 0) > _FEW_LEVELS:
        count -= (texts[-1].distinct or 0) - 1
        names.append(texts.pop().name)
    return names


def has_many_numbers(column: Column, rows: int) -> bool:
    """Tells whether a text column is mostly numbers, with too many values to be categories."""
    most_levels = min(_FEW_LEVELS, (rows - column.missing) / 5)
    return bool(column.strays) and (column.distinct or 0) > most_levels


def as_levels(column: Column, rows: int) -> Column:
    """Lets a text column of mostly numbers be a category, by clearing its `strays`.

    A column of many numbers and only a few other cells keeps them. It is then refused, so that the
    user corrects those cells.
    """
    is_text = len(column.strays) >= _MAX_LISTED_CELLS or not has_many_numbers(column, rows)
    return replace(column, strays=()) if is_text and column.strays else column
