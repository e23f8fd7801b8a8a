"""Plans the products of factors in a block, so that each factor and product is computed once."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from app.core.design.side_by_side import SideBySide
from app.core.formula.expressions import Expression
from app.core.formula.factors import Category, Network, Number
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Factor
from app.core.table import Floats, Frame, Ints

# An atom is one row of a factor, as (the factor's number, the row). A product is sorted atoms.
Atom: TypeAlias = tuple[int, int]
Product: TypeAlias = tuple[Atom, ...]
# A block's level codes are cached so that they are looked up only once. The key is a category's
# expression, or a table of effects.
Codes: TypeAlias = dict[Expression | LevelEffects, Ints]


class PlainColumns(NamedTuple):
    """The columns that are only shifted, with their rows in the buffer."""

    names: list[str]
    centres: Floats
    rows: Ints
    # The buffer's other rows, apart from the row of ones, must still be computed.
    other_rows: Ints


class Layout:
    """Assigns each product a row of a buffer. Row 0 is the empty product, which is all ones."""

    def __init__(self, multiplied: Collection[Number]) -> None:
        self._multiplied = multiplied
        self.factors: dict[Factor, int] = {}
        self.rows: dict[Product, int] = {(): 0}
        self.height = 1
        self.runs: list[tuple[SideBySide, slice]] = []
        # A factor that a run already writes is noted in `in_runs`, so it is not written twice.
        self.in_runs: set[Factor] = set()

    def products(self, factors: Sequence[Factor]) -> list[Product]:
        """Returns a product for each way to choose one row from every factor."""
        if len(factors) == 1:
            number = self.factors.setdefault(factors[0], len(self.factors))
            return [((number, row),) for row in range(factors[0].width)]
        atoms = []
        for factor in factors:
            number = self.factors.setdefault(factor, len(self.factors))
            atoms.append([(number, row) for row in range(factor.width)])
        return [tuple(sorted(choice)) for choice in product(*atoms)]

    def place(self, atoms: Product) -> int:
        row = self.rows.setdefault(atoms, self.height)
        self.height += row == self.height
        return row

    def place_run(self, run: SideBySide) -> range:
        """Gives a run its rows. Only the columns that a product needs are listed one by one."""
        rows = self.reserve(run.width)
        self.runs.append((run, rows))
        for row, number in enumerate(run.numbers if self._multiplied else (), rows.start):
            if number in self._multiplied:
                self.rows[self.products([number])[0]] = row
                self.in_runs.add(number)
        return range(rows.start, rows.stop)

    def reserve(self, count: int) -> slice:
        """Reserves `count` rows of the buffer, which the caller fills."""
        self.height += count
        return slice(self.height - count, self.height)


class Program:
    """Computes the rows of a layout. It adds rows to the layout for intermediate products."""

    def __init__(self, layout: Layout) -> None:
        self.runs, self.writes = layout.runs, _writes(layout)
        self.multiplications = _multiplications(layout)
        self.height = layout.height
        fan_in = sum(factor.fan_in for factor in layout.factors if isinstance(factor, Network))
        self.values_a_row = self.height + fan_in

    @cached_property
    def plain_columns(self) -> PlainColumns | None:
        """The columns that are only shifted, or None if there are none or there is any product."""
        if self.multiplications or not (runs := self.runs):
            return None
        rows = np.concatenate([np.arange(own.start, own.stop) for _, own in runs])
        return PlainColumns(
            [name for one, _ in runs for name in one.names],
            np.concatenate([one.centres[:, 0] for one, _ in runs]),
            rows,
            np.delete(np.arange(1, self.height), rows - 1),
        )

    def run(self, frame: Frame, size: int, codes: Codes, plain: bool = True) -> Floats:
        """Returns the filled buffer. If `plain` is False, the `plain_columns` are not written."""
        buffer = np.empty((self.height, size))
        buffer[0] = 1
        for run, rows in self.runs if plain else ():
            run.write(frame, buffer[rows])
        for factor, rows in self.writes:
            if isinstance(factor, Category):
                factor.write_codes(joint_codes((factor,), frame, codes), buffer[rows])
            else:
                factor.write(frame, buffer[rows])
        for out, left, right in self.multiplications:
            np.multiply(buffer[left], buffer[right], buffer[out])
        return buffer


def joint_codes(categories: Sequence[Category], frame: Frame, known: Codes) -> Ints:
    """Returns each row's code for its combination of levels. `known` caches the single codes."""
    *leading, last = categories
    codes = known.get(last.of)
    if codes is None:
        codes = known[last.of] = last.codes(frame)
    return joint_codes(leading, frame, known) * (last.unknown + 1) + codes if leading else codes


def _writes(layout: Layout) -> list[tuple[Factor, slice]]:
    writes = []
    for factor, number in layout.factors.items():
        if (width := factor.width) and factor not in layout.in_runs:
            first = last = layout.place(((number, 0),))
            for row in range(1, width):
                last = layout.place(((number, row),))
            writes.append((factor, slice(first, last + 1)))
    return writes


def _multiplications(layout: Layout) -> list[tuple[slice, int, slice]]:
    """Lists the steps (out, left, right) that multiply each product's prefix by its last atom."""
    rows = layout.rows
    for atoms in list(rows):
        for length in range(2, len(atoms)):
            layout.place(atoms[:length])
    # Adjacent products with the same prefix (a·a, a·b, a·c) take a single multiplication.
    runs: list[list[int]] = []
    for atoms in sorted((atoms for atoms in rows if len(atoms) > 1), key=len):
        out, left, right = rows[atoms], rows[atoms[:-1]], rows[atoms[-1:]]
        if runs and runs[-1][:3] == [out - runs[-1][3], left, right - runs[-1][3]]:
            runs[-1][3] += 1
        else:
            runs.append([out, left, right, 1])
    return [(slice(o, o + n), left, slice(r, r + n)) for o, left, r, n in runs]
