"""Counts how often each value of a stored column occurs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Column
from app.tables.arrays import Array, to_floats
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
        if column.type == "text":
            values, counts = cells.drop_null().value_counts().flatten()
            values = values.cast(pa.large_string())
        else:
            numbers = to_floats(cells)
            # Adding 0 turns −0 into 0, so that the two count as one value.
            values, counts = np.unique(numbers[~np.isnan(numbers)] + 0, return_counts=True)
        tallies.append(pa.table({"value": values, "rows": counts}))
        if len(tallies) > 1 and sum(map(len, tallies)) > 2 * MOST_COUNTED:
            total = _summed(tallies)
            is_exact &= len(total) <= MOST_COUNTED
            tallies = [_commonest(total, MOST_COUNTED)]
    commonest = _commonest(_summed(tallies), limit).to_pylist()
    return [(to_json(one["value"], column.type), one["rows"]) for one in commonest], is_exact


def _summed(tallies: list[pa.Table]) -> pa.Table:
    """Adds up the tallies. Arrow's `group_by` takes many times as long on whole doubles."""
    total = pa.concat_tables(tallies)
    values: Array = total["value"].combine_chunks().dictionary_encode()
    rows = np.bincount(values.indices.to_numpy(), total["rows"].to_numpy())
    return pa.table({"value": values.dictionary, "rows": rows.astype(np.int64)})


def _commonest(tally: pa.Table, count: int) -> pa.Table:
    if not len(tally):
        return tally
    order = pc.SelectKOptions(count, [("rows", "descending"), ("value", "ascending")])
    rows: Array = pc.call_function("select_k_unstable", [tally], order)
    return tally.take(rows)
