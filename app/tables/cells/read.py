"""Reading a piece's raw columns, each in the quickest way that suits it."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from app.core.reading import Reading
from app.tables.arrays import Array
from app.tables.cells.cells import Cells, as_strings
from app.tables.cells.mixed import read_mixed
from app.tables.cells.survey import Survey
from app.tables.cells.uniform import read_typed, read_uniform
from app.tables.options import ReadOptions

_UNDASHED_DATE = r"^ *(\d{4})(0[1-9]|1[0-2])([0-3]\d) *$"


def read_columns(
    table: pa.Table, options: ReadOptions, known: Mapping[str, Reading]
) -> dict[str, Cells]:
    """`known` holds how some of the columns were read before."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        before = known.get(name)
        missing = [*options.missing, *before.missing] if before else options.missing
        columns[name] = cells = read_cells(name, column, options.decimal, missing)
        if before and before.type == "timestamp" and cells.survey.fit("."):
            # 20240131 is a number, unless the column is known to hold dates.
            text = as_strings(cells.array)
            dashed = pc.replace_substring_regex(text, _UNDASHED_DATE, r"\1-\2-\3")
            columns[name] = cells = read_cells(name, dashed, options.decimal, missing)
        is_quick = cells.distinct is None and cells.survey.filled and column.type == pa.string()
        if before and before.decimal and is_quick and not cells.survey.fit(before.decimal):
            # The quick way does not count how many cells the earlier style would still read.
            columns[name] = read_mixed(name, cells.array, options.decimal, missing)
    return columns


def read_cells(name: str, array: Array, decimal: str | None, missing: Sequence[str]) -> Cells:
    """`array` holds strings, or values that their format has typed already."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_nested(array.type):
        return Cells(pa.nulls(len(array)), Survey(traits={"nested": ""}), {})
    if array.null_count == len(array):
        return Cells(array, Survey(), {})
    if pa.types.is_dictionary(array.type):
        return read_mixed(name, array, decimal, missing)
    if pa.types.is_string(array.type):
        return read_uniform(array, decimal, missing) or read_mixed(name, array, decimal, missing)
    return read_typed(array, missing)
