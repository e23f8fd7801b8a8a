"""Terms compiled to a short program that writes a block of H from a block of raw rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy import sparse

from app.core.features.block import Block, Coded, assemble
from app.core.features.expressions import Expression
from app.core.features.factors import Category, Factor, Network
from app.core.features.side_by_side import side_by_side
from app.core.features.single_row import SingleRow
from app.core.features.terms import Term
from app.core.table import Floats, Frame, Ints

# Up to here, indicators in the matrix product are quicker than sums by code.
MAX_DENSE_LEVELS = 24
BLOCK_VALUES = 4_000_000

# A row of one factor, as (the factor's number, the row); and a product of such rows, sorted.
Atom: TypeAlias = tuple[int, int]
Product: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class _CodedProduct:
    slots: slice
    categories: tuple[Category, ...]
    multiplier: Product


class Design:
    """H = (a block's slots) · `expansion`.

    `mixes` replaces features by combinations of features: column j of the matrix stands in for
    feature `places[j]`. That is how nearly collinear features are straightened out.
    """

    def __init__(self, terms: Sequence[Term], mixes: tuple[Ints, Floats] | None = None) -> None:
        self.terms = terms
        self._factors: dict[Factor, int] = {}
        # Where each product lies in the buffer: first the slots, then the scratch rows.
        self._rows: dict[Product, int] = {(): 0}
        entries: list[tuple[int, int]] = []
        wide: list[tuple[Term, int]] = []
        self.width = 0
        for term in terms:
            if (
                math.prod(f.width for f in term.factors if isinstance(f, Category))
                > MAX_DENSE_LEVELS
            ):
                wide.append((term, self.width))
            else:
                for feature, atoms in enumerate(self._products(term.factors), self.width):
                    entries.append((self._rows.setdefault(atoms, len(self._rows)), feature))
            self.width += term.width

        self._mixed = slice(len(self._rows), len(self._rows) + (len(mixes[0]) if mixes else 0))
        self._rows |= {((-1, row),): row for row in range(self._mixed.start, self._mixed.stop)}
        self.slots = self._mixed.stop
        self._coded: list[_CodedProduct] = []
        slots, features = np.array(entries, np.intp).reshape(-1, 2).T
        triples: list[tuple[Floats, Ints, Ints]] = [(np.ones(len(entries)), slots, features)]
        for term, start in wide:
            triples += self._code(term, start)
        values, slots, features = map(np.concatenate, zip(*triples, strict=True))
        self.expansion = sparse.csr_array((values, (slots, features)), (self.slots, self.width))
        self._slots_are_features = (
            not mixes and self.slots == self.width and np.array_equal(slots, features)
        )
        self._mixing = None if mixes is None else self._mix(*mixes)
        self._writes, self._multiplications = self._schedule()
        self._block_writes = side_by_side(self._writes)
        fan_in = sum(factor.fan_in for factor in self._factors if isinstance(factor, Network))
        self.block_rows = max(BLOCK_VALUES // (len(self._rows) + fan_in), 2_048)

    def block(self, frame: Frame, size: int, codes: dict[Expression, Ints] | None = None) -> Block:
        """`codes` collects each category's codes, for a caller that looks for unknown levels."""
        codes = {} if codes is None else codes
        buffer = np.empty((len(self._rows), size))
        buffer[0] = 1
        for factor, rows in self._single_row.other_writes if size == 1 else self._block_writes:
            if isinstance(factor, Category):
                factor.write_codes(_codes((factor,), frame, codes), buffer[rows])
            else:
                factor.write(frame, buffer[rows])
        if size == 1:
            self._single_row.finish(frame, buffer)
        else:
            for out, left, right in self._multiplications:
                np.multiply(buffer[left], buffer[right], buffer[out])
        block = Block(buffer[: self._mixed.stop], [])
        for one in self._coded:
            values = buffer[self._rows[one.multiplier]] if one.multiplier else None
            block.coded.append(Coded(one.slots, _codes(one.categories, frame, codes), values))
        if self._mixing is not None:
            buffer[self._mixed] = 0
            buffer[self._mixed] = block.times(self._mixing)
        return block

    @cached_property
    def _single_row(self) -> SingleRow:
        return SingleRow(self._writes, self._multiplications)

    def to_slots(self, weights: Floats) -> Floats:
        """Weights on the features, one output a row, as weights on the slots."""
        if self._slots_are_features:
            return np.ascontiguousarray(weights)
        return np.ascontiguousarray((self.expansion @ weights.T).T)

    def to_features(self, sums: Floats) -> Floats:
        """`Block.transposed_times`, by feature."""
        return sums if self._slots_are_features else np.asarray(sums @ self.expansion)

    def grams(self, pieces: list[Floats]) -> list[Floats]:
        """Hᵀ·diag(weights)·H for each set of weights, from their `Block.cross_products` in turn."""
        coded = [one.slots for one in self._coded]
        each = math.comb(len(coded) + 2, 2)
        by_slot = (assemble(pieces[i : i + each], coded) for i in range(0, len(pieces), each))
        if self._slots_are_features:
            return list(by_slot)
        transposed = self.expansion.T
        return [np.asarray(transposed @ (transposed @ matrix).T) for matrix in by_slot]

    def matrix(self, frame: Frame, size: int) -> Floats:
        """The features written out in full, one a row. For a few rows only."""
        block = self.block(frame, size)
        by_slot = np.zeros((self.slots, size))
        by_slot[: len(block.dense)] = block.dense
        for coded in block.coded:
            values = 1 if coded.values is None else coded.values
            by_slot[coded.slots.start + coded.codes, np.arange(size)] = values
        return np.asarray(self.expansion.T @ by_slot)

    def _products(self, factors: Sequence[Factor]) -> list[Product]:
        numbers = [self._factors.setdefault(factor, len(self._factors)) for factor in factors]
        atoms = [
            [(n, row) for row in range(f.width)] for n, f in zip(numbers, factors, strict=True)
        ]
        return [tuple(sorted(choice)) for choice in product(*atoms)]

    def _code(self, term: Term, start: int) -> list[tuple[Floats, Ints, Ints]]:
        """Gives a wide term its slots, and returns its entries of `expansion`."""
        coded = [place for place, f in enumerate(term.factors) if isinstance(f, Category)]
        categories = tuple(f for f in term.factors if isinstance(f, Category))
        others = [f for f in term.factors if not isinstance(f, Category)]
        codings = [category.coding for category in categories]
        coding = reduce(lambda a, b: sparse.coo_array(sparse.kron(a, b, format="coo")), codings)
        features = np.arange(start, start + term.width).reshape([f.width for f in term.factors])
        features = np.moveaxis(features, coded, range(len(coded))).reshape(coding.shape[1], -1)
        entries: list[tuple[Floats, Ints, Ints]] = []
        for column, multiplier in enumerate(self._products(others)):
            slots = slice(self.slots, self.slots + coding.shape[0])
            self._coded.append(_CodedProduct(slots, categories, multiplier))
            entries.append((coding.data, slots.start + coding.row, features[coding.col, column]))
            self.slots = slots.stop
        return entries

    def _mix(self, places: Ints, combinations: Floats) -> Floats:
        mixing = self.to_slots(combinations.T)
        untouched = np.ones(self.width)
        untouched[places] = 0
        rows = np.arange(self._mixed.start, self._mixed.stop)
        replaced = sparse.csr_array((np.ones(len(rows)), (rows, places)), self.expansion.shape)
        self.expansion = sparse.csr_array(self.expansion @ sparse.diags_array(untouched) + replaced)
        return mixing

    def _schedule(self) -> tuple[list[tuple[Factor, slice]], list[tuple[slice, int, slice]]]:
        """Which rows each factor writes, and the multiplications that make the products."""
        rows, writes = self._rows, []
        for factor, number in self._factors.items():
            own = [rows.setdefault(((number, row),), len(rows)) for row in range(factor.width)]
            if own:
                writes.append((factor, slice(own[0], own[-1] + 1)))
        for atoms in [*rows, *(one.multiplier for one in self._coded)]:
            for length in range(2, len(atoms) + 1):
                rows.setdefault(atoms[:length], len(rows))
        # Neighbouring products with one left side (a·a, a·b, a·c) take a single multiplication.
        runs: list[list[int]] = []
        for atoms in sorted((atoms for atoms in rows if len(atoms) > 1), key=len):
            out, left, right = rows[atoms], rows[atoms[:-1]], rows[atoms[-1:]]
            if runs and runs[-1][:3] == [out - runs[-1][3], left, right - runs[-1][3]]:
                runs[-1][3] += 1
            else:
                runs.append([out, left, right, 1])
        return writes, [(slice(o, o + n), left, slice(r, r + n)) for o, left, r, n in runs]


def _codes(categories: Sequence[Category], frame: Frame, known: dict[Expression, Ints]) -> Ints:
    """One code a row for the combination of its levels."""
    *leading, last = categories
    codes = known.get(last.of)
    if codes is None:
        codes = known[last.of] = last.codes(frame)
    return _codes(leading, frame, known) * (last.unknown + 1) + codes if leading else codes
