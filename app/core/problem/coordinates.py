"""The coordinates θ that a solver steps in, and what they mean for the model."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from app.core.linalg.matrices import compact, inverse_of, lengths_of, triangle_of
from app.core.problem.problem import Problem
from app.core.table import Floats, Mask


@dataclass(frozen=True)
class Coordinates:
    """Each matrix takes one output's θ to something else."""

    # The features that get a coefficient.
    used: Mask
    # To coefficients on the shifted basis, and to those of the named features.
    to_shifted: Floats
    to_named: Floats
    # To those of the standardized features, which a penalty is on; the intercept's is 0. It is
    # empty in coordinates that serve no penalty.
    to_standardized: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def locate(self, shifted: Floats) -> Floats:
        """The θ of these coefficients. With no penalty, `to_shifted` is a triangle."""
        triangle, wanted = self.to_shifted[self.used], shifted[:, self.used].T
        return np.asarray(solve_triangular(triangle, wanted, check_finite=False)).T.ravel()


def standardized(problem: Problem, penalized: bool) -> Coordinates:
    """Each named feature is centred and divided by its standard deviation.

    A penalty settles how collinear features share their effect, so under one only the constant
    features are left out.
    """
    from_named, (used, means, spreads) = problem.basis.from_named, _named(problem, penalized)
    to_shifted = _centred(problem, from_named.toarray()[:, used] / spreads[used])
    to_named = np.diag(1 / spreads)[:, used]
    if problem.intercept:
        to_named[0, 1:] = -(means / spreads)[used][1:]
    return Coordinates(used, to_shifted, to_named, np.diag(_not_intercept(problem, used)))


def raw(problem: Problem, penalized: bool) -> Coordinates:
    """The named features as they are."""
    from_named, (used, _, spreads) = problem.basis.from_named, _named(problem, penalized)
    scales = np.diag(spreads[used] * _not_intercept(problem, used))
    return Coordinates(used, from_named.toarray()[:, used], np.eye(len(used))[:, used], scales)


def rescaled(problem: Problem) -> Coordinates:
    """The shifted features, standardized: powers of a centred input are far less alike."""
    used, centred = problem.summary.kept, problem.summary.kept_rows[problem.intercept :]
    spreads = _spreads(problem, lengths_of(centred, 0))
    to_shifted = _centred(problem, np.diag(1 / spreads)[:, used])
    return Coordinates(used, to_shifted, problem.basis.to_named @ to_shifted)


def whitened(problem: Problem, ridge: float = 0) -> Coordinates:
    """Uncorrelated features of unit size, so the cost is about as steep in every direction."""
    summary = problem.summary
    if not ridge:
        to_shifted = summary.inverse[:, summary.kept] * summary.weight**0.5
        return Coordinates(summary.kept, to_shifted, problem.basis.to_named @ to_shifted)
    named = standardized(problem, penalized=True)
    rows = summary.rows_in(named.to_shifted) / summary.weight**0.5
    r = triangle_of(rows, ridge**0.5 * named.to_standardized)
    change = inverse_of(r, np.ones(len(r), np.bool_))
    matrices = named.to_shifted, named.to_named, named.to_standardized
    return Coordinates(named.used, *(compact(matrix) @ change for matrix in matrices))


def for_newton(problem: Problem) -> Coordinates:
    """Newton's steps are the same in any coordinates, but their rounding is not.

    Whitening mixes a far-out row's huge values into every coordinate, where they drown the other
    rows once that one is fitted. So the features are only scaled, unless they are nearly collinear.
    """
    summary = problem.summary
    if summary.shear.changes:
        return whitened(problem)
    to_shifted = np.diag(summary.weight**0.5 / lengths_of(summary.r, 0))[:, summary.kept]
    return Coordinates(summary.kept, to_shifted, problem.basis.to_named @ to_shifted)


def for_ridge(problem: Problem) -> Coordinates:
    """Ridge's coefficients are a combination of the standardized rows, so few rows need few θ."""
    named, start = standardized(problem, penalized=True), int(problem.intercept)
    if 2 * problem.summary.kept.sum() > named.used.sum():
        return named
    rows = problem.summary.rows_in(named.to_shifted)
    change = block_diag(np.eye(start), np.linalg.qr(rows[start:, start:].T)[0])
    to_shifted, to_named = (compact(one) @ change for one in (named.to_shifted, named.to_named))
    scales = np.diag(np.arange(change.shape[1]) >= start).astype(float)
    return Coordinates(named.used, to_shifted, to_named, scales)


def _named(problem: Problem, penalized: bool) -> tuple[Mask, Floats, Floats]:
    """Which named features get a coefficient, and the means and spreads of all."""
    summary = problem.summary
    used = summary.kept | problem.varies if penalized else summary.kept
    top = summary.r[0] @ problem.basis.from_named
    means = top / top[0] if problem.intercept else np.zeros(len(top))
    return used, means, _spreads(problem, problem.named_lengths)


def _spreads(problem: Problem, lengths: Floats) -> Floats:
    """Standard deviations, from centred lengths; with no intercept, root mean squares."""
    spreads: Floats = lengths / problem.summary.weight**0.5
    spreads[: problem.intercept] = 1
    return spreads


def _centred(problem: Problem, to_shifted: Floats) -> Floats:
    """Sets the intercept's share from the shifted features' small means, losing no digits."""
    if problem.intercept:
        r = problem.summary.r
        to_shifted[0, 1:] = -(r[0, 1:] / r[0, 0]) @ to_shifted[1:, 1:]
    return to_shifted


def _not_intercept(problem: Problem, used: Mask) -> Floats:
    return (np.flatnonzero(used) >= problem.intercept).astype(float)
