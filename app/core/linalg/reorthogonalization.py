"""The change of columns H → H·M that replaces a few columns by their residuals on earlier ones."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from app.core.table import Floats, Ints


class Reorthogonalization(NamedTuple):
    """A unit upper triangle M: the identity, but with these `columns` at the sorted `places`."""

    places: Ints
    columns: Floats

    @staticmethod
    def identity(size: int) -> "Reorthogonalization":
        return Reorthogonalization(np.empty(0, np.intp), np.empty((size, 0)))

    @property
    def changes(self) -> bool:
        return len(self.places) > 0

    def then(self, other: "Reorthogonalization") -> "Reorthogonalization":
        """Returns the product M·`other`."""
        transformed = other.columns.copy()
        transformed[self.places] = 0
        transformed += self.columns @ other.columns[self.places]
        places, firsts = np.unique(np.append(other.places, self.places), return_index=True)
        return Reorthogonalization(places, np.hstack([transformed, self.columns])[:, firsts])

    def leading(self, size: int) -> "Reorthogonalization":
        """Returns M for the first `size` columns alone, which no later column affects."""
        inside = self.places < size
        return Reorthogonalization(self.places[inside], self.columns[:size, inside])

    def solve(self, matrix: Floats) -> Floats:
        """Returns M⁻¹·`matrix`, which turns coefficients of H into those of H·M."""
        if not self.changes:
            return matrix
        changed_rows = solve_triangular(
            self.columns[self.places], matrix[self.places], unit_diagonal=True
        )
        result = matrix - self.columns @ changed_rows
        result[self.places] = changed_rows
        return result

    def undo(self, transformed: Floats) -> Floats:
        """Returns `transformed`·M⁻¹, which turns the columns of H·M back into those of H."""
        if not self.changes:
            return transformed
        result = transformed.copy()
        result[:, self.places] = 0
        changed_columns = transformed[:, self.places] - result @ self.columns
        corner = self.columns[self.places]
        result[:, self.places] = solve_triangular(
            corner, changed_columns.T, trans="T", unit_diagonal=True
        ).T
        return result

    def propagate(self, noise: Floats) -> Floats:
        """Returns `noise`·|M|, which bounds the rounding error of H·M given that of H."""
        result = noise.copy()
        result[:, self.places] = noise @ np.abs(self.columns)
        return result
