"""Solves a sequence of principal subsystems of one matrix, such as a lasso's active sets."""

import numpy as np
from scipy.linalg import blas, lapack

from app.core.linalg.matrices import principal_submatrix, solve_damped
from app.core.table import Floats, Ints, Mask

# A system smaller than this is quicker to factor anew than to update.
_MIN_SIZE_TO_UPDATE = 100


class Subsystems:
    """Updates an upper Cholesky factor as columns enter and leave (a bordered Cholesky update).

    Columns are stored in the order in which they entered. Those that leave are usually recent, so
    the leading block R₁₁ stays valid, and only the later blocks are computed again:

        R₁₂ = R₁₁⁻ᵀ·A₁₂,   R₂₂ = chol(A₂₂ − R₁₂ᵀR₁₂).
    """

    def __init__(self) -> None:
        self._matrix = self._factor = np.empty((0, 0))
        self._order: Ints = np.empty(0, np.intp)

    def solve(self, matrix: Floats, kept: Mask, vector: Floats) -> Floats:
        """Solves the system in the `kept` rows and columns. The solution is zero elsewhere."""
        solution = np.zeros(len(vector))
        if np.count_nonzero(kept) >= _MIN_SIZE_TO_UPDATE and self._refactor(matrix, kept):
            solution[self._order] = lapack.dpotrs(self._factor, vector[self._order])[0]
        else:
            solution[kept] = solve_damped(principal_submatrix(matrix, kept), vector[kept])
        return solution

    def _refactor(self, matrix: Floats, kept: Mask) -> bool:
        """Updates the factor, and returns False if the system is singular."""
        old = self._order if matrix is self._matrix else self._order[:0]
        stays = kept[old]
        unchanged = int(np.append(stays, False).argmin())
        enters = kept.copy()
        enters[old] = False
        order = np.append(old[stays], np.flatnonzero(enters))
        if np.array_equal(order, old):
            return True
        factor = np.empty((len(order), len(order)), order="F")
        r11 = np.asfortranarray(self._factor[:unchanged, :unchanged])
        factor[:unchanged, :unchanged] = r11
        if unchanged < len(order):
            rows = matrix[order[unchanged:]]
            schur = rows.take(order[unchanged:], axis=1)
            if unchanged:
                a12 = rows.take(order[:unchanged], axis=1).T
                factor[:unchanged, unchanged:] = r12 = blas.dtrsm(1, r11, a12, trans_a=1)
                schur -= r12.T @ r12
            factor[unchanged:, unchanged:], failed = lapack.dpotrf(schur)
            # A pivot at the level of rounding error also means that the system is singular.
            if failed or (factor.diagonal() ** 2 < 1e-12 * matrix.diagonal()[order]).any():
                return False
        self._matrix, self._order, self._factor = matrix, order, factor
        return True
