"""Evaluates a design on one row with few numpy calls, as their overhead would dominate."""

from collections.abc import Callable, Sequence
from operator import itemgetter, mul, sub
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.design.block import Block, Corners, Linear
from app.core.design.design import Design
from app.core.formula import scalars
from app.core.formula.factors import Category, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.scalars import Row
from app.core.formula.smooth import Smooth
from app.core.formula.terms import categories
from app.core.table import Ints

# Up to this many multiplications, plain Python is quicker than a call to numpy.
_FEW_PRODUCTS = 200


class SingleRow:
    def __init__(self, design: Design) -> None:
        program = design.program
        self._height, self._dense = program.height, design.dense_slots
        self._sparse = slice(design.dense_slots, design.slots)

        self.leveled: list[Category | LevelEffects] = [*categories(design.terms)]
        number = {one.of: place for place, one in enumerate(self.leveled)}
        self._tables = [
            (at, table.by_code.data)
            for at, table in enumerate(design.level_effects, len(self.leveled))
        ]
        self.leveled += design.level_effects
        self._coders = [*map(scalars.coder, self.leveled)]

        numbers = [(one, rows.start) for one, rows in program.writes if isinstance(one, Number)]
        for run, rows in program.runs:
            numbers += zip(run.numbers, range(rows.start, rows.stop), strict=True)
        numbers.sort(key=itemgetter(1))
        self._numbers = [scalars.evaluator(one.of) for one, _ in numbers]
        self._centres = [one.centre for one, _ in numbers]
        self._scales = [one.scale for one, _ in numbers]
        places, self._writers = [0, *(row for _, row in numbers)], []
        for factor, rows in program.writes:
            if not isinstance(factor, Number | Smooth):
                self._writers.append(scalars.writer(factor))
                places += range(rows.start, rows.stop)
        self._places = np.array(places)
        self._rounds = _rounds(program.multiplications)

        self._coded = [
            (one.slots.start, [(number[of.of], of.unknown + 1) for of in one.categories])
            for one, _ in design.coded_products
        ]
        self._multipliers = [row for _, row in design.coded_products]
        self._interpolation = smooths = design.interpolation
        self._placers = [*map(scalars.placer, smooths.knots)] if smooths else []
        self._margins = [number[one.of] for one in smooths.categories] if smooths else []

    def codes(self, row: Row) -> list[int]:
        """Returns the row's level code for each entry of `leveled`."""
        return [code(row) for code in self._coders]

    def block(self, row: Row, codes: Sequence[int]) -> Block:
        """Returns the row as a block. Wide categories are stored in its `corners`, with smooths."""
        buffer = np.empty(self._height)
        buffer.put(self._places, self._factors(row))
        for outs, lefts, rights in self._rounds:
            buffer[outs] = buffer[lefts] * buffer[rights]
        block = Block(buffer[: self._dense, None], [])
        if self._interpolation:
            places = [place(row) for place in self._placers]
            places += [(codes[at], 0.0) for at in self._margins]
            lower, fractions = zip(*places, strict=True)
            block.corners = self._interpolation.corners(_column(lower), _column(fractions))
        if self._coded:
            slots, values = self._coded_slots(codes), [*map(buffer.item, self._multipliers)]
            if smooths := block.corners:
                slots += smooths.places.ravel().tolist()
                values += smooths.values.ravel().tolist()
            block.corners = Corners(self._sparse, _column(slots), _column(values))
        return block

    def level_effect(self, codes: Sequence[int]) -> float:
        return sum([by_code[codes[at]] for at, by_code in self._tables])

    def times(self, linear: Linear) -> Callable[[Row, Sequence[int]], list[float]]:
        """Returns a function that evaluates `linear` on one row, given with its `codes`."""
        by_slot = linear.by_slot
        if self._interpolation or len(by_slot) * self._height > _FEW_PRODUCTS:
            return lambda row, codes: self.block(row, codes).times(by_slot)[:, 0].tolist()
        # A row's values are listed in the order of computing: factors, then each round's products.
        order = np.concatenate([self._places, *(outs for outs, _, _ in self._rounds)])
        at = order.argsort()
        # Each getter takes an extra item, because `itemgetter` of one item returns no tuple.
        rounds = [
            (itemgetter(*at[lefts].tolist(), 0), itemgetter(*at[rights].tolist(), 0), len(outs))
            for outs, lefts, rights in self._rounds
        ]
        multipliers = at[self._multipliers].tolist()
        dense = np.pad(by_slot[:, : self._dense], [(0, 0), (0, self._height - self._dense)])
        outputs = [*zip(dense[:, order].tolist(), (one.data for one in by_slot), strict=True)]

        def times(row: Row, codes: Sequence[int]) -> list[float]:
            values = self._factors(row)
            for lefts, rights, count in rounds:
                values += map(mul, lefts(values)[:count], rights(values))
            coded = [*zip(self._coded_slots(codes), multipliers, strict=True)]
            sums = []
            for own, whole in outputs:
                total = sum(map(mul, own, values))
                for slot, multiplier in coded:
                    total += whole[slot] * values[multiplier]
                sums.append(total)
            return sums

        return times

    def _factors(self, row: Row) -> list[float]:
        """Returns the row's factor values, which belong at `_places` in the program's buffer."""
        shifted = map(sub, [read(row) for read in self._numbers], self._centres)
        factors = [1.0, *map(mul, shifted, self._scales)]
        for write in self._writers:
            factors += write(row)
        return factors

    def _coded_slots(self, codes: Sequence[int]) -> list[int]:
        slots = []
        for start, counts in self._coded:
            joint = 0
            for at, count in counts:
                joint = joint * count + codes[at]
            slots.append(start + joint)
        return slots


def _column(values: Sequence[float]) -> NDArray[Any]:
    return np.array(values)[:, None]


def _rounds(multiplications: Sequence[tuple[slice, int, slice]]) -> list[tuple[Ints, ...]]:
    """Groups the multiplications into rounds, so that each needs only earlier rounds' results."""
    round_of: dict[int, int] = {}
    rounds: dict[int, list[tuple[int, int, int]]] = {}
    for outs, left, rights in multiplications:
        for step, out in enumerate(range(outs.start, outs.stop)):
            round_of[out] = round_of.get(left, 0) + 1
            rounds.setdefault(round_of[out], []).append((out, left, rights.start + step))
    return [tuple(np.array(rounds[number]).T.copy()) for number in sorted(rounds)]
