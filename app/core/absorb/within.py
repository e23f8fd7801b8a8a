"""Weighted least squares on the features and the levels together.

By the Frisch–Waugh–Lovell theorem, the features' coefficients are those of a fit among what the
levels leave of each column: its part *within* the levels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.absorb.level_equations import LevelEquations
from app.core.absorb.slabs import Slab, Slabs
from app.core.data.batches import even_slices
from app.core.design.finite import out_of_range
from app.core.design.r_factor import FoldProducts, RFactor
from app.core.formula.factors import Number
from app.core.linalg.cholesky_qr import ROUNDING, orthogonalize
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.problem.problem import Problem
from app.core.solvers.closed_form import least_squares
from app.core.table import Floats, Mask

# All are shares of a column's length. The levels' effects are solved for to the first tolerance,
# and again to the second if they leave any column as little as _WEAK.
_TOLERANCES = (1e-10, 1e-13)
_WEAK = 1e-3
_SPANNED = 1e-9
_CACHED_VALUES = 50_000


@dataclass(frozen=True)
class Within:
    # Of the columns' parts within the levels. Its intercept is the response's shift.
    summary: RFactor
    # (columns × levels): each level's effect on each column.
    tables: Floats
    # The features that the levels span on their own.
    spanned: Mask
    converged: bool
    # The response, as it was shifted and scaled for the last column.
    y: Number

    @property
    def shifted(self) -> Floats:
        return least_squares(self.summary)

    @property
    def errors(self) -> Floats:
        """What takes the columns to the residuals, and `tables` to the levels' effects."""
        return np.append(-self.shifted[1:], 1 / self.y.scale)


def fit_within(
    problem: Problem,
    slabs: Slabs,
    equations: Callable[[], LevelEquations],
    weights: Floats,
    y: Number,
    offered: Mask,
    start: Floats | None = None,
) -> Within:
    """`start` are tables to begin from. A feature that is not `offered` is left out."""
    sums, squares = slabs.total(lambda slab: slab.level_sums(slab.z, weights))
    if not np.isfinite(squares).all():
        raise out_of_range()
    lengths, solver, progress = np.sqrt(squares), equations(), problem.rows.progress
    scales = lengths.copy()
    if not problem.family.quadratic:
        # A working response may be long, but what counts is its fit, which is a log.
        scales[-1] = min(scales[-1], weights.sum() ** 0.5)
    tables, converged = solver.solve(sums, _TOLERANCES[0] * scales, start, progress)
    found = _summarized(problem, slabs, weights, y, offered, tables, lengths, converged)
    left = np.abs(np.append(found.summary.r.diagonal()[1:], found.summary.rest * y.scale))
    if (left >= _WEAK * lengths)[np.append(offered[1:], True)].all():
        return found
    sums = slabs.total(lambda slab: slab.level_sums(slab.within(tables), weights))[0]
    refined = tables + solver.solve(sums, _TOLERANCES[1] * scales, None, progress)[0]
    return _summarized(problem, slabs, weights, y, offered, refined, lengths, converged)


def _summarized(
    problem: Problem,
    slabs: Slabs,
    weights: Floats,
    y: Number,
    offered: Mask,
    tables: Floats,
    lengths: Floats,
    converged: bool,
) -> Within:
    weight, rows = weights.sum(), int(np.count_nonzero(weights))

    def cross_products(shear: Reorthogonalization | None = None) -> Floats:
        """With a column of ones first, which is at right angles to the others."""

        def measure(slab: Slab) -> list[Floats]:
            within, roots = slab.within(tables), np.sqrt(weights[slab.rows])
            gram = np.zeros((len(within),) * 2)
            for some in even_slices(len(roots), max(_CACHED_VALUES // len(within), 2_048)):
                z = within[:, some] * roots[some]
                if shear is not None:
                    z[shear.places - 1] = shear.columns[1:].T @ z
                gram += z.dot(z.T)
            return [gram]

        gram = np.pad(slabs.total(measure)[0], (1, 0))
        gram[0, 0] = weight
        return gram[None]

    sizes = np.append(weight**0.5, lengths)
    noise = np.array([_SPANNED * sizes + ROUNDING * problem.basis.rounding(sizes), 1e-13 * sizes])
    grams = cross_products()
    spanned = np.sqrt(grams[0].diagonal()[:-1]) <= noise[0, :-1]
    # So that it is passed over as rounding.
    noise[0, :-1][~offered] = 2 * sizes[:-1][~offered]
    found = orthogonalize(grams, cross_products, noise, rows, 1e4)
    summaries = FoldProducts(found, y, np.array([rows]), np.array([weight]))
    return Within(summaries.whole, tables, spanned, converged, y)
