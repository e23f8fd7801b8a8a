"""Centres adjacent plain columns together, which takes fewer numpy calls than one at a time."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from app.core.data.batches import stacked
from app.core.formula.expressions import Name
from app.core.formula.factors import Number
from app.core.formula.terms import Factor
from app.core.table import Floats, Frame


class SideBySide:
    def __init__(self, centres: Sequence[tuple[str, float]]) -> None:
        self.names = [name for name, _ in centres]
        self.centres = np.array([centre for _, centre in centres])[:, None]

    def write(self, frame: Frame, out: Floats) -> None:
        stop = 0
        for matrix in stacked(frame, self.names):
            start, stop = stop, stop + len(matrix)
            np.subtract(matrix, self.centres[start:stop], out[start:stop])


def side_by_side(writes: Sequence[tuple[Factor, slice]]) -> list[tuple[Factor | SideBySide, slice]]:
    """Merges the writes of each run of adjacent plain columns into one write."""
    merged: list[tuple[Factor | SideBySide, slice]] = []
    plain: list[tuple[int, str, float]] = []
    for factor, rows in writes:
        if isinstance(factor, Number) and isinstance(factor.of, Name) and factor.scale == 1:
            plain.append((rows.start, factor.of.name, factor.centre))
        else:
            merged.append((factor, rows))
    for _, entries in groupby(enumerate(plain), lambda entry: entry[1][0] - entry[0]):
        run = [write for _, write in entries]
        together = SideBySide([(name, centre) for _, name, centre in run])
        merged.append((together, slice(run[0][0], run[-1][0] + 1)))
    return merged
