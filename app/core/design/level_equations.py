"""The normal equations of the levels' effects, DᵀWD·a = b, with D the levels' indicators.

The grouping with the most levels has a diagonal block, so it is summed out exactly. What is left
for the others, S·a = r, is solved by conjugate gradients. They work on the table of the pairs of
levels that occur, and never touch the rows.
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
# Levels that many rows link take fewer iterations than this.
_FIRST_ITERATIONS = 30
_MAX_ITERATIONS = 100_000


class LevelEquations:
    def __init__(self, groupings: Sequence[Grouping], weights: Floats, executor: Executor) -> None:
        """`groupings` begin with the one of most levels."""
        first, *others = groupings
        self._rest = _Reduced(first, others, weights, executor) if others else None
        self._shares = (
            self._rest.shares
            if self._rest
            else _reciprocal(np.bincount(first.codes, weights, first.size).astype(float))
        )

    @cached_property
    def variances(self) -> Floats:
        """1 over each level's weight: the variance of its effect if the others were known."""
        if self._rest is None:
            return self._shares
        return np.append(self._shares, _reciprocal(self._rest.totals))

    def solve(
        self, sums: Floats, tolerances: Floats, start: Floats | None, progress: Progress
    ) -> tuple[Floats, bool]:
        """An a for each row b of `sums`, and whether D·a is within its tolerance."""
        first, rest = len(self._shares), self._rest
        means = sums[:, :first] * self._shares
        if rest is None:
            return means, True
        wanted = sums[:, first:].T - rest.links.T @ means.T
        guess = np.zeros(wanted.shape) if start is None else start[:, first:].T
        effects, converged = rest.solve(wanted, guess, tolerances, progress)
        means -= (rest.links @ effects).T * self._shares
        return np.hstack([means, effects.T]), converged


class _Reduced:
    """S = `among` − `links`ᵀ·diag(`shares`)·`links`, over the levels of the other groupings."""

    def __init__(
        self, first: Grouping, others: Sequence[Grouping], weights: Floats, executor: Executor
    ) -> None:
        tables = [_pairs(first, other, weights) for other in others]
        self.links = links = tables[0] if len(others) == 1 else sparse.hstack(tables, "csr")
        self.shares = _reciprocal(tables[0] @ np.ones(others[0].size))
        self.totals = links.T @ np.ones(first.size)
        self._among, self._executor = _among(others, weights, self.totals), executor

        squares = sparse.csr_array((links.data**2, links.indices, links.indptr), links.shape)
        diagonal = self.totals - squares.T @ self.shares
        # The first grouping spans a level that nothing links, and leaves it only rounding.
        self._jacobi = _reciprocal(diagonal * (diagonal > 1e-14 * self.totals))[:, None]

        # What forming S would take, in products with it.
        widths = np.diff(links.indptr).astype(float)
        self._work = widths @ widths / links.nnz
        self._times = self._formed.dot if self._work <= 4 else self._through_first()

    def solve(
        self, wanted: Floats, guess: Floats, tolerances: Floats, progress: Progress
    ) -> tuple[Floats, bool]:
        iterate = partial(
            conjugate_gradients,
            wanted=wanted,
            sizes=self.totals,
            tolerances=tolerances,
            progress=progress,
        )
        times = self._times
        inverse: Operator = partial(np.multiply, self._jacobi)
        found, converged = iterate(times, inverse, guess=guess, most=_FIRST_ITERATIONS)
        if converged:
            return found, True
        if self._work <= 30:
            # Levels that are linked only to their neighbours converge slowly, but make a band.
            times, inverse = self._formed.dot, self._banded or inverse
        return iterate(times, inverse, guess=found, most=_MAX_ITERATIONS)

    @cached_property
    def _formed(self) -> sparse.csr_array:
        through = self.links.T.tocsr() @ (self.links * self.shares[:, None]).tocsr()
        return sparse.csr_array(self._among - through)

    @cached_property
    def _banded(self) -> Operator | None:
        return banded_inverse(self._formed, self.totals)

    def _through_first(self) -> Operator:
        """Products with S that do not form it, in pieces for the threads."""
        links, among, size = self.links, self._among, len(self.shares)
        most = size * max(_PAIRS_A_TASK, 8 * links.shape[1]) // links.nnz + 1
        pieces = [(links[some], self.shares[some, None]) for some in even_slices(size, most)]
        each = map if len(pieces) == 1 else self._executor.map

        def through(vectors: Floats, piece: tuple[sparse.csr_array, Floats]) -> Floats:
            means = piece[0] @ vectors
            means *= piece[1]
            return np.asarray(piece[0].T @ means)

        return lambda vectors: among @ vectors - sum(each(partial(through, vectors), pieces))


def _pairs(rows: Grouping, columns: Grouping, weights: Floats) -> sparse.csr_array:
    """The weight of each pair of levels that occurs, which may be spread over several entries."""
    by_level = indicators(rows.codes, rows.size, weights).tocsc()
    entries = by_level.data, columns.codes.take(by_level.indices), by_level.indptr
    pairs = sparse.csr_array(entries, (rows.size, columns.size))
    # Adding up a pair's entries takes a sort, which pays only if many are repeated.
    some = pairs[np.arange(0, rows.size, rows.size // 300 + 1)]
    count = some.nnz
    some.sum_duplicates()
    if some.nnz < 0.8 * count:
        pairs.sum_duplicates()
    return pairs


def _among(groupings: Sequence[Grouping], weights: Floats, totals: Floats) -> sparse.csr_array:
    """DᵀWD of these groupings, whose diagonal is `totals`."""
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
