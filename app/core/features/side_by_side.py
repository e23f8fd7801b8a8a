"""Shifts many plain columns in one numpy call, when they lie evenly spaced in memory.

A dataset file holds its columns that way. Each call lets another thread take the interpreter's
lock, and with a call for each column the threads spend a third of a pass handing it over.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.lib.stride_tricks import as_strided

from app.core.features.expressions import Name, numbers
from app.core.features.factors import Factor, Number
from app.core.table import Floats, Frame

_FEWEST = 4


class SideBySide:
    def __init__(self, factors: Sequence[Number]) -> None:
        self._factors = factors
        self._centres = np.array([[factor.centre] for factor in factors])

    def write(self, frame: Frame, out: Floats) -> None:
        columns = [numbers(factor.of, frame) for factor in self._factors]
        if out.shape[1] >= 256 and (matrix := _as_matrix(columns)) is not None:
            np.subtract(matrix, self._centres, out)
            return
        for column, factor, row in zip(columns, self._factors, out, strict=True):
            np.subtract(column, factor.centre, row)


def side_by_side(writes: Sequence[tuple[Factor, slice]]) -> list[tuple[Factor | SideBySide, slice]]:
    """The writes, with each run of plain columns that fill neighbouring rows made into one."""

    def run_of(entry: tuple[int, tuple[Factor, slice]]) -> int | None:
        place, (factor, rows) = entry
        plain = isinstance(factor, Number) and isinstance(factor.of, Name) and factor.scale == 1
        return rows.start - place if plain else None

    merged: list[tuple[Factor | SideBySide, slice]] = []
    for key, entries in groupby(enumerate(writes), run_of):
        run = [write for _, write in entries]
        if key is None or len(run) < _FEWEST:
            merged += run
        else:
            factors = [factor for factor, _ in run if isinstance(factor, Number)]
            merged.append((SideBySide(factors), slice(run[0][1].start, run[-1][1].stop)))
    return merged


def _as_matrix(columns: list[Floats]) -> Floats | None:
    """A view whose rows are exactly these columns, which the caller must keep alive."""
    first = columns[0]
    start = first.ctypes.data
    step = columns[1].ctypes.data - start
    for place, column in enumerate(columns):
        alike = column.dtype == first.dtype and column.strides == first.strides
        if not alike or column.ctypes.data != start + place * step:
            return None
    return as_strided(first, (len(columns), len(first)), (step, *first.strides), writeable=False)
