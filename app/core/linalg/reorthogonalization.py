"""A change of columns that replaces a few of them, each by itself plus some of the earlier ones."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from app.core.table import Floats, Ints


class Reorthogonalization(NamedTuple):
    """The unit upper triangle M that is the identity but for `columns`, at the rising `places`."""

    places: Ints
    columns: Floats

    @staticmethod
    def identity(size: int) -> "Reorthogonalization":
        return Reorthogonalization(np.empty(0, np.intp), np.empty((size, 0)))

    @property
    def changes(self) -> bool:
        return len(self.places) > 0

    def then(self, other: "Reorthogonalization") -> "Reorthogonalization":
        """M·`other`."""
        sheared = other.columns.copy()
        sheared[self.places] = 0
        sheared += self.columns @ other.columns[self.places]
        places, firsts = np.unique(np.append(other.places, self.places), return_index=True)
        return Reorthogonalization(places, np.hstack([sheared, self.columns])[:, firsts])

    def leading(self, size: int) -> "Reorthogonalization":
        inside = self.places < size
        return Reorthogonalization(self.places[inside], self.columns[:size, inside])

    def solve(self, matrix: Floats) -> Floats:
        """M⁻¹·`matrix`: coefficients of the columns, as those of the sheared ones."""
        if not self.changes:
            return matrix
        own = solve_triangular(self.columns[self.places], matrix[self.places], unit_diagonal=True)
        result = matrix - self.columns @ own
        result[self.places] = own
        return result

    def undo(self, sheared: Floats) -> Floats:
        """`sheared`·M⁻¹: the columns, from the sheared ones."""
        if not self.changes:
            return sheared
        result = sheared.copy()
        result[:, self.places] = 0
        own = sheared[:, self.places] - result @ self.columns
        corner = self.columns[self.places]
        result[:, self.places] = solve_triangular(corner, own.T, trans="T", unit_diagonal=True).T
        return result

    def blurred(self, noise: Floats) -> Floats:
        """`noise`·|M|: the sheared columns' rounding, from that of the columns."""
        result = noise.copy()
        result[:, self.places] = noise @ np.abs(self.columns)
        return result
