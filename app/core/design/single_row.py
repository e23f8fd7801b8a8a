"""A design's block for one row, in as few numpy calls as can be."""

from collections.abc import Sequence
from operator import mul, sub

import numpy as np

from app.core.design.block import Block, Corners
from app.core.design.design import Design
from app.core.formula import scalars
from app.core.formula.factors import Category, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.scalars import Row
from app.core.formula.smooth import Smooth
from app.core.formula.terms import categories
from app.core.table import Ints


class SingleRow:
    def __init__(self, design: Design) -> None:
        program = design.program
        self._height, self._dense = program.height, design.dense_slots
        self._sparse = slice(design.dense_slots, design.slots)

        self.leveled: list[Category | LevelEffects] = [*categories(design.terms)]
        number = {one.of: place for place, one in enumerate(self.leveled)}
        self._tables = [*enumerate(design.level_effects, len(self.leveled))]
        self.leveled += design.level_effects
        self._coders = [*map(scalars.coder, self.leveled)]

        numbers = [(one, rows) for one, rows in program.writes if isinstance(one, Number)]
        self._numbers = [scalars.evaluator(one.of) for one, _ in numbers]
        self._centres = [one.centre for one, _ in numbers]
        self._scales = [one.scale for one, _ in numbers]
        places, self._writers = [0, *(rows.start for _, rows in numbers)], []
        for factor, rows in program.writes:
            if not isinstance(factor, Number | Smooth):
                self._writers.append(scalars.writer(factor))
                places += range(rows.start, rows.stop)
        self._places = np.array(places)
        self._rounds = _rounds(program.multiplications)

        self._coded = [
            (one.slots.start, row, [(number[of.of], of.unknown + 1) for of in one.categories])
            for one, row in design.coded_products
        ]
        self._interpolation = smooths = design.interpolation
        self._placers = [*map(scalars.placer, smooths.knots)] if smooths else []
        self._margins = [number[one.of] for one in smooths.categories] if smooths else []

    def codes(self, row: Row) -> list[int]:
        """For each of `leveled`."""
        return [code(row) for code in self._coders]

    def block(self, row: Row, codes: Sequence[int]) -> Block:
        """Its wide categories are among its `corners`."""
        shifted = map(sub, [read(row) for read in self._numbers], self._centres)
        factors = [1.0, *map(mul, shifted, self._scales)]
        for write in self._writers:
            factors += write(row)
        buffer = np.empty(self._height)
        buffer.put(self._places, factors)
        for outs, lefts, rights in self._rounds:
            buffer[outs] = buffer[lefts] * buffer[rights]
        block = Block(buffer[: self._dense, None], [])

        if self._interpolation:
            places = [place(row) for place in self._placers]
            places += [(codes[at], 0.0) for at in self._margins]
            lower, fractions = zip(*places, strict=True)
            block.corners = self._interpolation.corners(
                np.array(lower)[:, None], np.array(fractions)[:, None]
            )
        if self._coded:
            slots, values = [], []
            for start, multiplier, counts in self._coded:
                joint = 0
                for at, count in counts:
                    joint = joint * count + codes[at]
                slots.append(start + joint)
                values.append(buffer.item(multiplier))
            if smooths := block.corners:
                slots += smooths.places.ravel().tolist()
                values += smooths.values.ravel().tolist()
            block.corners = Corners(
                self._sparse, np.array(slots)[:, None], np.array(values)[:, None]
            )
        if self._tables:
            effects = [table.by_code.item(codes[at]) for at, table in self._tables]
            block.level_effects = np.array([sum(effects)])
        return block


def _rounds(multiplications: Sequence[tuple[slice, int, slice]]) -> list[tuple[Ints, ...]]:
    """All products of one length are made at once, after those that are their left sides."""
    round_of: dict[int, int] = {}
    rounds: dict[int, list[tuple[int, int, int]]] = {}
    for outs, left, rights in multiplications:
        for step, out in enumerate(range(outs.start, outs.stop)):
            round_of[out] = round_of.get(left, 0) + 1
            rounds.setdefault(round_of[out], []).append((out, left, rights.start + step))
    return [tuple(np.array(rounds[number]).T.copy()) for number in sorted(rounds)]
