"""The coordinates θ that a solver steps in, and what they mean for the model."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from app.core.fit.problem import Problem
from app.core.linalg.cholesky_qr import thin_qr
from app.core.linalg.matrices import (
    Matrix,
    dense,
    diagonal,
    inverse_of,
    lengths_of,
    stacked_r_factor,
    with_first_row,
)
from app.core.table import Floats, Mask


@dataclass(frozen=True)
class Coordinates:
    """Linear maps from one output's θ."""

    # `used` marks the features that get a coefficient.
    used: Mask
    # The two maps give the coefficients on the shifted basis, and those of the named features.
    to_shifted: Matrix
    to_named: Matrix
    # A penalty acts on the scaled coefficients `to_penalized`·θ, with 0 for the intercept. The map
    # is empty in coordinates that serve no penalty.
    to_penalized: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    # `for_ridge` finds the R factor in its coordinates on the way, and keeps it to save a product.
    rows: Floats | None = None

    def locate(self, shifted: Floats) -> Floats:
        """The θ of these coefficients. `to_shifted` must be triangular, as with no penalty."""
        triangle, wanted = dense(self.to_shifted)[self.used], shifted[:, self.used].T
        return np.asarray(solve_triangular(triangle, wanted, check_finite=False)).T.ravel()


def standardized(problem: Problem, penalized: bool) -> Coordinates:
    """Each named feature is centred and divided by its standard deviation.

    A penalty settles how collinear features share their effect, so under one only the constant
    features are left out.
    """
    return _scaled(problem, penalized, _spreads(problem, problem.named_lengths))


def for_penalty(problem: Problem) -> Coordinates:
    """Each named feature is centred and scaled so that the penalty acts on θ itself."""
    return _scaled(problem, True, problem.penalty_scales)


def raw(problem: Problem, penalized: bool) -> Coordinates:
    """The named features as they are."""
    used = _used(problem, penalized)
    to_named = diagonal(np.ones(len(used)), used)
    to_shifted = problem.basis.from_named @ to_named
    return Coordinates(used, to_shifted, to_named, _to_penalized(problem, used, 1.0))


def rescaled(problem: Problem) -> Coordinates:
    """The shifted features, standardized. Powers of a centred input are far less collinear."""
    used, centred = problem.r_factor.kept, problem.r_factor.kept_rows[problem.intercept :]
    spreads = _spreads(problem, lengths_of(centred, 0))
    to_shifted = _centred(problem, diagonal(1 / spreads, used))
    return Coordinates(used, to_shifted, problem.basis.to_named @ to_shifted)


def whitened(problem: Problem, ridge: float = 0) -> Coordinates:
    """X = H·R⁻¹: uncorrelated columns of unit size, so the cost curves alike in every direction."""
    r_factor = problem.reduced
    if not ridge:
        to_shifted = r_factor.inverse[:, r_factor.kept] * r_factor.weight**0.5
        return Coordinates(r_factor.kept, to_shifted, problem.basis.to_named @ to_shifted)
    named = for_penalty(problem)
    rows = r_factor.rows_in(named.to_shifted) / r_factor.weight**0.5
    r = stacked_r_factor(rows, ridge**0.5 * named.to_penalized)
    change = inverse_of(r, np.ones(len(r), np.bool_))
    matrices = named.to_shifted, named.to_named, named.to_penalized
    return Coordinates(named.used, *(matrix @ change for matrix in matrices))


def for_irls(problem: Problem) -> Coordinates:
    """The steps of IRLS are the same in any coordinates, but their rounding is not.

    Whitening mixes a far-out row's huge values into every coordinate, where they drown the other
    rows once that one is fitted. So the features are only scaled, unless they are nearly collinear.
    """
    r_factor = problem.reduced
    if r_factor.reorthogonalization.changes:
        return whitened(problem)
    to_shifted = diagonal(r_factor.weight**0.5 / lengths_of(r_factor.r, 0), r_factor.kept)
    return Coordinates(r_factor.kept, to_shifted, problem.basis.to_named @ to_shifted)


def for_ridge(problem: Problem) -> Coordinates:
    """Ridge's solution lies in the span of the rows, so a table with few rows needs few θ."""
    named, start = for_penalty(problem), int(problem.intercept)
    if 2 * problem.reduced.kept.sum() > named.used.sum():
        return named
    rows = problem.reduced.rows_in(named.to_shifted)
    # The QR of the rows in reverse order is an RQ factorization, so R stays an upper triangle.
    q, r = thin_qr(rows[start:, start:][::-1].copy().T)
    change = block_diag(np.eye(start), q[:, ::-1])
    rows = np.vstack([rows[:start] @ change, np.pad(r.T[::-1, ::-1], [(0, 0), (start, 0)])])
    to_shifted, to_named = (one @ change for one in (named.to_shifted, named.to_named))
    scales = diagonal((np.arange(change.shape[1]) >= start).astype(float))
    return Coordinates(named.used, to_shifted, to_named, scales, rows)


def _used(problem: Problem, penalized: bool) -> Mask:
    return problem.r_factor.kept | problem.varies if penalized else problem.reduced.kept


def _scaled(problem: Problem, penalized: bool, spreads: Floats) -> Coordinates:
    from_named, used = problem.basis.from_named, _used(problem, penalized)
    to_named = diagonal(1 / spreads, used)
    to_shifted = _centred(problem, from_named @ to_named)
    if problem.intercept:
        top = problem.r_factor.r[0] @ from_named
        means = (top / top[0] / spreads)[used]
        to_named = with_first_row(to_named, np.append(means[0], -means[1:]))
    return Coordinates(used, to_shifted, to_named, _to_penalized(problem, used, spreads))


def _spreads(problem: Problem, lengths: Floats) -> Floats:
    """The standard deviations of columns of these `lengths`, or with no intercept their RMS."""
    spreads: Floats = lengths / problem.r_factor.weight**0.5
    spreads[: problem.intercept] = 1
    return spreads


def _centred(problem: Problem, to_shifted: Matrix) -> Matrix:
    """Centres each column. The shifted features' means are small, so that loses no digits."""
    if not problem.intercept:
        return to_shifted
    r = problem.r_factor.r
    shares = -(r[0, 1:] / r[0, 0]) @ to_shifted[1:, 1:]
    return with_first_row(to_shifted, np.append(to_shifted[0, 0], shares))


def _to_penalized(problem: Problem, used: Mask, spreads: Floats | float) -> Matrix:
    scales = problem.penalty_scales / spreads
    scales[: problem.intercept] = 0
    return diagonal(scales[used])
