"""Evaluates all of a design's smooths at once, by multilinear interpolation between nodes.

A row touches 2 slots of a curve's table and 4 of a pair's, however many features those have. Each
numpy call serves every smooth, so a block takes about a dozen calls in all.
"""

from collections.abc import Sequence
from itertools import accumulate, product

import numpy as np

from app.core.design.block import Corners
from app.core.design.program import Codes, joint_codes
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
        self.knots = [margin for margin in margins if isinstance(margin, Knots)]
        self.categories = [margin for margin in margins if isinstance(margin, Category)]
        number = {one: place for place, one in enumerate([*self.knots, *self.categories])}

        # Each corner has a first slot. For each margin it also has the margin's number, its stride,
        # and the row of `shares` that holds its interpolation weight.
        corners: list[tuple[int, list[tuple[int, int, int]]]] = []
        for smooth, start in zip(smooths, ends, strict=False):
            margin_numbers = [number[margin] for margin in smooth.margins]
            strides = [int(np.prod(smooth.shape[k + 1 :])) for k in range(len(margin_numbers))]
            for sides in product(*[range(1 + isinstance(one, Knots)) for one in smooth.margins]):
                shares = [
                    side * len(number) + at for side, at in zip(sides, margin_numbers, strict=True)
                ]
                steps = [*zip(margin_numbers, strides, shares, strict=True)]
                corners.append((start + int(np.dot(sides, strides)), steps))
        corners.sort(key=lambda corner: -len(corner[1]))
        self._starts = np.array([slot for slot, _ in corners])[:, None]
        # `owners` has the number of the smooth that each corner belongs to.
        self.owners = np.searchsorted(ends, self._starts[:, 0], "right") - 1
        self._steps: list[tuple[slice, Ints, Ints, Ints]] = []
        for depth in range(len(corners[0][1])):
            at, stride, share = np.array([c[depth] for _, c in corners if depth < len(c)]).T.copy()
            self._steps.append((slice(len(at)), at, stride[:, None], share))

    def run(self, frame: Frame, size: int, codes: Codes) -> Corners:
        count = len(self.knots) + len(self.categories)
        lower, fractions = np.empty((count, size), np.intp), np.zeros((count, size))
        for row, knots in enumerate(self.knots):
            lower[row], fractions[row] = knots.place(frame)
        for row, category in enumerate(self.categories, len(self.knots)):
            lower[row] = joint_codes((category,), frame, codes)
        return self.corners(lower, fractions)

    def corners(self, lower: Ints, fractions: Floats) -> Corners:
        """Returns the rows' slots and weights, which are products of 1 − f or f over the margins.

        `lower` is a row's node on each margin, and f in `fractions` is its way to the next node.
        The margins are the `knots` and then the `categories`.
        """
        shares = np.concatenate([1 - fractions, fractions])
        (_, at, stride, share), *later = self._steps
        slots, values = lower.take(at, 0), shares.take(share, 0)
        slots *= stride
        slots += self._starts
        for some, at, stride, share in later:
            slots[some] += lower.take(at, 0) * stride
            values[some] *= shares.take(share, 0)
        return Corners(self.slots, slots, values)
