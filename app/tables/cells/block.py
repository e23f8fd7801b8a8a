"""Reading many short columns of plain numbers as one matrix.

A column costs about as much to set up as 5,000 of its cells cost to read. So those of a wide table
are joined end to end. They get the surveys that `read_uniform` would give, and it gets the rest.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Floats
from app.tables.arrays import BLOCK_CELLS, Array, string_bytes, to_mask
from app.tables.cells.cells import Cells
from app.tables.cells.survey import ALL_STYLES, Survey
from app.tables.cells.uniform import cast_numbers, without_gaps
from app.tables.parsing.missing import MARKS
from app.tables.parsing.numbers import DECIMALS, have_leading_zeros

_FEWEST_COLUMNS = 16
_PLAIN = re.compile(r" *-?[0-9]*\.?[0-9]*(?:[eE][-+]?[0-9]+)?")
# By whether a column has points: the styles that read it, and the others.
_FITTING = {True: (".",), False: DECIMALS}
_MISFITTING = {key: [s for s in ALL_STYLES if s not in fit] for key, fit in _FITTING.items()}


def read_blocks(columns: Mapping[str, Array], rows: int) -> Iterator[tuple[str, Cells]]:
    """Those of the columns whose numbers need no note, and can be read in only one way."""
    step, string = BLOCK_CELLS // max(1, rows), pa.string()
    if not rows or min(step, len(columns)) < _FEWEST_COLUMNS:
        return
    names = [name for name, array in columns.items() if array.type == string]
    for start in range(0, len(names), step):
        some = {name: columns[name] for name in names[start : start + step]}
        cells = pa.concat_arrays(some.values())
        tops = cells.take(np.arange(len(some)) * rows).fill_null("").to_pylist()
        others = [name for name, top in zip(some, tops, strict=True) if not _may_be_plain(top)]
        for name in others:
            del some[name]
        if some:
            yield from _read_block(some, pa.concat_arrays(some.values()) if others else cells)


def _may_be_plain(cell: str) -> bool:
    return len(cell) < 100 and (_PLAIN.fullmatch(cell) is not None or cell.lower() in MARKS)


def _read_block(columns: Mapping[str, Array], written: Array) -> Iterator[tuple[str, Cells]]:
    cells, marks = written, frozenset[str]()
    if (values := cast_numbers(cells)) is None:
        cells, marks = without_gaps(written, ())
        if len(marks) > 1 or (values := cast_numbers(cells)) is None:
            return
        cells = cells.fill_null("")
    values = values.reshape(len(columns), -1)
    is_known = ~np.isnan(values)
    is_mark = np.zeros_like(is_known)
    for mark in marks:
        is_mark = to_mask(pc.equal(pc.ascii_trim(written, " \t"), pa.scalar(mark)))
    firsts = np.arange(0, values.size, values.shape[1]) + is_known.argmax(axis=1)
    facts = (
        np.count_nonzero(is_known, axis=1),
        is_mark.reshape(values.shape).any(axis=1),
        *_judge(cells, values),
    )
    for (name, array), row, sample, (filled, has_marks, is_plain, has_points, has_fraction) in zip(
        columns.items(),
        values,
        written.take(firsts).to_pylist(),
        zip(*(fact.tolist() for fact in facts), strict=True),
        strict=True,
    ):
        if filled and is_plain:
            survey = Survey(
                filled,
                dict.fromkeys(_FITTING[has_points], filled),
                dict.fromkeys(_MISFITTING[has_points], (sample[:100],)),
                marks if has_marks else frozenset(),
                {"": sample[:100]},
                {"fraction": ""} if has_fraction else {},
                plain=(has_points, has_fraction, marks if has_marks else None),
            )
            yield name, Cells(array, survey, dict.fromkeys(_FITTING[has_points], row))


def _judge(cells: Array, values: Floats) -> tuple[Any, Any, Any]:
    """For each column, whether it is plain, whether it has points, and whether it has fractions."""
    data, offsets = string_bytes(cells)
    sizes, is_point = abs(values), data == ord(".")
    ends = offsets[:: values.shape[1]].tolist()
    points = np.array([np.count_nonzero(is_point[start:end]) for start, end in pairwise(ends)])
    has_fraction = (np.floor(values) < values).any(axis=1)
    is_plain = ~(sizes >= 2**53).any(axis=1)
    if points.any():
        # If every point is placed as in 1.400, they may separate thousands.
        is_placed = np.take(is_point, offsets[1:] - 4, mode="clip").reshape(values.shape)
        placed = np.count_nonzero(is_placed & (sizes >= 1) & (sizes < 1000), axis=1)
        is_plain &= (points == 0) | (points > placed)
    if not has_fraction.all():
        is_plain &= has_fraction | ~have_leading_zeros(cells).reshape(values.shape).any(axis=1)
    return is_plain, points > 0, has_fraction
