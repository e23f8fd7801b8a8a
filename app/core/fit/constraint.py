"""Keeps the steps of IRLS within the linear constraints A·θ ≥ 0 of monotone effects.

With H = XᵀWX + S, the constrained minimum of the cost's quadratic model is the point that
satisfies the constraints and is nearest to the free minimum θ₀, as measured by H:

    θ = θ₀ + H⁻¹·Aᵀμ,   with multipliers μ ≥ 0 that are 0 wherever A·θ > 0

Repeating that step is sequential quadratic programming.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, orth, solve_triangular

from app.core.errors import InvalidError
from app.core.fit.system import Secant, System, solve_with_secants
from app.core.formula.monotone import Monotone
from app.core.linalg.least_distance import least_distance
from app.core.linalg.matrices import Matrix, lengths_of
from app.core.table import Floats, Ints, Mask

# The rise between two knots counts as negative if it is below zero by this share of its terms.
_TOLERANCE = 1e-11


class Constraint:
    """The constraints on some coordinates θ, with the active set of the last step."""

    def __init__(self, monotone: Monotone, to_shifted: Matrix) -> None:
        self.monotone = monotone
        # The selection M gives the constrained features' coefficients from θ's dense columns.
        self.selection: Matrix = to_shifted[monotone.features]
        # The active set is the rows of A that hold as equalities, written over those features.
        self.active: Floats = np.empty((0, len(monotone.features)))
        # The active gradient Aᵀμ equals ∇J at the constrained minimum, so convergence is judged by
        # their difference.
        self.active_gradient: Floats | float = 0.0
        # `rounding` is the most that rounding may have moved each constrained coefficient.
        self.rounding: Floats = np.zeros(len(monotone.features))
        self._factored: tuple[System | None, Floats, Ints] | None = None

    def violated(self, theta: Floats) -> Floats:
        coefficients = self.selection @ theta[: self.selection.shape[1]]
        return self.monotone.violated(coefficients, 100 * _TOLERANCE * np.abs(coefficients))

    def correction(self, theta: Floats, system: System, secants: Sequence[Secant] = ()) -> Floats:
        """The move from θ to the nearest point that satisfies the constraints."""
        columns = self.selection.shape[1]
        unconstrained, self.active_gradient = self.selection @ theta[:columns], 0.0
        if not len(self.violated(theta)):
            self.active = self.active[:0]
            return np.zeros(len(theta))
        if self._factored is None or self._factored[0] is not system or secants:
            factors = _pivoted_root(self._covariance(system, secants))
            self._factored = None if secants else system, *factors
        _, root, pivots = self._factored
        sds = lengths_of(root, 1)

        def violated(coefficients: Floats, distance: float) -> Floats:
            self.rounding = _TOLERANCE * (np.abs(unconstrained) + distance * sds)
            return self.monotone.violated(coefficients, self.rounding)

        x, self.active = least_distance(unconstrained, root, violated, self.active)
        at_pivots = solve_triangular(root[pivots], x, trans="T", lower=True)
        active_gradient = at_pivots @ self.selection[pivots]
        self.active_gradient = np.pad(active_gradient, (0, len(theta) - columns))
        return solve_with_secants(system.solve, secants, self.active_gradient)

    def _covariance(self, system: System, secants: Sequence[Secant]) -> Floats:
        """M·H⁻¹·Mᵀ, where H has had a BFGS update by each secant."""
        root, columns = self.selection @ system.roots[0], self.selection.shape[1]
        covariance: Floats = root @ root.T
        for done, secant in enumerate(secants):
            solved = solve_with_secants(system.solve, secants[:done], secant.change)
            move = self.selection @ secant.move[:columns] / secant.curvature
            size = (secant.curvature + secant.change @ solved) / 2
            half = np.outer(move, size * move - self.selection @ solved[:columns])
            covariance += half + half.T
        return covariance

    def exactly(self, shifted: Floats) -> Floats:
        """The shifted coefficients, without the rounding that would turn a level effect backwards.

        Those that the constraints hold at zero, or equal to each other, become exactly so.
        """
        values, normals = shifted[0, self.monotone.features], _span(self.active)
        # Coefficients that can only move together have equal rows in this projection.
        projection = (np.eye(len(values)) - normals @ normals.T).round(12) + 0.0
        _, first, same = np.unique(projection, axis=0, return_index=True, return_inverse=True)
        result = shifted.copy()
        is_nonzero = projection.any(axis=1) & (np.abs(values) > self.rounding)
        values = np.where(is_nonzero, values[first[same]], 0)
        result[0, self.monotone.features] = values = self.monotone.with_margin(values)
        if len(self.monotone.violated(values, 1e3 * (self.rounding + _TOLERANCE * np.abs(values)))):
            detail = "Rounding kept the fit from meeting `monotone`. Use fewer or simpler features."
            raise InvalidError("invalid_combination", detail, "monotone")
        return result

    def held(self, from_named: Matrix) -> Mask:
        """Which named coefficients take part in an active constraint."""
        is_parametric = self.monotone.features < from_named.shape[0]
        sizes = np.abs(
            self.active[:, is_parametric] @ from_named[self.monotone.features[is_parametric]]
        )
        return np.asarray((sizes > 1e-12 * sizes.max(axis=1, keepdims=True)).any(axis=0))

    def fixed_directions(self, root: Floats) -> Floats:
        """For a root R of these features' covariance, an orthonormal basis N of (A·R)ᵀ.

        If the active constraints are taken as equalities, the root is R − R·N·Nᵀ.
        """
        return _span(np.nan_to_num(self.active @ root))

    def edf(self, system: System) -> Floats:
        """The dense columns' effective degrees of freedom, with active constraints as equalities.

        With R·Rᵀ = H⁻¹ and the fixed directions N, they lose the diagonal of R·N·Nᵀ·Rᵀ·XᵀWX.
        """
        [root], [gram] = system.roots, system.gram.dense
        fixed = root @ self.fixed_directions(self.selection @ root)
        return np.asarray(system.edf[0, : len(root)] - np.einsum("ij,ij->i", fixed, gram @ fixed))


def _span(rows: Floats) -> Floats:
    """Orthonormal columns that span the rows."""
    return orth(rows.T / lengths_of(rows, 1).clip(1e-300)) if len(rows) else rows.T


def _pivoted_root(covariance: Floats) -> tuple[Floats, Ints]:
    """L with L·Lᵀ = `covariance`, which may be singular, and the rows of L that form a triangle."""
    spreads = np.sqrt(covariance.diagonal().clip(1e-300))
    factor, order, rank, _ = lapack.dpstrf(covariance / spreads / spreads[:, None], 1e-15, lower=1)
    root = np.tril(factor)[np.argsort(order), :rank]
    return root * spreads[:, None], order[:rank] - 1
