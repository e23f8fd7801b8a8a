"""Counts how often each value of a stored column occurs."""

import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Column
from app.tables.arrays import Array
from app.tables.storage.folder import Storage
from app.tables.storage.parts import to_json
from app.tables.storage.scan import scan
from app.tables.storage.stored import Stored

# To bound the memory, only this many of the commonest values are carried from part to part.
MOST_COUNTED = 200_000


def count_values(
    stored: Stored, column: Column, storage: Storage, limit: int
) -> tuple[list[tuple[str | float | None, int]], bool]:
    """Returns the commonest values with their counts, and whether those counts are exact."""
    tallies: list[pa.Table] = []
    is_exact = True
    for batch in scan(storage, stored.parts):
        cells: Array = batch.column(column.name)
        known = (
            cells.drop_null() if column.type == "text" else cells.filter(pc.invert(cells.is_nan()))
        )
        values, counts = known.value_counts().flatten()
        values = values.cast(pa.large_string()) if column.type == "text" else values
        tallies.append(pa.table({"value": values, "rows": counts}))
        if len(tallies) > 1 and sum(map(len, tallies)) > 2 * MOST_COUNTED:
            total = _summed(tallies)
            is_exact &= len(total) <= MOST_COUNTED
            tallies = [_commonest(total, MOST_COUNTED)]
    commonest = _commonest(_summed(tallies), limit).to_pylist()
    return [(to_json(one["value"], column.type), one["rows"]) for one in commonest], is_exact


def _summed(tallies: list[pa.Table]) -> pa.Table:
    total = pa.concat_tables(tallies).group_by("value").aggregate([("rows", "sum")])
    return total.select(["value", "rows_sum"]).rename_columns(["value", "rows"])


def _commonest(tally: pa.Table, count: int) -> pa.Table:
    if not len(tally):
        return tally
    order = pc.SelectKOptions(count, [("rows", "descending"), ("value", "ascending")])
    rows: Array = pc.call_function("select_k_unstable", [tally], order)
    return tally.take(rows)
