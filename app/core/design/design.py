"""Compiles a list of terms into the steps that turn raw rows into a block of H."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from scipy import sparse

from app.core.data.batches import Batch, even_slices
from app.core.design.block import Block, Coded, Linear, assemble
from app.core.design.in_place import InPlaceBlock
from app.core.design.interpolation import Interpolation
from app.core.design.program import Codes, Layout, PlainColumns, Product, Program, joint_codes
from app.core.design.side_by_side import SideBySide, side_by_side
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, multiplied_numbers, smooth_of
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Frame, Ints

# Up to this many levels, dense indicator columns are quicker than sums by code.
MAX_DENSE_LEVELS = 8
# A block of this size stays in the processor's cache between being written and being used.
BLOCK_VALUES = 500_000

# Entries of `Design.expansion` are given as their values, slots and features.
_Entries: TypeAlias = tuple[Floats, Ints, Ints]


def block_rows_for(values_a_row: int) -> int:
    return max(BLOCK_VALUES // values_a_row, 2_048)


def _has_many_levels(term: Term) -> bool:
    levels = 1
    for factor in term.factors:
        if isinstance(factor, Category):
            levels *= factor.width
    return levels > MAX_DENSE_LEVELS


@dataclass(frozen=True)
class _CodedProduct:
    slots: slice
    categories: tuple[Category, ...]
    multiplier: Product


class Design:
    """Computes blocks of the design matrix H from raw rows.

    H is a block's slots times the sparse matrix `expansion`. With a `reorthogonalization` M, the
    blocks hold H·M, in which nearly collinear features are replaced by their residual columns.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        reorthogonalization: Reorthogonalization | None = None,
        level_effects: Sequence[LevelEffects] = (),
    ) -> None:
        self.terms, self.level_effects, self.width = terms, level_effects, 0
        self.reorthogonalization = (
            reorthogonalization if reorthogonalization and reorthogonalization.changes else None
        )
        self._layout = layout = Layout(multiplied_numbers(terms))
        wide: list[tuple[Term, int]] = []
        # Each dense feature is listed in `features`, and its slot at the same place in `slots`.
        features: list[int] = []
        slots: list[int] = []
        # Each smooth is listed with the slice of its features.
        self.smooths: list[tuple[Smooth, slice]] = []
        for term in side_by_side(terms):
            if isinstance(term, SideBySide):
                slots += layout.place_run(term)
                features += range(self.width, self.width + term.width)
            elif smooth := smooth_of(term):
                self.smooths.append((smooth, slice(self.width, self.width + term.width)))
            elif _has_many_levels(term):
                wide.append((term, self.width))
            else:
                slots += map(layout.place, layout.products(term.factors))
                features += range(self.width, self.width + term.width)
            self.width += term.width

        self._residual_slots = layout.reserve(
            len(reorthogonalization.places) if reorthogonalization else 0
        )
        self.slots: int = self._residual_slots.stop
        self._coded: list[_CodedProduct] = []
        self._entries: list[_Entries] = [
            (np.ones(len(slots)), np.array(slots, np.intp), np.array(features, np.intp))
        ]
        for term, start in wide:
            self._entries += self._code(term, start)
        self._slots_are_features = self.slots == self.width == len(slots) and slots == features
        self._expanded = self.slots
        self._residual_combinations = (
            self._reorthogonalize(*self.reorthogonalization) if self.reorthogonalization else None
        )
        self.program = Program(layout)
        self.values_a_row = self.program.values_a_row
        self.interpolation = None
        if self.smooths:
            self.interpolation = Interpolation([smooth for smooth, _ in self.smooths], self.slots)
            self.slots = self.interpolation.slots.stop
            self.values_a_row += 2 * len(self.interpolation.owners)
        self.block_rows = block_rows_for(self.values_a_row)

    @cached_property
    def expansion(self) -> sparse.csr_array:
        """The sparse (slots × features) map. It omits the smooths, which map their own slots."""
        values, slots, features = map(np.concatenate, zip(*self._entries, strict=True))
        return sparse.csr_array((values, (slots, features)), (self._expanded, self.width))

    @property
    def dense_slots(self) -> int:
        return int(self._residual_slots.stop)

    @property
    def coded_slots(self) -> list[slice]:
        return [one.slots for one in self._coded]

    @property
    def coded_products(self) -> list[tuple[_CodedProduct, int]]:
        """Each coded term, with the row of the program's buffer that holds its multiplier."""
        return [(one, self._layout.rows[one.multiplier]) for one in self._coded]

    def block(self, frame: Frame, size: int, codes: Codes | None = None) -> Block:
        """Computes a block. `codes` collects each category's codes, to reveal unknown levels."""
        codes = {} if codes is None else codes
        buffer = self.program.run(frame, size, codes)
        return self._completed(Block(buffer[: self._residual_slots.stop], []), buffer, frame, codes)

    def block_in_place(self, rows: Batch) -> Block:
        """Returns a block that avoids copies. Use it for products, and do not read `dense`."""
        if not (rows.size > 1_000 and rows.is_run and (plain := self._plain)):
            return self.block(rows, rows.size)
        order, views, span = rows.runs(plain.names)
        codes, others = Codes(), plain.other_rows
        written = np.empty((0, rows.size))
        if len(others):
            written = self.program.run(rows, rows.size, codes, plain=False)[others]
        ends = [*accumulate(map(len, views), initial=1)]
        block = InPlaceBlock(
            written,
            [],
            views=[*zip(map(slice, ends, ends[1:]), views, strict=True)],
            centres=np.append(0, plain.centres[order]),
            slots=np.concatenate([[0], plain.rows[order], others]),
            span=span,
        )
        return self._completed(block, written, rows, codes)

    @cached_property
    def _plain(self) -> PlainColumns | None:
        """The columns that need no copy, or None if some other feature is computed from them."""
        reused = self._residual_combinations is not None or any(
            one.multiplier for one in self._coded
        )
        return None if reused or self.smooths or self.level_effects else self.program.plain_columns

    @property
    def rows_in_place(self) -> int:
        """The rows of an in-place block. It need not fit in the cache, so it can be longer."""
        return self.block_rows * (3 if self._plain else 1)

    def _completed(self, block: Block, buffer: Floats, frame: Frame, codes: Codes) -> Block:
        size = block.size
        for one in self._coded:
            values = buffer[self._layout.rows[one.multiplier]] if one.multiplier else None
            block.coded.append(Coded(one.slots, joint_codes(one.categories, frame, codes), values))
        if self._residual_combinations is not None:
            buffer[self._residual_slots] = 0
            buffer[self._residual_slots] = block.times(self._residual_combinations)
        if self.interpolation is not None:
            block.corners = self.interpolation.run(frame, size, codes)
        for table in self.level_effects:
            codes[table] = table.codes(frame)
            effect, others = table.by_code.take(codes[table]), block.level_effects
            block.level_effects = effect if others is None else effect + others
        return block

    def blocks(self, batch: Batch) -> Iterator[tuple[Block, Batch]]:
        """Yields a batch's blocks, each with its rows. An empty batch has one block."""
        return ((self.block(part, part.size), part) for part in batch.split(self.block_rows))

    def linear(self, coefficients: Floats) -> Linear:
        """Returns a linear function of the features for each row of `coefficients`."""
        if coefficients.size <= BLOCK_VALUES or self.slots == self.dense_slots:
            return Linear(self.to_slots(coefficients))
        # `to_slots` makes several copies, and a covariance's root may take hundreds of MB.
        by_slot = np.empty((len(coefficients), self.slots))
        for rows in even_slices(len(coefficients), BLOCK_VALUES // self.slots + 1):
            by_slot[rows] = self.to_slots(coefficients[rows])
        return Linear(by_slot)

    def picking(self, features: Sequence[int] | Ints) -> Linear:
        """Returns the linear functions whose values are these features."""
        return self.linear(np.equal.outer(features, np.arange(self.width)).astype(float))

    def to_slots(self, coefficients: Floats) -> Floats:
        """Converts coefficients from (outputs × features) to (outputs × slots)."""
        if self._slots_are_features:
            return np.ascontiguousarray(coefficients)
        by_slot = np.ascontiguousarray((self.expansion @ coefficients.T).T)
        tables = [smooth.at_nodes(coefficients[:, features]) for smooth, features in self.smooths]
        return np.hstack([by_slot, *tables]) if tables else by_slot

    def to_features(self, sums: Floats) -> Floats:
        """Converts the sums of `Block.transposed_times` from slots to features."""
        if self.interpolation is None:
            return sums if self._slots_are_features else np.asarray(sums @ self.expansion)
        by_feature = np.asarray(sums[:, : self._expanded] @ self.expansion)
        for (smooth, features), table in zip(self.smooths, self.interpolation.tables, strict=True):
            by_feature[:, features] = smooth.by_feature(sums[:, table])
        return by_feature

    def grams(self, pieces: list[Floats]) -> list[Floats]:
        """Builds Hᵀ·diag(weights)·H for each weighting, from its pieces of cross-products."""
        coded = self.coded_slots
        each = math.comb(len(coded) + 2, 2)
        by_slot = (assemble(pieces[i : i + each], coded) for i in range(0, len(pieces), each))
        if self._slots_are_features:
            return list(by_slot)
        transposed = self.expansion.T
        return [np.asarray(transposed @ (transposed @ matrix).T) for matrix in by_slot]

    def matrix(self, frame: Frame, size: int) -> Floats:
        """Returns the dense (features × rows) matrix. It is meant for a few rows only."""
        block = self.block(frame, size)
        if self._slots_are_features:
            return block.dense
        by_slot = np.zeros((self._expanded, size))
        by_slot[: len(block.dense)] = block.dense
        for coded in block.coded:
            values = 1 if coded.values is None else coded.values
            by_slot[coded.slots.start + coded.codes, np.arange(size)] = values
        features = np.asarray(self.expansion.T @ by_slot)
        for smooth, columns in self.smooths:
            smooth.write(frame, features[columns])
        return features

    def _code(self, term: Term, start: int) -> list[_Entries]:
        """Gives a wide term its slots, and returns its entries of `expansion`."""
        coded = [place for place, f in enumerate(term.factors) if isinstance(f, Category)]
        categories = tuple(f for f in term.factors if isinstance(f, Category))
        others = [f for f in term.factors if not isinstance(f, Category)]
        codings = [category.coding for category in categories]
        coding = reduce(lambda a, b: sparse.coo_array(sparse.kron(a, b, format="coo")), codings)
        features = np.arange(start, start + term.width).reshape([f.width for f in term.factors])
        features = np.moveaxis(features, coded, range(len(coded))).reshape(coding.shape[1], -1)
        entries: list[_Entries] = []
        for column, multiplier in enumerate(self._layout.products(others)):
            slots = slice(self.slots, self.slots + coding.shape[0])
            self._coded.append(_CodedProduct(slots, categories, multiplier))
            entries.append((coding.data, slots.start + coding.row, features[coding.col, column]))
            self.slots = slots.stop
            if len(multiplier) > 1:
                self._layout.place(multiplier)
        return entries

    def _reorthogonalize(self, places: Ints, combinations: Floats) -> Floats:
        """Points the features at `places` to their residual slots, and returns what fills those."""
        by_slot = self.to_slots(combinations.T)
        untouched = np.ones(self.width)
        untouched[places] = 0
        rows = np.arange(self._residual_slots.start, self._residual_slots.stop)
        replaced = sparse.csr_array((np.ones(len(rows)), (rows, places)), self.expansion.shape)
        self.expansion = sparse.csr_array(self.expansion @ sparse.diags_array(untouched) + replaced)
        return by_slot
