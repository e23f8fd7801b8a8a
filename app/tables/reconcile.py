"""A dataset as a model reads it, for judging a model on rows that were uploaded apart.

The dataset may have been read otherwise than the model's own: with other gap marks, other codes for
missing values, or another type. Those are put right as its parts load. A column on
another scale is refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.design.response import Response
from app.core.errors import InvalidError, quoted
from app.core.reading import Reading
from app.core.reports import Input
from app.core.request.usable_rows import Filter
from app.core.table import Column, Labels, Part, Sheet, Table, Values, gaps, match_name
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


def reconciled(
    table: Table, readings: Mapping[str, Reading], field: str, takes_strays: bool = False
) -> Table:
    """If it `takes_strays`, a cell that is not of its column's type in training is infinite."""
    table = retyped(table, readings, takes_strays)
    check_meanings(table, readings, field)
    changed = {c.name: one for c, one in _matched(table, readings) if _may_change(c, one)}
    if not changed:
        return table
    parts = [_ReconciledPart(part, changed) for part in table.parts]
    columns = {column.name: column for column in table.columns}
    for name in changed:
        columns[name] = _profiled(columns[name], parts)
    return Table(list(columns.values()), parts)


def retyped(table: Table, readings: Mapping[str, Reading], takes_strays: bool = False) -> Table:
    """A column's type rests on the cells that it happens to have. Nothing but gaps was read as
    numbers, as were codes that lack their zeros; and one stray cell made numbers text."""
    columns, changed = {column.name: column for column in table.columns}, {}
    for name, trained in readings.items():
        column = columns.get(match_name(name, columns) or "")
        if column is None or column.type == trained.type:
            continue
        is_blank = column.type != "text" and column.missing == table.rows
        are_codes = column.type == "number" and column.whole and trained.digits
        if is_blank or are_codes:
            found = Column(column.name, trained.type, column.missing, reading=trained)
        elif column.type == "text" and takes_strays:
            parts = [_ReconciledPart(part, {column.name: trained}) for part in table.parts]
            if 2 * _strays(column.name, parts) >= table.rows - column.missing:
                continue
            own = Reading(type=trained.type, zone=trained.zone)
            found = _profiled(Column(column.name, trained.type, reading=own), parts)
        else:
            continue
        columns[column.name], changed[column.name] = found, trained
    parts = [_ReconciledPart(part, changed) for part in table.parts]
    return Table(list(columns.values()), parts) if changed else table


def _strays(name: str, parts: Sequence[Part]) -> int:
    return sum(int(np.isinf(np.asarray(part.load([name])[name])).sum()) for part in parts)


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
            reading = self.readings.get(name)
            values = sheet[name] if reading is None else _read_as(sheet[name], reading)
            if isinstance(values, Labels):
                texts[name] = values
            else:
                numbers[name] = values
        starts = {name: place * self.rows for place, name in enumerate(numbers)}
        return Sheet(self.rows, np.concatenate([np.empty(0), *numbers.values()]), starts, texts)


def _read_as(values: Values, reading: Reading) -> Values:
    if not isinstance(values, Labels):
        if reading.type != "text":
            return without_missing(values, reading.missing, reading.type)
        distinct, codes = np.unique(values, return_inverse=True)
        values = Labels(codes, ["" if np.isnan(one) else f"{one:.0f}" for one in distinct])
    if reading.type == "text":
        return meaning.read_levels(values, reading)
    read = [meaning.read_value(level, reading) for level in values.levels]
    return np.array([*(np.inf if one is None else one for one in read), np.nan]).take(values.codes)


def _profiled(column: Column, parts: Sequence[Part]) -> Column:
    """With the gaps and the range that the column now has."""
    missing, low, high, total = 0, np.inf, -np.inf, 0.0
    for part in parts:
        values = part.load([column.name])[column.name]
        missing += int(np.count_nonzero(gaps(values)))
        if not isinstance(values, Labels):
            values = values[np.isfinite(values)]
            low, high = values.min(initial=low), values.max(initial=high)
            total += values.sum()
    if low > high:
        return replace(column, missing=missing, min=None, max=None, mean=None)
    mean = float(total / (sum(part.rows for part in parts) - missing))
    return replace(column, missing=missing, min=float(low), max=float(high), mean=mean)
