"""All of a design's smooths at once, as tables of values at their nodes.

A row touches 2 slots of a curve's table and 4 of a pair's, however many features those have. Each
step serves every smooth, so one row takes a dozen numpy calls in all.
"""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import numpy as np

from app.core.design.block import Corners
from app.core.design.program import Codes, joint_codes
from app.core.formula.expressions import Name, numbers
from app.core.formula.factors import Category
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.table import Floats, Frame, Ints


class Interpolation:
    def __init__(self, smooths: Sequence[Smooth], first_slot: int) -> None:
        ends = [*accumulate((smooth.nodes for smooth in smooths), initial=first_slot)]
        self.slots = slice(first_slot, ends[-1])
        self.tables = [*map(slice, ends, ends[1:])]
        margins = dict.fromkeys(margin for smooth in smooths for margin in smooth.margins)
        self._knots = [margin for margin in margins if isinstance(margin, Knots)]
        self._categories = [margin for margin in margins if isinstance(margin, Category)]
        number = {one: place for place, one in enumerate([*self._knots, *self._categories])}

        # A corner is a slot, and for each margin: its number, its stride, and the row of its share.
        corners: list[tuple[int, list[tuple[int, int, int]]]] = []
        for smooth, start in zip(smooths, ends, strict=False):
            own = [number[margin] for margin in smooth.margins]
            strides = [int(np.prod(smooth.shape[k + 1 :])) for k in range(len(own))]
            for sides in product(*[range(1 + isinstance(one, Knots)) for one in smooth.margins]):
                shares = [side * len(number) + at for side, at in zip(sides, own, strict=True)]
                steps = [*zip(own, strides, shares, strict=True)]
                corners.append((start + int(np.dot(sides, strides)), steps))
        corners.sort(key=lambda corner: -len(corner[1]))
        self._starts = np.array([slot for slot, _ in corners])[:, None]
        # The smooth that each corner belongs to.
        self.owners = np.searchsorted(ends, self._starts[:, 0], "right") - 1
        self._steps: list[tuple[slice, Ints, Ints, Ints]] = []
        for depth in range(len(corners[0][1])):
            at, stride, share = np.array([c[depth] for _, c in corners if depth < len(c)]).T.copy()
            self._steps.append((slice(len(at)), at, stride[:, None], share))

        most = max((len(one.knots) for one in self._knots), default=0)
        self._origins, self._widths = np.full((2, len(self._knots), most), np.inf)
        for row, one in enumerate(self._knots):
            self._origins[row, : len(one.knots)] = one.origins
            self._widths[row, : len(one.knots)] = one.steps
        self._ends = np.pad(self._origins[:, 1:], [(0, 0), (0, 1)], constant_values=np.inf)
        self._firsts = most * np.arange(len(self._knots))
        read = dict.fromkeys(one.of for one in self._knots)
        self._names = [of.name for of in read if isinstance(of, Name)]
        self._computed = [of for of in read if not isinstance(of, Name)]
        place_of = {of: at for at, of in enumerate([*map(Name, self._names), *self._computed])}
        self._read_by = np.array([place_of[one.of] for one in self._knots], np.intp)

    def run(self, frame: Frame, size: int, codes: Codes) -> Corners:
        count = len(self._knots) + len(self._categories)
        lower, shares = np.empty((count, size), np.intp), np.zeros((2 * count, size))
        fractions = shares[count:]
        if not (size == 1 and self._knots and self._place_one(frame, lower, fractions)):
            for row, knots in enumerate(self._knots):
                lower[row], fractions[row] = knots.place(frame)
        for row, category in enumerate(self._categories, len(self._knots)):
            lower[row] = joint_codes((category,), frame, codes)
        np.subtract(1, fractions, shares[:count])

        (_, at, stride, share), *later = self._steps
        slots, values = lower.take(at, 0), shares.take(share, 0)
        slots *= stride
        slots += self._starts
        for some, at, stride, share in later:
            slots[some] += lower.take(at, 0) * stride
            values[some] *= shares.take(share, 0)
        return Corners(self.slots, slots, values)

    def _place_one(self, frame: Frame, lower: Ints, fractions: Floats) -> bool:
        """`Knots.place` of one row for all the knots together, unless a value is not finite."""
        read: list[Any] = [frame[name] for name in self._names] + [
            numbers(of, frame) for of in self._computed
        ]
        values = np.concatenate(read).take(self._read_by)
        if not np.isfinite(values.dot(values)):
            return False
        # Every row of the ends has an infinity after its last knot.
        found = (self._ends > values[:, None]).argmax(axis=1)
        lower[: len(found), 0] = found
        found += self._firsts
        along = (values - self._origins.take(found)) / self._widths.take(found)
        np.maximum(along, 0, out=fractions[: len(found), 0])
        return True
