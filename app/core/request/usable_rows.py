"""Selects the rows that pass the filter and have the needed values, a weight and an exposure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, get_args

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows, Workers
from app.core.design.response import Response
from app.core.errors import InvalidError, Note, listed, quoted
from app.core.families import NamedFamily
from app.core.families.family import Family
from app.core.formula.binding import find_column, refuse_non_numeric_cells
from app.core.formula.expressions import Expression, Name, numbers, spell
from app.core.progress import Progress
from app.core.reports import Input
from app.core.table import Column, Floats, Mask, Table, gaps

# A model describes its inputs, and a plan has the columns that will become them.
Inputs: TypeAlias = Sequence[Input | Column]


@dataclass(frozen=True)
class Filter:
    condition: Expression
    # `inputs` are the columns that the condition reads, which must be loaded beside the model's.
    inputs: tuple[Column, ...]


def match_columns(
    response: Response | None, inputs: Inputs, row_filter: Filter | None, table: Table
) -> dict[str, Column]:
    """Finds the table's column for each name that the model uses, and checks its type."""
    columns = {column.name: column for column in table.columns}
    wanted = {one.name: one.type for one in (*inputs, *(row_filter.inputs if row_filter else ()))}
    if response:
        wanted[response.target] = response.type
    if response and response.weights is not None:
        wanted.setdefault(response.weights, "number")
    matched = {name: columns.get(name) or find_column(name, columns) for name in wanted}
    for name, column in matched.items():
        if column.type != wanted[name] and {column.type, wanted[name]} != {"number", "boolean"}:
            refuse_non_numeric_cells(column)
            advice = f" Upload it with `text={column.name}`." if wanted[name] == "text" else ""
            raise InvalidError(
                "wrong_type",
                f"Column {quoted(column.name)} is {column.type} in this dataset, but the model "
                f"takes {wanted[name]}.{advice}",
            )
    return matched


def usable_rows(
    response: Response,
    inputs: Inputs,
    table: Table,
    workers: Workers,
    progress: Progress,
    *,
    row_filter: Filter | None,
    imputes: bool,
    groupings: Sequence[Column] = (),
    counts_filtered: bool = False,
) -> tuple[Rows, list[Note]]:
    """Returns the rows, with warnings about those that were left out.

    `groupings` are further columns to load, whose gaps are never imputed.
    """
    columns = match_columns(response, [*inputs, *groupings], row_filter, table)
    rows = Rows(table, columns, workers, progress)
    needed = {response.target, response.weights, *response.offset_inputs}
    needed |= {one.name for one in groupings}
    fillable = {one.name for one in inputs} - needed
    needed |= set() if imputes else fillable
    with_gaps = [name for name, column in columns.items() if column.missing]
    selector = _RowSelector(
        response, row_filter, [name for name in with_gaps if name in needed], with_gaps
    )
    if not table.rows:
        raise InvalidError("no_rows", "The dataset has no rows.")
    all_positive = response.weights is None or (columns[response.weights].min or 0) > 0
    if not (selector.required or row_filter or response.log_exposure) and all_positive:
        check_support(response, rows)
        return rows, []

    counts = np.array(rows.map(selector.count))
    kept, considered, zero_weights, unexposed, *by_column = counts.sum(axis=0).tolist()
    causes = [
        f"{quoted(name)} ({count:,})"
        for name, count in zip(with_gaps, by_column, strict=True)
        if count
    ]
    if not kept and unexposed:
        raise InvalidError("no_rows", "No row is left after those with an exposure of 0.")
    if not kept:
        raise InvalidError("no_rows", _why_none(response, row_filter, causes, considered))
    warnings = []
    if row_filter and counts_filtered and considered < table.rows:
        detail = (
            f"{table.rows - considered:,} of {table.rows:,} rows were left out by the `filter` "
            f"{quoted(spell(row_filter.condition))}, so the metrics say nothing of such rows."
        )
        warnings.append(Note("rows_filtered", detail))
    if kept < considered:
        reasons = [f"gaps in {listed(causes, 100)}"] if causes else []
        if zero_weights:
            reasons.append(f"a weight of 0 in {quoted(response.weights or '')} ({zero_weights:,})")
        if unexposed:
            reasons.append(f"an exposure of 0 ({unexposed:,})")
        why = " and ".join(reasons)
        detail = f"{considered - kept:,} of {considered:,} rows were left out for {why}."
        gapped = {name for name, count in zip(with_gaps, by_column, strict=True) if count}
        if not imputes and gapped & fillable:
            detail += ' "missing": "impute" keeps rows with gaps in their inputs.'
        warnings.append(Note("rows_dropped", detail))
    rows = rows.where_cached(selector, kept) if kept < table.rows else rows
    check_support(response, rows)
    return rows.counted(counts[:, 0].tolist()), warnings


@dataclass(frozen=True)
class _RowSelector:
    response: Response
    row_filter: Filter | None
    # A row is dropped if it has a gap in a `required` column. `with_gaps` lists every column that
    # has any gaps.
    required: list[str]
    with_gaps: list[str]

    def __call__(self, batch: Batch) -> Batch:
        kept = self._keeps(batch, self._conditions(batch) == 1)
        return batch.where(kept & ~self._unexposed(batch, kept))

    def _conditions(self, batch: Batch) -> Floats:
        """The filter's value in each row. It is 1 or 0, or NaN where a gap leaves it undecided."""
        if self.row_filter is None:
            return np.ones(batch.size)
        return np.broadcast_to(numbers(self.row_filter.condition, batch), batch.size)

    def _keeps(self, batch: Batch, passes: Mask) -> Mask:
        for name in self.required:
            passes &= ~gaps(batch[name])
        weights = self.response.weights_of(batch)
        return passes if weights is None else passes & (weights > 0)

    def _unexposed(self, batch: Batch, kept: Mask) -> Mask:
        """Marks the `kept` rows with no exposure. Every model predicts 0 for them."""
        if (log_exposure := self.response.log_exposure) is None:
            return np.zeros_like(kept)
        unexposed: Mask = kept & (numbers(log_exposure, batch) == -np.inf)
        y = numbers(Name(self.response.target), batch)
        if (impossible := unexposed & (y != 0)).any():
            raise InvalidError(
                "invalid_offset",
                f"Row {batch.positions[impossible][0]:,} (from 0) has an exposure of 0 in "
                f"{quoted(spell(log_exposure))}, so {quoted(self.response.target)} must be 0, but "
                f"it is {y[impossible][0]:g}. Correct it, or leave such rows out with `filter`.",
                "offset",
            )
        return unexposed

    def count(self, batch: Batch) -> list[int]:
        """Counts the rows kept, those not filtered out, zero weights and exposures, and gaps."""
        conditions = self._conditions(batch)
        passes = conditions == 1
        filtering = {one.name for one in self.row_filter.inputs} if self.row_filter else ()
        blamed = [
            gaps(batch[name])
            & ((passes & (name in self.required)) | (np.isnan(conditions) & (name in filtering)))
            for name in self.with_gaps
        ]
        considered = np.logical_or.reduce([passes, *blamed])
        weights = self.response.weights_of(batch)
        zero_weights = np.zeros(0, np.bool_) if weights is None else passes & (weights == 0)
        if weights is not None and (negative := passes & (weights < 0)).any():
            raise InvalidError(
                "invalid_weights",
                f"Row {batch.positions[negative][0]:,} (from 0) has the negative weight "
                f"{weights[negative][0]:g} in {quoted(self.response.weights or '')}. Correct it, "
                "or leave such rows out with `filter`.",
                "weights",
            )
        kept = self._keeps(batch, passes)
        unexposed = self._unexposed(batch, kept)
        masks = [kept & ~unexposed, considered, zero_weights, unexposed, *blamed]
        return [int(np.count_nonzero(mask)) for mask in masks]


def _why_none(
    response: Response, row_filter: Filter | None, causes: list[str], considered: int
) -> str:
    if row_filter and not considered:
        return f"No row passes the `filter` {quoted(spell(row_filter.condition))}."
    if not causes:
        return f"Every row has a weight of 0 in {quoted(response.weights or '')}."
    return (
        f"No row is left after those with gaps in {listed(causes, 100)}. Leave such columns out "
        'of `inputs`, or fill the inputs\' gaps with "missing": "impute".'
    )


def check_column(response: Response, target: Column) -> None:
    """Checks the target from its column's profile, which is enough if the run has no filter."""
    for end in (target.min, target.max):
        if end is not None and not _takes(response.family, end):
            raise _unsuited(response, end, "")
    if response.classes or target.min is None or target.min != target.max:
        return
    if target.min in {"log": [0], "logit": [0, 1]}.get(response.family.link, []):
        detail = (
            f"{quoted(target.name)} is {target.min:g} in every row, so the "
            f"{response.family.link} of its mean is not finite."
        )
        raise InvalidError("invalid_target", detail, "target")


def check_support(response: Response, rows: Rows) -> None:
    """Raises if the family cannot fit the target of some usable row."""
    family, target = response.family, rows.columns[response.target]
    if all(end is None or _takes(family, end) for end in (target.min, target.max)):
        return

    def extremes(batch: Batch) -> list[tuple[float, int]]:
        y = response.observed(batch)
        return [(y[at], batch.positions[at]) for at in (y.argmin(), y.argmax())] if len(y) else []

    ends = rows.flat_map(extremes)
    for value, row in (min(ends), max(ends)):
        if not _takes(family, value):
            raise _unsuited(response, value, f" in row {row:,} (from 0)")


def _takes(family: Family, value: float) -> bool:
    return bool(family.takes(np.array([value]))[0])


def _unsuited(response: Response, value: float, where: str) -> InvalidError:
    family = response.family
    suited = [one for kind in get_args(NamedFamily) if _takes(one := kind(), value)]
    alike = [one for one in suited if one.link == family.link] or suited
    return InvalidError(
        "invalid_target",
        f"The family `{family.kind}` takes a target that is {family.support}, but "
        f"{quoted(response.target)} is {value:g}{where}. Use a family that takes it "
        f"({listed([f'`{one.kind}`' for one in alike])}), or leave such rows out with `filter`.",
        "family",
    )
