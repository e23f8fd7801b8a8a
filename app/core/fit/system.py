"""The penalized linear system (XᵀWX + S)·δ = b that each step of IRLS solves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from app.core.design.gram import Gram
from app.core.linalg.matrices import Matrix, damped_cholesky, solve_factored
from app.core.table import Floats


def penalty_gradient(ridge: Matrix, theta: Floats) -> Floats:
    """S·θ. The `ridge` is S's diagonal, or else a matrix over the leading coordinates of θ."""
    if ridge.ndim == 1:
        return np.asarray(ridge * theta)
    size = ridge.shape[0]
    of_penalty: Floats = ridge.dot(theta[:size])
    return of_penalty if size == len(theta) else np.pad(of_penalty, (0, len(theta) - size))


@dataclass(frozen=True)
class System:
    """XᵀWX + S, factored by Cholesky's method when it is first needed."""

    gram: Gram
    ridge: Matrix | None = None

    def solve(self, vector: Floats) -> Floats:
        """(XᵀWX + S)⁻¹·`vector`.

        Absorbed levels are eliminated by a Schur complement. With T their regression tables and
        C = DᵀWD their own block, the dense columns solve for b_dense − T·b_levels, and the levels
        then get C⁻¹·b_levels − Tᵀ·δ_dense.
        """
        rows, demeaning = vector.reshape(len(self._factors), -1), self.gram.demeaning
        ends = self.columns, self.columns + self.gram.diagonals.shape[1]
        dense, shrunk, levels = rows[:, : ends[0]], rows[:, ends[0] : ends[1]], rows[:, ends[1] :]
        if demeaning:
            dense = dense - levels @ demeaning.tables.T
        pairs = zip(self._factors, dense, strict=True)
        dense = np.array([solve_factored(factor, right_side) for (factor, _), right_side in pairs])
        if demeaning:
            levels = demeaning.solve(levels[0]) - dense @ demeaning.tables
        return np.hstack([dense, shrunk * self.shrunk_variances, levels]).ravel()

    @property
    def columns(self) -> int:
        """The number of dense columns in each of the Gram's matrices."""
        return len(self.gram.dense[0])

    @property
    def is_approximate(self) -> bool:
        """Whether it leaves out how the classes, or the shrunk levels, interact with the rest."""
        return len(self.gram.dense) > 1 or self.gram.diagonals.size > 0

    @property
    def is_singular(self) -> bool:
        return any(
            factor is None or damping > self.gram.rounding for factor, damping in self._factors
        )

    @cached_property
    def matrix(self) -> Floats:
        """The dense block of XᵀWX + S, for a system that has one matrix for all outputs."""
        [gram], ridge = self.gram.dense, self.ridge
        if ridge is None:
            return gram
        return np.asarray(gram + (np.diag(ridge[: self.columns]) if ridge.ndim == 1 else ridge))

    @cached_property
    def roots(self) -> list[Floats]:
        """For each dense block, a matrix R with R·Rᵀ its inverse; zeros if it has none."""
        return [
            np.zeros((self.columns,) * 2) if factor is None else lapack.dtrtri(factor)[0]
            for factor, _ in self._factors
        ]

    @cached_property
    def shrunk_variances(self) -> Floats:
        """The inverse of the diagonal block of the shrunk levels."""
        count = self.gram.diagonals.shape[1]
        return 1 / (self.gram.diagonals + self._strengths[:, self.columns :][:, :count])

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of the inverse, for the dense columns and the shrunk levels."""
        dense = [np.einsum("ij,ij->i", root, root) for root in self.roots]
        return np.hstack([dense, self.shrunk_variances])

    @cached_property
    def edf(self) -> Floats:
        """Each column's effective degrees of freedom under a diagonal penalty.

        They are the diagonal of (XᵀWX + S)⁻¹·XᵀWX, which is 1 − Sⱼⱼ·((XᵀWX + S)⁻¹)ⱼⱼ.
        """
        return np.maximum(1 - self._strengths[:, : self.variances.shape[1]] * self.variances, 1e-12)

    @cached_property
    def _strengths(self) -> Floats:
        """S's diagonal with a row for each dense block, or zeros if S is not diagonal."""
        if self.ridge is None or self.ridge.ndim > 1:
            return np.zeros((len(self.gram.dense), self.columns + self.gram.diagonals.shape[1]))
        return np.asarray(self.ridge.reshape(len(self.gram.dense), -1))

    @cached_property
    def _factors(self) -> list[tuple[Floats | None, float]]:
        """Each dense block's Cholesky factor, with the damping that it needed."""
        if self.ridge is not None and self.ridge.ndim > 1:
            return [damped_cholesky(self.matrix, self.gram.rounding)]
        pairs = zip(self.gram.dense, self._strengths[:, : self.columns], strict=True)
        return [damped_cholesky(gram, self.gram.rounding, strengths) for gram, strengths in pairs]


class Secant(NamedTuple):
    """A move in θ, and the change in the gradient that it made."""

    move: Floats
    change: Floats

    @property
    def curvature(self) -> float:
        return float(self.move.dot(self.change))


def solve_with_secants(
    solve: Callable[[Floats], Floats], secants: Sequence[Secant], vector: Floats
) -> Floats:
    """H⁻¹·`vector`, where H is the matrix that `solve` inverts after a BFGS update by each secant.

    This is the two-loop recursion of L-BFGS (Nocedal, 1980).
    """
    result, shares = vector.copy(), []
    for secant in reversed(secants):
        curvature = secant.curvature
        shares.append((secant.move.dot(result) / curvature, curvature))
        result -= shares[-1][0] * secant.change
    result = solve(result)
    for secant in secants:
        share, curvature = shares.pop()
        result += (share - secant.change.dot(result) / curvature) * secant.move
    return result


def updated_by_secants(matrix: Floats, secants: Sequence[Secant]) -> Floats:
    """The matrix H of `solve_with_secants` itself: H + c·cᵀ/(cᵀm) − Hm·mᵀH/(mᵀHm) for each."""
    for move, change in secants:
        both = np.array([change, matrix @ move])
        matrix = matrix + (both.T / (both @ move) * [1, -1]) @ both
    return matrix
