"""A block of rows of the design matrix H, and the products that a pass takes with it.

A block stores H in *slots*. The dense slots come first, each with a value for every row, and slot 0
is all ones. A category with many levels is stored as one code for each row, and has a slot for each
level. `Design.expansion` maps slots to features. So a pass over a thousand levels costs about as
much as a pass over one number.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, islice

import numpy as np
from scipy import sparse

from app.core.linalg.matrices import Matrix, indicators
from app.core.table import Floats, Ints

_GROUP = 128


@dataclass(slots=True)
class Coded:
    """Row i holds `values[i]` (1 when None) in slot `slots.start + codes[i]`, and 0 in the rest."""

    slots: slice
    codes: Ints
    values: Floats | None

    @property
    def size(self) -> int:
        return int(self.slots.stop - self.slots.start)

    def sums(self, weights: Floats | None) -> Floats:
        return np.bincount(self.codes, _product(weights, self.values), self.size).astype(
            float, copy=False
        )

    def sums_of(self, vectors: Floats) -> Floats:
        """Returns the weighted sums by level for each row of `vectors`."""
        if vectors.size < 50_000:
            return np.array([self.sums(vector) for vector in vectors])
        return np.asarray((indicators(self.codes, self.size, self.values).T @ vectors.T).T)


@dataclass(slots=True)
class Corners:
    """The interpolation weights of each row on the corners of its cell in each smooth's grid.

    Row i holds `values[k, i]` in slot `places[k, i]` for each k, and 0 in the other `slots`.
    """

    slots: slice
    places: Ints
    values: Floats

    def times(self, coefficients: Floats) -> Floats:
        if self.places.shape[1] == 1:
            return np.asarray(coefficients.take(self.places[:, 0], axis=1).dot(self.values))
        if len(coefficients) == 1:
            return np.asarray(np.einsum("ij,ij->j", coefficients.take(self.places), self.values))[
                None
            ]
        return np.asarray(self.matrix() @ coefficients.T).T

    def sums_of(self, vectors: Floats) -> Floats:
        if len(vectors) == 1:
            sums = np.bincount(
                self.places.ravel(), (self.values * vectors).ravel(), self.slots.stop
            )
            return np.asarray(sums[None, self.slots], float)
        return np.asarray(self.matrix().T @ vectors.T).T[:, self.slots]

    def matrix(self) -> sparse.csr_array:
        count, rows = self.places.shape
        entries = self.values.T.ravel(), self.places.T.ravel(), count * np.arange(rows + 1)
        return sparse.csr_array(entries, (rows, self.slots.stop))


@dataclass(slots=True)
class Block:
    dense: Floats
    coded: list[Coded]
    # Absorbed effects are part of η but have no column in H, so each row carries their sum.
    level_effects: Floats | None = None
    # The smooths take the last slots, and `cross_products` leaves them out.
    corners: Corners | None = None

    @property
    def size(self) -> int:
        return int(self.dense.shape[1])

    def values_held(self) -> int:
        """Estimates the memory that caching this block takes, as a number of doubles."""
        owner = self.dense if self.dense.base is None else self.dense.base
        corners = 0 if self.corners is None else 2 * self.corners.values.size
        return owner.size + len(self.coded) * self.size + corners

    def times(self, coefficients: Floats) -> Floats:
        """Returns H·w for each row w: (outputs × slots) gives (outputs × rows)."""
        result = self.dense_times(coefficients)
        for coded in self.coded:
            if len(coefficients) == 1:
                picked = coefficients[0, coded.slots].take(coded.codes)
            else:  # Slicing several outputs' coefficients first would make `take` copy them.
                picked = coefficients.take(coded.codes + coded.slots.start, axis=1)
            result += picked if coded.values is None else picked * coded.values
        if self.corners is not None:
            result += self.corners.times(coefficients)
        return result

    def transposed_times(self, vectors: Floats) -> Floats:
        """Returns Hᵀ·v for each row v: (outputs × rows) gives (outputs × slots)."""
        dense = self.dense_sums(vectors)
        sparse_sums = [
            one.sums_of(vectors) for one in (*self.coded, self.corners) if one is not None
        ]
        return np.hstack([dense, *sparse_sums]) if sparse_sums else dense

    def dense_times(self, coefficients: Floats) -> Floats:
        return matrix_product(coefficients[:, : len(self.dense)], self.dense)

    def dense_sums(self, vectors: Floats) -> Floats:
        return matrix_product(vectors, self.dense.T)

    def scaled(self, factors: Floats | None) -> Floats:
        """Returns the dense slots with each row of H times its factor. `by_slot` orders them."""
        return self.dense if factors is None else self.dense * factors

    def by_slot(self, piece: Floats) -> Floats:
        """Reorders the rows of `piece` from the order of `scaled` to the order of the slots."""
        return piece

    def squared_lengths(self, matrix: Floats) -> Floats:
        """Returns ‖`matrix`·h‖² for each row h of H."""
        most = max(1_000_000 // max(len(matrix), 1), 1)
        if self.size > most:
            pieces = (self.take(slice(row, row + most)) for row in range(0, self.size, most))
            return np.concatenate([piece.squared_lengths(matrix) for piece in pieces])
        images = self.times(matrix)
        lengths: Floats = np.einsum("ij,ij->j", images, images)
        return lengths

    def squared(self) -> "Block":
        """Returns the block with each entry squared."""
        coded = [
            Coded(one.slots, one.codes, None if one.values is None else one.values**2)
            for one in self.coded
        ]
        return Block(self.dense**2, coded)

    def scaled_rows(self, factors: Floats) -> list[Matrix]:
        """Returns each row of H times its factor, as pieces for `Linear.of_rows`."""
        pieces: list[Matrix] = [np.multiply(self.dense.T, factors[:, None], order="C")]
        for coded in self.coded:
            pieces.append(indicators(coded.codes, coded.size, _product(factors, coded.values)))
        if (corners := self.corners) is not None:
            pieces.append(sparse.diags_array(factors) @ corners.matrix()[:, corners.slots])
        return pieces

    def cross_products(self, weights: Floats | None) -> list[Floats]:
        """Returns the pieces of Hᵀ·diag(`weights`)·H, which add up over blocks for `assemble`."""
        if weights is not None and weights.min(initial=0) < 0:
            pieces = [-piece for piece in self.cross_products(np.maximum(-weights, 0))]
            if weights.max() <= 0:
                return pieces
            return [*map(np.add, pieces, self.cross_products(np.maximum(weights, 0)))]
        root = None if weights is None else np.sqrt(weights)
        dense = self.scaled(root)
        pieces = [self.by_slot(self.by_slot(matrix_product(dense, dense.T)).T)]
        # Each sparse product reads the dense side row by row, so that is laid out only once.
        dense = np.asfortranarray(dense) if len(self.coded) > 1 else dense
        for coded in self.coded:
            weighted = Coded(coded.slots, coded.codes, _product(root, coded.values))
            pieces.append(self.by_slot(weighted.sums_of(dense)))
        by_level = {
            one.slots.start: sums[0] for one, sums in zip(self.coded, pieces[1:], strict=True)
        }
        for first, second in combinations_with_replacement(self.coded, 2):
            both = _product(weights, second.values)
            if first is second and first.values is None:
                pieces.append(by_level[first.slots.start].copy())
            elif first.codes is second.codes:
                pieces.append(first.sums(both))
            else:
                pairs = first.codes * second.size + second.codes
                cells = Coded(slice(0, first.size * second.size), pairs, first.values)
                pieces.append(cells.sums(both).reshape(first.size, second.size))
        return pieces

    def each_cross_products(self, weightings: Iterator[Floats]) -> list[Floats]:
        """Returns `cross_products` under each weighting. Many classes need thousands of them."""
        group, width = list(islice(weightings, _GROUP)), len(self.dense)
        if len(group) < 15 or self.coded or width > 40:
            return [piece for own in chain(group, weightings) for piece in self.cross_products(own)]
        # Each pair of slots is multiplied once, and a matrix product sums them for a whole group.
        pairs = np.vstack([row * self.dense[j:] for j, row in enumerate(self.dense)])
        (upper, lower), pieces = np.triu_indices(width), []
        while group:
            grams = np.empty((len(group), width, width))
            grams[:, upper, lower] = grams[:, lower, upper] = np.array(group) @ pairs.T
            pieces += list(grams)
            group = list(islice(weightings, _GROUP))
        return pieces

    @staticmethod
    def joined(blocks: "Sequence[Block]") -> "Block":
        coded = [
            Coded(
                same[0].slots,
                np.hstack([one.codes for one in same]),
                None if same[0].values is None else np.hstack([one.values for one in same]),
            )
            for same in zip(*(block.coded for block in blocks), strict=True)
        ]
        effects = [block.level_effects for block in blocks if block.level_effects is not None]
        dense = np.hstack([block.dense for block in blocks])
        return Block(dense, coded, np.hstack(effects) if effects else None)

    def take(self, rows: slice | Ints) -> "Block":
        corners = self.corners
        return Block(
            self.dense[:, rows],
            [
                Coded(one.slots, one.codes[rows], None if one.values is None else one.values[rows])
                for one in self.coded
            ],
            None if self.level_effects is None else self.level_effects[rows],
            corners and Corners(corners.slots, corners.places[:, rows], corners.values[:, rows]),
        )


@dataclass(frozen=True, slots=True)
class Linear:
    """Linear functions of a design's features, laid out for quick products with its blocks.

    `Design.linear` makes one. Only this package knows the layout, so only it reads `by_slot`.
    """

    by_slot: Floats

    def __call__(self, block: Block) -> Floats:
        """Returns each function's value in each row: (functions × rows)."""
        return block.times(self.by_slot)

    def __len__(self) -> int:
        return len(self.by_slot)

    def combined(self, weights: Floats) -> "Linear":
        """Returns a weighted sum of the functions for each row of `weights`."""
        return Linear(weights.dot(self.by_slot))

    def squared_norms(self, block: Block) -> Floats:
        """Returns the sum of the functions' squared values for each row."""
        return block.squared_lengths(self.by_slot)

    def of_rows(self, pieces: Sequence[Matrix]) -> Floats:
        """Evaluates the functions on `Block.scaled_rows`, or sums of them: (rows × functions)."""
        if len(pieces) == 1:
            return np.asarray(pieces[0] @ self.by_slot.T[: pieces[0].shape[1]])
        ends = np.cumsum([piece.shape[1] for piece in pieces])
        parts = zip(pieces, np.split(self.by_slot.T, ends[:-1]), strict=True)
        return np.asarray(sum(piece @ own for piece, own in parts))


def assemble(pieces: list[Floats], coded: list[slice]) -> Floats:
    """Builds the (slots × slots) matrix from the summed pieces of `Block.cross_products`."""
    if not coded:
        return pieces[0]
    dense = slice(0, len(pieces[0]))
    places = [(dense, dense), *((dense, slots) for slots in coded)]
    places += combinations_with_replacement(coded, 2)
    matrix = np.zeros((coded[-1].stop,) * 2)
    for (rows, columns), piece in zip(places, pieces, strict=True):
        if piece.ndim == 1:
            np.fill_diagonal(matrix[rows, columns], piece)
            np.fill_diagonal(matrix[columns, rows], piece)
        else:
            matrix[rows, columns], matrix[columns, rows] = piece, piece.T
    return matrix


def matrix_product(left: Floats, right: Floats) -> Floats:
    if len(left) == 2 and right.size > 50_000:
        # BLAS repacks both sides of a matrix product, which costs more than it saves for two rows.
        return np.array([matrix_product(row[None], right)[0] for row in left])
    # `dot` has less overhead than `@` and releases the GIL, but it copies a non-contiguous array.
    product: Floats = left.dot(right) if right.flags.forc else left @ right
    return product


def _product(first: Floats | None, second: Floats | None) -> Floats | None:
    if first is None or second is None:
        return second if first is None else first
    return first * second
