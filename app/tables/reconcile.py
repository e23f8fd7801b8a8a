"""Converts a dataset to a model's readings, so that the model can be evaluated on it.

The dataset may differ from the model's own in its missing marks, its missing codes or its types.
Those are converted as its parts load. A column on another scale is refused.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.design.response import Response
from app.core.errors import InvalidError, quoted
from app.core.reading import Reading
from app.core.reports import finite
from app.core.request.usable_rows import Filter, Inputs
from app.core.table import Column, Labels, Part, Sheet, Table, gaps, match_name
from app.tables.columns import retype
from app.tables.parsing import meaning
from app.tables.parsing.missing import missing_numbers, missing_values


def readings_of(
    response: Response, inputs: Inputs, row_filter: Filter | None
) -> dict[str, Reading]:
    """Returns the reading of every column that is needed to evaluate a model."""
    readings = {
        one.name: one.reading for one in (*inputs, *(row_filter.inputs if row_filter else ()))
    }
    readings[response.target] = response.target_reading
    if response.weights is not None:
        readings[response.weights] = response.weights_reading
    return {name: reading for name, reading in readings.items() if reading}


def check_meanings(table: Table, readings: Mapping[str, Reading], field: str) -> None:
    """Refuses a column whose scale differs from the model's `readings`. No row is read."""
    for column, trained in _matched(table, readings):
        if conflict := _conflict(column, trained):
            raise InvalidError(
                "wrong_type",
                f"Column {quoted(column.name)} does not mean what it did in training: in this "
                f"dataset, it {conflict}.",
                field,
            )


def reconciled(
    table: Table, readings: Mapping[str, Reading], field: str, allows_misfits: bool = False
) -> Table:
    """Returns the table as the model's `readings` would have read it.

    With `allows_misfits`, a cell that does not fit its column's type in training becomes infinite.
    """
    table = retyped(table, readings, allows_misfits)
    check_meanings(table, readings, field)
    changed = {
        c.name: (_own(c), one) for c, one in _matched(table, readings) if _may_change(c, one)
    }
    if not changed:
        return table
    parts = [_ReconciledPart(part, changed) for part in table.parts]
    columns = {column.name: column for column in table.columns}
    for name in changed:
        columns[name] = _profiled(columns[name], parts)
    return Table(list(columns.values()), parts)


def retyped(table: Table, readings: Mapping[str, Reading], allows_misfits: bool = False) -> Table:
    """Gives columns the types that they had in training, where their values allow it.

    A type depends on the cells that a file happens to have. A column of gaps is read as numbers, as
    are codes that lack their zeros, and one stray cell makes numbers text. The training dataset may
    also have had its types stated.
    """
    columns = {column.name: column for column in table.columns}
    changed: dict[str, tuple[Reading, Reading]] = {}
    for name, trained in readings.items():
        column = columns.get(match_name(name, columns) or "")
        if column is None or column.type == trained.type:
            continue
        change = {column.name: (_own(column), trained)}
        is_blank = column.type != "text" and column.missing == table.rows
        found = Column(column.name, trained.type, column.missing, reading=trained)
        if not is_blank:
            if not (_converts(column, trained) or (column.type == "text" and allows_misfits)):
                continue
            parts = [_ReconciledPart(part, change) for part in table.parts]
            if trained.type != "text":
                allowed = (table.rows - column.missing - 1) // 2 if allows_misfits else 0
                if _count_misfits(column.name, parts) > allowed:
                    continue
            found = _profiled(found, parts)
        columns[column.name] = found
        changed |= change
    parts = [_ReconciledPart(part, changed) for part in table.parts]
    return Table(list(columns.values()), parts) if changed else table


def with_stored_numbers(table: Table, names: Collection[str]) -> Table:
    """Turns these columns of dates back into the numbers that the file holds. No row is read."""
    if not names:
        return table
    columns, changed = [], {}
    for column in table.columns:
        if column.name in names:
            own = _own(column)
            wanted = retype.as_written(own).model_copy(update={"date_format": own.format})
            changed[column.name] = own, wanted
            days = np.array([column.min, column.max, column.mean], float)
            low, high, mean = map(finite, retype.written_values(days, own).tolist())
            whole = all(end is not None and end % 1 == 0 for end in (low, high))
            columns.append(
                Column(
                    column.name, "number", column.missing, low, high, mean, whole, reading=wanted
                )
            )
        else:
            columns.append(column)
    return Table(columns, [_ReconciledPart(part, changed) for part in table.parts])


def _own(column: Column) -> Reading:
    return column.reading or Reading(type=column.type)


def _converts(column: Column, trained: Reading) -> bool:
    """Tells whether the model's reading would have read this column's cells, whatever its type."""
    own = retype.as_written(_own(column))
    if trained.type == "text":
        is_whole = column.whole or column.type == "timestamp"
        are_codes = own.type == "number" and is_whole and trained.digits
        return bool(are_codes or (trained.parsed_as and trained.parsed_as.type == own.type))
    if own.type == "text":
        return bool(trained.coerced or trained.format or trained.unit or trained.missing)
    return own.type == "number" and (
        trained.type == "number" or (trained.type == "timestamp" and bool(trained.format))
    )


def _count_misfits(name: str, parts: Sequence[Part]) -> int:
    return sum(int(np.isinf(np.asarray(part.load([name])[name])).sum()) for part in parts)


def _matched(table: Table, readings: Mapping[str, Reading]) -> list[tuple[Column, Reading]]:
    """Pairs columns with their readings. The core refuses any that is absent or of another type."""
    columns = {column.name: column for column in table.columns}
    found = ((columns.get(match_name(name, columns) or ""), one) for name, one in readings.items())
    return [(column, one) for column, one in found if column and column.type == one.type]


def _conflict(column: Column, trained: Reading) -> str | None:
    own = _own(column)
    if lost_levels := {*own.gaps} & {*trained.kept}:
        mark = min(lost_levels)
        return (
            f"has gaps for {quoted(mark)}, which was a level. Upload it with `text={column.name}`"
        )
    if {own.format, trained.format} == {"time_of_day", "duration"}:
        return f"is a {str(own.format).replace('_', ' ')}. Add it to the training dataset instead"
    conflict = meaning.unit_conflict(own.unit, trained) or meaning.sign_conflict(own.sign, trained)
    conflict = conflict or meaning.zone_conflict(own.zone, trained)
    if conflict or own.sign:
        return conflict
    codes = missing_numbers(trained.missing)
    return meaning.scale_conflict(
        [end for end in (column.min, column.max) if end not in codes], trained
    )


def _may_change(column: Column, trained: Reading) -> bool:
    own = _own(column)
    if column.type != "text":
        codes = missing_values(sorted({*trained.missing} - {*own.missing}), column.type)
        return any((column.min or 0) <= code <= (column.max or 0) for code in codes)
    return (
        own.verbatim > trained.verbatim
        or bool(trained.parsed_as and not own.parsed_as)
        or trained.digits not in (None, own.digits)
        or not {*trained.missing} <= {*own.missing}
        or not {*own.kept} <= {*trained.kept}
    )


@dataclass(frozen=True)
class _ReconciledPart:
    part: Part
    # `readings` gives each column to convert its own reading and then the model's.
    readings: Mapping[str, tuple[Reading, Reading]]

    @property
    def rows(self) -> int:
        return self.part.rows

    def load(self, names: Sequence[str]) -> Sheet:
        sheet, numbers, texts = self.part.load(names), {}, {}
        if self.readings.keys().isdisjoint(names):
            return sheet
        for name in names:
            values = sheet[name]
            if name in self.readings:
                values = retype.read_as(values, *self.readings[name])
            if isinstance(values, Labels):
                texts[name] = values
            else:
                numbers[name] = values
        starts = {name: place * self.rows for place, name in enumerate(numbers)}
        return Sheet(self.rows, np.concatenate([np.empty(0), *numbers.values()]), starts, texts)


def _profiled(column: Column, parts: Sequence[Part]) -> Column:
    """Returns the column with its gaps, range and mean measured on the converted parts."""
    missing, finite, low, high, total = 0, 0, np.inf, -np.inf, 0.0
    for part in parts:
        values = part.load([column.name])[column.name]
        missing += int(np.count_nonzero(gaps(values)))
        if not isinstance(values, Labels):
            values = values[np.isfinite(values)]
            low, high = values.min(initial=low), values.max(initial=high)
            total, finite = total + values.sum(), finite + len(values)
    if low > high:
        return replace(column, missing=missing, min=None, max=None, mean=None)
    mean = float(total / finite)
    return replace(column, missing=missing, min=float(low), max=float(high), mean=mean)
