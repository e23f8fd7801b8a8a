"""The coordinates θ that a solver steps in, and what they mean for the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from app.core.algebra.matrices import Matrix, compact, inverse_of, lengths_of, with_diagonal
from app.core.algebra.problem import Problem
from app.core.table import Floats, Mask


@dataclass(frozen=True)
class Coordinates:
    """Each matrix takes one output's θ to something else."""

    # The features that get a coefficient.
    used: Mask
    # To weights on the shifted basis, and to coefficients of the named features.
    weights: Floats
    coefficients: Floats
    # To the weights of the standardized features, which a penalty is on; the intercept's is 0.
    penalized: Floats | None = None

    @cached_property
    def ridge(self) -> Matrix:
        """The matrix of the standardized weights' sum of squares."""
        assert self.penalized is not None
        scales = compact(self.penalized)
        return scales.T @ scales


def standardized(problem: Problem, penalized: bool) -> Coordinates:
    """Each named feature is centred and divided by its standard deviation.

    A penalty settles how collinear features share their weight, so under one only the constant
    features are left out.
    """
    from_named, (used, means, spreads) = problem.basis.from_named, _named(problem, penalized)
    weights = _centred(problem, from_named.toarray()[:, used] / spreads[used])
    coefficients = np.diag(1 / spreads)[:, used]
    if problem.intercept:
        coefficients[0, 1:] = -(means / spreads)[used][1:]
    return Coordinates(used, weights, coefficients, np.diag(_not_intercept(problem, used)))


def raw(problem: Problem, penalized: bool) -> Coordinates:
    """The named features as they are."""
    from_named, (used, _, spreads) = problem.basis.from_named, _named(problem, penalized)
    scales = np.diag(spreads[used] * _not_intercept(problem, used))
    return Coordinates(used, from_named.toarray()[:, used], np.eye(len(used))[:, used], scales)


def rescaled(problem: Problem) -> Coordinates:
    """The shifted features, standardized: powers of a centred input are far less alike."""
    used, centred = problem.summary.kept, problem.summary.kept_rows[problem.intercept :]
    spreads = _spreads(problem, lengths_of(centred, 0))
    weights = _centred(problem, np.diag(1 / spreads)[:, used])
    return Coordinates(used, weights, problem.basis.to_named @ weights)


def whitened(problem: Problem, ridge: float = 0) -> Coordinates:
    """Uncorrelated features of unit size, so the cost is about as steep in every direction."""
    summary = problem.summary
    if not ridge:
        weights = summary.inverse[:, summary.kept] * summary.weight**0.5
        return Coordinates(summary.kept, weights, problem.basis.to_named @ weights)
    named = standardized(problem, penalized=True)
    assert named.penalized is not None
    rows = summary.rows_in(named.weights) / summary.weight**0.5
    r = with_diagonal(rows, ridge**0.5 * named.penalized.diagonal())
    change = inverse_of(r, np.ones(len(r), np.bool_))
    matrices = named.weights, named.coefficients, named.penalized
    return Coordinates(named.used, *(compact(matrix) @ change for matrix in matrices))


def for_newton(problem: Problem) -> Coordinates:
    """Newton's steps are the same in any coordinates, but their rounding is not.

    Whitening mixes a far-out row's huge values into every coordinate, where they drown the other
    rows once that one is fitted. So the features are only scaled, unless they are nearly collinear.
    """
    summary = problem.summary
    if summary.mix.changes:
        return whitened(problem)
    weights = np.diag(summary.weight**0.5 / lengths_of(summary.r, 0))[:, summary.kept]
    return Coordinates(summary.kept, weights, problem.basis.to_named @ weights)


def for_ridge(problem: Problem) -> Coordinates:
    """Ridge's weights are a combination of the standardized rows, so few rows need few of them."""
    named, start = standardized(problem, penalized=True), int(problem.intercept)
    if 2 * problem.summary.kept.sum() > named.used.sum():
        return named
    rows = problem.summary.rows_in(named.weights)
    change = block_diag(np.eye(start), np.linalg.qr(rows[start:, start:].T)[0])
    weights, coefficients = (compact(one) @ change for one in (named.weights, named.coefficients))
    penalized = np.diag(np.arange(change.shape[1]) >= start).astype(float)
    return Coordinates(named.used, weights, coefficients, penalized)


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


def _centred(problem: Problem, weights: Floats) -> Floats:
    """Sets the intercept's share from the shifted features' small means, losing no digits."""
    if problem.intercept:
        r = problem.summary.r
        weights[0, 1:] = -(r[0, 1:] / r[0, 0]) @ weights[1:, 1:]
    return weights


def _not_intercept(problem: Problem, used: Mask) -> Floats:
    return (np.flatnonzero(used) >= problem.intercept).astype(float)
