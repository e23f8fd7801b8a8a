"""Writes CSV that a spreadsheet opens safely.

Arrow's own writer would quote every cell of text, and so every number that came from a CSV file.
"""

from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet would run these as formulas, unless they are plain numbers.
_FORMULA = r"^(?:\s*[=+\-@]|[\t\r])"
_NUMBER = r"^ *[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?%? *$"
_NEEDS_QUOTES = r'[,;"\t\r\n]'


class CsvWriter:
    def __init__(self, sink: IO[bytes], schema: pa.Schema) -> None:
        self._sink = sink
        sink.write(",".join(_safe(pa.array(schema.names)).to_pylist()).encode() + b"\n")

    def write_batch(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        *leading, last = map(_cells, batch.columns)
        lines = _join(*leading, _join(last, "", "\n"), ",")
        whole = pa.ListArray.from_arrays([0, len(lines)], lines)
        self._sink.write(pc.call_function("binary_join", [whole, ""])[0].as_buffer())

    def close(self) -> None:
        pass


def _cells(column: Any) -> Any:
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.string())
    if column.type != pa.string():
        return column.cast(pa.string())
    # A cast is much quicker than a pattern, and it stops at the first cell that is not a number.
    with suppress(pa.ArrowInvalid):
        column[:100].cast(pa.float64())
        if pc.all(pc.is_finite(column.cast(pa.float64()))).as_py():
            return column
    return _safe(column)


def _safe(text: Any) -> Any:
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if is_formula.true_count:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _NUMBER))
        text = pc.if_else(is_formula, _join("'", text, ""), text)
    needs_quotes = pc.match_substring_regex(text, _NEEDS_QUOTES)
    if needs_quotes.true_count:
        inside = pc.replace_substring(text, '"', '""')
        text = pc.if_else(needs_quotes, _join('"', inside, '"', ""), text)
    return text


def _join(*pieces_and_separator: Any) -> Any:
    return pc.binary_join_element_wise(*pieces_and_separator, null_handling="replace")
