"""The normal equations of the levels' effects, DᵀWD·a = b, with D the levels' indicators.

The grouping with the most levels has a diagonal block, so it is summed out exactly. What is left
for the others, S·a = r, is solved by conjugate gradients. They work on the table of the pairs of
levels that occur, and never touch the rows.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property

import numpy as np
from scipy import sparse

from app.core.absorb.panel import Grouping
from app.core.data.batches import even_slices
from app.core.linalg.conjugate_gradients import Operator, banded_inverse, conjugate_gradients
from app.core.linalg.matrices import indicators
from app.core.progress import Progress
from app.core.table import Floats

_PAIRS_A_TASK = 250_000
# Levels that many rows link take fewer iterations than this.
_FIRST_ITERATIONS = 30
_MAX_ITERATIONS = 100_000


class LevelEquations:
    """`groupings` begin with the one of most levels."""

    def __init__(self, groupings: Sequence[Grouping], weights: Floats, executor: Executor) -> None:
        first, *others = groupings
        self._executor, self._first = executor, first.size
        self.converged = True
        if not others:
            totals = np.bincount(first.codes, weights, first.size).astype(float)
        else:
            tables = [_pairs(first, other, weights) for other in others]
            totals = tables[0] @ np.ones(others[0].size)
            self._links = tables[0] if len(others) == 1 else sparse.hstack(tables, "csr")
            self._totals = self._links.T @ np.ones(first.size)
            self._among = _among(others, weights, self._totals)
        self._shares = _reciprocal(totals)[:, None]

    def solve(
        self, sums: Floats, tolerances: Floats, start: Floats | None, progress: Progress
    ) -> Floats:
        """An a for each row b of `sums`. A tolerance is on the scale of the length of D·a."""
        means = sums[:, : self._first] * self._shares.T
        if sums.shape[1] == self._first:
            return means
        wanted = sums[:, self._first :].T - self._links.T @ means.T
        rest = np.zeros(wanted.shape) if start is None else start[:, self._first :].T
        totals = self._totals

        def iterate(guess: Floats, inverse: Operator, most: int) -> tuple[Floats, bool]:
            times = self._times if self._reduced is None else self._reduced.dot
            return conjugate_gradients(
                times, inverse, wanted, guess, totals, tolerances, most, progress
            )

        rest, done = iterate(rest, self._jacobi, _FIRST_ITERATIONS)
        if not done:
            rest, done = iterate(rest, self._stronger or self._jacobi, _MAX_ITERATIONS)
        self.converged = done
        means -= (self._links @ rest).T * self._shares.T
        return np.hstack([means, rest.T])

    @cached_property
    def _reduced(self) -> sparse.csr_array | None:
        """S itself, if it takes little more work than one product with it would."""
        widths = np.diff(self._links.indptr).astype(float)
        return self._form_reduced() if widths @ widths <= 4 * self._links.nnz else None

    def _form_reduced(self) -> sparse.csr_array:
        links = self._links
        return sparse.csr_array(self._among - links.T.tocsr() @ (links * self._shares).tocsr())

    @cached_property
    def _pieces(self) -> list[tuple[sparse.csr_array, Floats]]:
        links = self._links
        most = max(self._first * max(_PAIRS_A_TASK, 8 * links.shape[1]) // max(links.nnz, 1), 1)
        return [(links[some], self._shares[some]) for some in even_slices(self._first, most)]

    def _times(self, vectors: Floats) -> Floats:
        def through_first(piece: tuple[sparse.csr_array, Floats]) -> Floats:
            links, shares = piece
            means = links @ vectors
            means *= shares
            return np.asarray(links.T @ means)

        each = map if len(self._pieces) == 1 else self._executor.map
        return np.asarray(self._among @ vectors - sum(each(through_first, self._pieces)))

    @cached_property
    def _inverse_diagonal(self) -> Floats:
        links = self._links
        squares = sparse.csr_array((links.data**2, links.indices, links.indptr), links.shape)
        diagonal = self._totals - squares.T @ self._shares[:, 0]
        # The first grouping spans a level that nothing links, and leaves it only rounding.
        return _reciprocal(diagonal * (diagonal > 1e-14 * self._totals))[:, None]

    def _jacobi(self, residuals: Floats) -> Floats:
        return residuals * self._inverse_diagonal

    @cached_property
    def _stronger(self) -> Operator | None:
        """Levels that are linked only to their neighbours converge slowly, but make a band."""
        widths = np.diff(self._links.indptr).astype(float)
        if self._reduced is None and widths @ widths <= 30 * self._links.nnz:
            self._reduced = self._form_reduced()
        return None if self._reduced is None else banded_inverse(self._reduced, self._totals)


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
