"""The coefficients under a normal prior: how sure the rows make them, and the cost's minimum.

Costs here are log likelihoods: the summed loss over the dispersion, plus Σ w²/variance / 2.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack, solve_triangular

from app.core.design.finite import out_of_range
from app.core.objective import Objective
from app.core.solvers.quasi_newton import quasi_newton
from app.core.solvers.step import Step
from app.core.table import Floats

# From (outputs × features) coefficients to the summed loss and its gradient.
SummedLoss: TypeAlias = Callable[[Floats], tuple[float, Floats]]


@dataclass(frozen=True)
class Information:
    """The summed loss's Hessian, in blocks: for each output, a matrix and then a diagonal.

    The diagonal is of the categories that have too many levels for the matrix.
    """

    matrices: list[Floats]
    diagonals: Floats
    # How far, as a share of its diagonal, rounding may have moved a matrix.
    rounding: float
    # See `WorkingRows.coupling`. The blocks include it.
    coupling: float

    def spread(self, own: slice, coefficients: Floats) -> float:
        """How much some features' effect varies about its mean. The first is the intercept."""
        blocks = zip(coefficients, self.matrices, strict=True)
        squares = (w @ one[own, own] @ w - (w @ one[own, 0]) ** 2 / one[0, 0] for w, one in blocks)
        return float(max(sum(squares), 0) ** 0.5)


class Posterior:
    def __init__(self, information: Information, dispersion: float, prior: Floats) -> None:
        """`prior` is each feature's variance."""
        self.information, self.dispersion, self.prior = information, dispersion, prior
        self.dense = dense = len(information.matrices[0])
        # Each output's covariance is root·rootᵀ.
        self.roots = [*map(self._root, information.matrices)]
        self._spreads = (information.diagonals / dispersion + 1 / prior[dense:]) ** -0.5

    def _root(self, matrix: Floats) -> Floats:
        # Rows that repeat are rounded alike, so their errors may add up to far more than is usual.
        for rounding in self.information.rounding * 8.0 ** np.arange(5):
            precision = matrix / self.dispersion
            precision.flat[:: self.dense + 1] *= 1 + rounding
            precision.flat[:: self.dense + 1] += 1 / self.prior[: self.dense]
            factor, failed = lapack.dpotrf(precision.T, overwrite_a=True)
            if not failed:
                return np.asarray(lapack.dtrtri(factor, overwrite_c=True)[0])
        raise out_of_range()

    def marginal_root(self, taken: Iterable[Floats]) -> Floats:
        """Of one output's covariance, plus what each category of many levels adds to it.

        An input that is constant within levels is as uncertain as they are few, not as the rows.
        """
        [matrix], [root] = self.information.matrices, self.roots
        rounding = np.diag(matrix.diagonal() * self.information.rounding)
        growth = same = np.eye(self.dense)
        for part in taken:
            wider = solve_triangular(root, self._root(matrix + rounding - part))
            growth = growth + wider @ wider.T - same
        return np.asarray(root @ np.linalg.cholesky(growth))

    @cached_property
    def variances(self) -> Floats:
        """(outputs × features)"""
        return np.hstack([[np.einsum("ij,ij->i", r, r) for r in self.roots], self._spreads**2])

    @cached_property
    def freedom(self) -> Floats:
        """Each feature's effective degrees of freedom: how much of it the rows decide."""
        decided = np.maximum(1 - self.variances / self.prior, 1e-12)
        return np.asarray(decided.sum(axis=0) / self.information.coupling)

    def unwhitened(self, theta: Floats) -> Floats:
        dense = [root @ own[: self.dense] for root, own in zip(self.roots, theta, strict=True)]
        return np.hstack([dense, theta[:, self.dense :] * self._spreads])

    def whitened(self, gradient: Floats) -> Floats:
        dense = [own[: self.dense] @ root for root, own in zip(self.roots, gradient, strict=True)]
        return np.hstack([dense, gradient[:, self.dense :] * self._spreads])

    def descend(self, loss: SummedLoss, start: Floats) -> Iterator[Step]:
        """Steps of the coefficients, by L-BFGS in coordinates where this posterior is round."""
        cost = _WhitenedCost(self, loss, start)
        for step in quasi_newton(Objective(cost), np.zeros(start.size)):
            yield step._replace(theta=cost.coefficients(step.theta))

    def penalty(self, coefficients: Floats) -> tuple[float, Floats]:
        """With its gradient. The first feature is the intercept, which is free."""
        pull = coefficients / self.prior
        pull[:, 0] = 0
        return float(np.vdot(pull, coefficients)) / 2, pull


@dataclass(frozen=True)
class _WhitenedCost:
    posterior: Posterior
    loss: SummedLoss
    start: Floats

    def coefficients(self, theta: Floats) -> Floats:
        return self.start + self.posterior.unwhitened(theta.reshape(self.start.shape))

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        coefficients, dispersion = self.coefficients(theta), self.posterior.dispersion
        loss, gradient = self.loss(coefficients)
        penalty, pull = self.posterior.penalty(coefficients)
        whitened = self.posterior.whitened(gradient / dispersion + pull)
        return loss / dispersion + penalty, whitened.ravel()
