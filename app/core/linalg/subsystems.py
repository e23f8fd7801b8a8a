"""Systems in some of one matrix's rows and columns, each of which differs little from the last."""

import numpy as np
from scipy.linalg import blas, lapack

from app.core.linalg.matrices import corner_of, solve_damped
from app.core.table import Floats, Ints, Mask

# A smaller system is quicker to factor anew.
_FEWEST = 100


class Subsystems:
    """It keeps an upper Cholesky factor, with the columns in the order in which they came.

    Those that leave have mostly just come, so the leading part of the factor still holds.
    """

    def __init__(self) -> None:
        self._matrix = self._factor = np.empty((0, 0))
        self._order: Ints = np.empty(0, np.intp)

    def solve(self, matrix: Floats, kept: Mask, vector: Floats) -> Floats:
        """As `solve_damped`, over what is `kept`. The answer is zero elsewhere."""
        found = np.zeros(len(vector))
        if np.count_nonzero(kept) >= _FEWEST and self._refactor(matrix, kept):
            found[self._order] = lapack.dpotrs(self._factor, vector[self._order])[0]
        else:
            found[kept] = solve_damped(corner_of(matrix, kept), vector[kept])
        return found

    def _refactor(self, matrix: Floats, kept: Mask) -> bool:
        """False if the system is singular."""
        old = self._order if matrix is self._matrix else self._order[:0]
        stays = kept[old]
        same = int(np.append(stays, False).argmin())
        enters = kept.copy()
        enters[old] = False
        order = np.append(old[stays], np.flatnonzero(enters))
        if np.array_equal(order, old):
            return True
        factor = np.empty((len(order), len(order)), order="F")
        factor[:same, :same] = leading = np.asfortranarray(self._factor[:same, :same])
        if same < len(order):
            rows = matrix[order[same:]]
            rest = rows.take(order[same:], axis=1)
            if same:
                shared = rows.take(order[:same], axis=1).T
                factor[:same, same:] = along = blas.dtrsm(1, leading, shared, trans_a=1)
                rest -= along.T @ along
            factor[same:, same:], failed = lapack.dpotrf(rest)
            # A pivot that is mere rounding has failed as well.
            if failed or (factor.diagonal() ** 2 < 1e-12 * matrix.diagonal()[order]).any():
                return False
        self._matrix, self._order, self._factor = matrix, order, factor
        return True
