"""The steps that compute products of factors for a block: each factor once, each product once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from app.core.design.side_by_side import SideBySide, side_by_side
from app.core.formula.expressions import Expression
from app.core.formula.factors import Category, Network
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Factor
from app.core.table import Floats, Frame, Ints

# A row of one factor, as (the factor's number, the row); and a product of such rows, sorted.
Atom: TypeAlias = tuple[int, int]
Product: TypeAlias = tuple[Atom, ...]
# The codes of a block's rows: of each category by what it is of, and of each table of effects.
Codes: TypeAlias = dict[Expression | LevelEffects, Ints]


class PlainColumns(NamedTuple):
    """The columns that are only shifted, with their rows in the buffer."""

    names: list[str]
    centres: Floats
    rows: Ints
    # The rest, apart from the ones.
    other_rows: Ints


class Layout:
    """Where each product lies in a buffer. Row 0 is the empty product, which is all ones."""

    def __init__(self) -> None:
        self.factors: dict[Factor, int] = {}
        self.rows: dict[Product, int] = {(): 0}

    def products(self, factors: Sequence[Factor]) -> list[Product]:
        """One for each choice of a row from every factor."""
        atoms = []
        for factor in factors:
            number = self.factors.setdefault(factor, len(self.factors))
            atoms.append([(number, row) for row in range(factor.width)])
        return [tuple(sorted(choice)) for choice in product(*atoms)]

    def place(self, atoms: Product) -> int:
        return self.rows.setdefault(atoms, len(self.rows))

    def reserve(self, count: int) -> slice:
        """Rows that the caller fills."""
        start = len(self.rows)
        self.rows |= {((-1, row),): row for row in range(start, start + count)}
        return slice(start, start + count)


class Program:
    """Fills a layout's rows, and adds to it the scratch rows that this needs."""

    def __init__(self, layout: Layout) -> None:
        self.writes = _writes(layout)
        self._block_writes = side_by_side(self.writes)
        self.multiplications = _multiplications(layout)
        self.height = len(layout.rows)
        fan_in = sum(factor.fan_in for factor in layout.factors if isinstance(factor, Network))
        self.values_a_row = self.height + fan_in

    @cached_property
    def plain_columns(self) -> PlainColumns | None:
        """If there are any, and no product is made of any row."""
        runs = [(one, rows) for one, rows in self._block_writes if isinstance(one, SideBySide)]
        if self.multiplications or not runs:
            return None
        rows = np.concatenate([np.arange(own.start, own.stop) for _, own in runs])
        return PlainColumns(
            [name for one, _ in runs for name in one.names],
            np.concatenate([one.centres[:, 0] for one, _ in runs]),
            rows,
            np.delete(np.arange(1, self.height), rows - 1),
        )

    def run(self, frame: Frame, size: int, codes: Codes, plain: bool = True) -> Floats:
        """Unless `plain`, the rows of the `plain_columns` are not written."""
        buffer = np.empty((self.height, size))
        buffer[0] = 1
        for factor, rows in self._block_writes:
            if isinstance(factor, Category):
                factor.write_codes(joint_codes((factor,), frame, codes), buffer[rows])
            elif plain or not isinstance(factor, SideBySide):
                factor.write(frame, buffer[rows])
        for out, left, right in self.multiplications:
            np.multiply(buffer[left], buffer[right], buffer[out])
        return buffer


def joint_codes(categories: Sequence[Category], frame: Frame, known: Codes) -> Ints:
    """One code a row for the combination of its levels. `known` keeps each category's own."""
    *leading, last = categories
    codes = known.get(last.of)
    if codes is None:
        codes = known[last.of] = last.codes(frame)
    return joint_codes(leading, frame, known) * (last.unknown + 1) + codes if leading else codes


def _writes(layout: Layout) -> list[tuple[Factor, slice]]:
    writes = []
    for factor, number in layout.factors.items():
        if own := [layout.place(((number, row),)) for row in range(factor.width)]:
            writes.append((factor, slice(own[0], own[-1] + 1)))
    return writes


def _multiplications(layout: Layout) -> list[tuple[slice, int, slice]]:
    """(out, left, right): a product is the one without its last atom, times that atom."""
    rows = layout.rows
    for atoms in list(rows):
        for length in range(2, len(atoms)):
            layout.place(atoms[:length])
    # Neighbouring products with one left side (a·a, a·b, a·c) take a single multiplication.
    runs: list[list[int]] = []
    for atoms in sorted((atoms for atoms in rows if len(atoms) > 1), key=len):
        out, left, right = rows[atoms], rows[atoms[:-1]], rows[atoms[-1:]]
        if runs and runs[-1][:3] == [out - runs[-1][3], left, right - runs[-1][3]]:
            runs[-1][3] += 1
        else:
            runs.append([out, left, right, 1])
    return [(slice(o, o + n), left, slice(r, r + n)) for o, left, r, n in runs]
