"""Solves DᵀWD·a = b, the normal equations of absorbed effects, where D holds the indicators.

The grouping with the most levels has a diagonal block A, so it is eliminated exactly. That leaves
the Schur complement S = C − BᵀA⁻¹B for the other groupings, which is solved by preconditioned
conjugate gradients. B is the table of the pairs of levels that occur, so the iterations never read
the rows.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from app.core.data.batches import even_slices
from app.core.design.panel import Grouping
from app.core.linalg.conjugate_gradients import Operator, banded_inverse, conjugate_gradients
from app.core.linalg.matrices import indicators
from app.core.progress import Progress
from app.core.table import Floats

_PAIRS_A_TASK = 2**18
# Well-connected levels converge within this many iterations of the Jacobi preconditioner.
_FIRST_ITERATIONS = 30
_MAX_ITERATIONS = 100_000


class LevelEquations:
    def __init__(self, groupings: Sequence[Grouping], weights: Floats, executor: Executor) -> None:
        """The first of the `groupings` must be the one with the most levels."""
        first, *others = groupings
        self._schur = _SchurComplement(first, others, weights, executor) if others else None
        self._inverse_totals = (
            self._schur.inverse_totals
            if self._schur
            else _reciprocal(np.bincount(first.codes, weights, first.size).astype(float))
        )

    @cached_property
    def variances(self) -> Floats:
        """The variance of each level's effect if the others were known, which is 1 / its weight."""
        if self._schur is None:
            return self._inverse_totals
        return np.append(self._inverse_totals, _reciprocal(self._schur.totals))

    def solve(
        self, sums: Floats, tolerances: Floats, start: Floats | None, progress: Progress
    ) -> tuple[Floats, bool]:
        """Returns a solution a for each row b of `sums`, and whether D·a met the tolerances."""
        first, schur = len(self._inverse_totals), self._schur
        means = sums[:, :first] * self._inverse_totals
        if schur is None:
            return means, True
        right_side = sums[:, first:].T - schur.links.T @ means.T
        guess = np.zeros(right_side.shape) if start is None else start[:, first:].T
        effects, converged = schur.solve(right_side, guess, tolerances, progress)
        means -= (schur.links @ effects).T * self._inverse_totals
        return np.hstack([means, effects.T]), converged


class _SchurComplement:
    """S = C − BᵀA⁻¹B, where C is `_among`, B is `links` and A⁻¹ is diag(`inverse_totals`)."""

    def __init__(
        self, first: Grouping, others: Sequence[Grouping], weights: Floats, executor: Executor
    ) -> None:
        tables = [_pairs(first, other, weights) for other in others]
        self.links = links = tables[0] if len(others) == 1 else sparse.hstack(tables, "csr")
        self.inverse_totals = _reciprocal(tables[0] @ np.ones(others[0].size))
        self.totals = links.T @ np.ones(first.size)
        self._among, self._executor = _among(others, weights, self.totals), executor

        squares = sparse.csr_array((links.data**2, links.indices, links.indptr), links.shape)
        diagonal = self.totals - squares.T @ self.inverse_totals
        # If the first grouping spans a level, that level's diagonal entry is only rounding error.
        self._jacobi = _reciprocal(diagonal * (diagonal > 1e-14 * self.totals))[:, None]

        # `_work` is the cost of forming S, counted in products with the unformed S.
        widths = np.diff(links.indptr).astype(float)
        self._work = widths @ widths / links.nnz
        self._times = self._formed.dot if self._work <= 4 else self._matrix_free_product()

    def solve(
        self, right_side: Floats, guess: Floats, tolerances: Floats, progress: Progress
    ) -> tuple[Floats, bool]:
        iterate = partial(
            conjugate_gradients,
            right_side=right_side,
            sizes=self.totals,
            tolerances=tolerances,
            progress=progress,
        )
        times = self._times
        preconditioner: Operator = partial(np.multiply, self._jacobi)
        effects, converged = iterate(
            times, preconditioner, guess=guess, max_iterations=_FIRST_ITERATIONS
        )
        if converged:
            return effects, True
        if self._work <= 30:
            # Levels linked only to their neighbours converge slowly, but they make S banded.
            times, preconditioner = self._formed.dot, self._banded or preconditioner
        return iterate(times, preconditioner, guess=effects, max_iterations=_MAX_ITERATIONS)

    @cached_property
    def _formed(self) -> sparse.csr_array:
        through = self.links.T.tocsr() @ (self.links * self.inverse_totals[:, None]).tocsr()
        return sparse.csr_array(self._among - through)

    @cached_property
    def _banded(self) -> Operator | None:
        return banded_inverse(self._formed, self.totals)

    def _matrix_free_product(self) -> Operator:
        """Returns a function that multiplies by S on several threads, without forming it."""
        links, among, size = self.links, self._among, len(self.inverse_totals)
        levels_per_task = size * max(_PAIRS_A_TASK, 8 * links.shape[1]) // links.nnz + 1
        pieces = [
            (links[levels], self.inverse_totals[levels, None])
            for levels in even_slices(size, levels_per_task)
        ]
        each = map if len(pieces) == 1 else self._executor.map

        def through(vectors: Floats, piece: tuple[sparse.csr_array, Floats]) -> Floats:
            means = piece[0] @ vectors
            means *= piece[1]
            return np.asarray(piece[0].T @ means)

        return lambda vectors: among @ vectors - sum(each(partial(through, vectors), pieces))


def _pairs(rows: Grouping, columns: Grouping, weights: Floats) -> sparse.csr_array:
    """Returns the total weight of each pair of levels. A pair may have several entries."""
    by_level = indicators(rows.codes, rows.size, weights).tocsc()
    entries = by_level.data, columns.codes.take(by_level.indices), by_level.indptr
    pairs = sparse.csr_array(entries, (rows.size, columns.size))
    # Adding up a pair's entries takes a sort, which pays only if many are repeated.
    sampled = pairs[np.arange(0, rows.size, rows.size // 300 + 1)]
    count = sampled.nnz
    sampled.sum_duplicates()
    if sampled.nnz < 0.8 * count:
        pairs.sum_duplicates()
    return pairs


def _among(groupings: Sequence[Grouping], weights: Floats, totals: Floats) -> sparse.csr_array:
    """Returns DᵀWD for these groupings. Its diagonal is `totals`."""
    diagonal = sparse.diags_array(totals, format="csr")
    if len(groupings) == 1:
        return diagonal
    upper = sparse.block_array(
        [
            [
                _pairs(one, other, weights) if i < j else sparse.csr_array((one.size, other.size))
                for j, other in enumerate(groupings)
            ]
            for i, one in enumerate(groupings)
        ]
    )
    return sparse.csr_array(diagonal + upper + upper.T)


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, np.zeros(len(values)), where=values > 0)
