"""A dataset as a model reads it, for judging a model on rows that were uploaded apart.

The dataset may have been read otherwise than the model's own: with other gap marks, other codes for
missing values, or codes that lost their zeros. Those are put right as its parts load. A column on
another scale is refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.errors import InvalidError, quoted
from app.core.problem.population import Filter
from app.core.problem.response import Response
from app.core.reading import Reading
from app.core.reports import Input
from app.core.table import Column, Labels, Part, Sheet, Table, gaps, match_name
from app.tables.parsing import meaning
from app.tables.parsing.missing import missing_numbers, missing_values, without_missing


def readings_of(
    response: Response, inputs: Sequence[Input], row_filter: Filter | None
) -> dict[str, Reading]:
    """Of every column that judging a model reads, by name."""
    readings = {
        one.name: one.reading for one in (*inputs, *(row_filter.inputs if row_filter else ()))
    }
    readings[response.target] = response.target_reading
    if response.weights is not None:
        readings[response.weights] = response.weights_reading
    return {name: reading for name, reading in readings.items() if reading}


def check_meanings(table: Table, readings: Mapping[str, Reading], field: str) -> None:
    """`readings` are the model's, by name. No row is read."""
    for column, trained in _matched(table, readings):
        if conflict := _conflict(column, trained):
            raise InvalidError(
                "wrong_type",
                f"Column {quoted(column.name)} does not mean what it did in training: in this "
                f"dataset, it {conflict}.",
                field,
            )


def reconciled(table: Table, readings: Mapping[str, Reading], field: str) -> Table:
    check_meanings(table, readings, field)
    table = _with_blanks_typed(table, readings)
    changed = {c.name: one for c, one in _matched(table, readings) if _may_change(c, one)}
    if not changed:
        return table
    parts = [_ReconciledPart(part, changed) for part in table.parts]
    columns = {column.name: column for column in table.columns}
    for name in changed:
        columns[name] = _profiled(columns[name], parts)
    return Table(list(columns.values()), parts)


def _with_blanks_typed(table: Table, readings: Mapping[str, Reading]) -> Table:
    """A column of nothing but gaps was read as numbers, and stands for any type."""
    columns, texts = {column.name: column for column in table.columns}, set()
    for name, trained in readings.items():
        column = columns.get(match_name(name, columns) or "")
        if column and column.type != "text" and column.missing == table.rows:
            columns[column.name] = Column(
                column.name, trained.type, column.missing, reading=trained
            )
            texts |= {column.name} if trained.type == "text" else set()
    parts = [_BlankTexts(part, texts) for part in table.parts] if texts else table.parts
    return Table(list(columns.values()), parts)


@dataclass(frozen=True)
class _BlankTexts:
    part: Part
    names: set[str]

    @property
    def rows(self) -> int:
        return self.part.rows

    def load(self, names: Sequence[str]) -> Sheet:
        sheet, blank = self.part.load(names), Labels(np.full(self.rows, -1), [])
        starts = {name: at for name, at in sheet.starts.items() if name not in self.names}
        return replace(
            sheet, starts=starts, texts={**sheet.texts, **dict.fromkeys(self.names, blank)}
        )


def _matched(table: Table, readings: Mapping[str, Reading]) -> list[tuple[Column, Reading]]:
    """An absent column, or one of another type, is left for the core to refuse."""
    columns = {column.name: column for column in table.columns}
    found = ((columns.get(match_name(name, columns) or ""), one) for name, one in readings.items())
    return [(column, one) for column, one in found if column and column.type == one.type]


def _conflict(column: Column, trained: Reading) -> str | None:
    own = column.reading or Reading(type=column.type)
    for mark in sorted({*own.gaps} & {*trained.kept}):
        return (
            f"has gaps for {quoted(mark)}, which was a level. Upload it with `text={column.name}`"
        )
    conflict = meaning.sign_conflict(own.sign, trained) or meaning.zone_conflict(own.zone, trained)
    if conflict or own.sign:
        return conflict
    codes = missing_numbers(trained.missing)
    return meaning.scale_conflict(
        [end for end in (column.min, column.max) if end not in codes], trained
    )


def _may_change(column: Column, trained: Reading) -> bool:
    own = column.reading or Reading(type=column.type)
    if column.type != "text":
        codes = missing_values(sorted({*trained.missing} - {*own.missing}), column.type)
        return any((column.min or 0) <= code <= (column.max or 0) for code in codes)
    return (
        own.verbatim > trained.verbatim
        or trained.digits not in (None, own.digits)
        or not {*trained.missing} <= {*own.missing}
        or not {*own.kept} <= {*trained.kept}
    )


@dataclass(frozen=True)
class _ReconciledPart:
    part: Part
    readings: Mapping[str, Reading]

    @property
    def rows(self) -> int:
        return self.part.rows

    def load(self, names: Sequence[str]) -> Sheet:
        sheet, numbers, texts = self.part.load(names), {}, {}
        for name in names:
            values, reading = sheet[name], self.readings.get(name)
            if isinstance(values, Labels):
                texts[name] = meaning.read_levels(values, reading) if reading else values
            else:
                numbers[name] = (
                    without_missing(values, reading.missing, reading.type) if reading else values
                )
        starts = {name: place * self.rows for place, name in enumerate(numbers)}
        return Sheet(self.rows, np.concatenate([np.empty(0), *numbers.values()]), starts, texts)


def _profiled(column: Column, parts: Sequence[Part]) -> Column:
    """With the gaps and the range that the column now has."""
    missing, low, high, total = 0, np.inf, -np.inf, 0.0
    for part in parts:
        values = part.load([column.name])[column.name]
        missing += int(np.count_nonzero(gaps(values)))
        if not isinstance(values, Labels):
            low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
            total += np.nansum(values)
    if low > high:
        return replace(column, missing=missing, min=None, max=None, mean=None)
    mean = float(total / (sum(part.rows for part in parts) - missing))
    return replace(column, missing=missing, min=float(low), max=float(high), mean=mean)
