"""A design's program, regrouped for one row. The arithmetic is the same, and so are the results.

With one row, a numpy call costs the same whatever it does. So all numbers are shifted in one call,
and all products of one length are made in another.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from app.core.formula.expressions import Name, column_names, numbers
from app.core.formula.factors import Number
from app.core.formula.terms import Factor
from app.core.table import Floats, Frame, Ints


class SingleRow:
    def __init__(
        self,
        writes: Sequence[tuple[Factor, slice]],
        multiplications: Sequence[tuple[slice, int, slice]],
    ) -> None:
        shifted = {
            f: rows.start for f, rows in writes if isinstance(f, Number) and column_names(f.of)
        }
        self.other_writes = [(factor, rows) for factor, rows in writes if factor not in shifted]
        self._reads: list[Callable[[Frame], Any]] = [
            itemgetter(f.of.name) if isinstance(f.of, Name) else partial(numbers, f.of)
            for f in shifted
        ]
        self._places = np.array([*shifted.values()], np.intp)
        self._centres = np.array([factor.centre for factor in shifted])
        self._scales = np.array([factor.scale for factor in shifted])
        self._rounds = _rounds(multiplications)

    def finish(self, frame: Frame, buffer: Floats) -> None:
        """Fills in the numbers and the products, once `other_writes` are made."""
        row = buffer.ravel()
        if self._reads:
            values = np.concatenate([read(frame) for read in self._reads])
            row[self._places] = (values - self._centres) * self._scales
        for outs, lefts, rights in self._rounds:
            row[outs] = row[lefts] * row[rights]


def _rounds(multiplications: Sequence[tuple[slice, int, slice]]) -> list[tuple[Ints, ...]]:
    """A product belongs to the round after the one that makes its left side."""
    round_of: dict[int, int] = {}
    rounds: dict[int, list[tuple[int, int, int]]] = {}
    for outs, left, rights in multiplications:
        for step, out in enumerate(range(outs.start, outs.stop)):
            round_of[out] = round_of.get(left, 0) + 1
            rounds.setdefault(round_of[out], []).append((out, left, rights.start + step))
    return [tuple(np.array(rounds[number]).T.copy()) for number in sorted(rounds)]
