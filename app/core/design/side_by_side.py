"""A run of plain numeric columns, which are laid out and centred together as one block."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from app.core.data.batches import stacked
from app.core.formula.expressions import Name
from app.core.formula.factors import Number
from app.core.formula.terms import Term
from app.core.table import Floats, Frame


class SideBySide:
    def __init__(self, numbers: Sequence[Number]) -> None:
        self.numbers, self.width = numbers, len(numbers)
        self.names = [cast(Name, one.of).name for one in numbers]
        self.centres = np.array([one.centre for one in numbers])[:, None]

    def write(self, frame: Frame, out: Floats) -> None:
        stop = 0
        for matrix in stacked(frame, self.names):
            start, stop = stop, stop + len(matrix)
            np.subtract(matrix, self.centres[start:stop], out[start:stop])


def side_by_side(terms: Sequence[Term]) -> list[Term | SideBySide]:
    """Merges each run of terms that only centre a column.

    A column joins a run only once, because a block reads each stored column in one place.
    """
    runs: list[Term | list[Number]] = []
    seen: set[str] = set()
    for term in terms:
        one = term.number
        if one and isinstance(one.of, Name) and one.scale == 1 and one.of.name not in seen:
            seen.add(one.of.name)
            if runs and isinstance(runs[-1], list):
                runs[-1].append(one)
            else:
                runs.append([one])
        else:
            runs.append(term)
    return [SideBySide(run) if isinstance(run, list) else run for run in runs]
