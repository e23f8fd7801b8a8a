"""The minimum on a table that is longer than the sample, under the variances that it gave.

The sample's Hessian is nearly that of all the rows, so a few passes of the gradient reach it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from app.core.objective import MeanLoss
from app.core.problem.problem import Problem
from app.core.smoothing.fitter import Fit, Fitter
from app.core.smoothing.posterior import Information, Posterior
from app.core.table import Floats

MAX_PASSES = 200


def fits_to_all_rows(fitter: Fitter, problem: Problem) -> Iterator[Fit]:
    """One for each pass. `problem` has the terms of the fitter's last fit."""
    fit, weight = fitter.fit, problem.summary.weight
    posterior = Posterior(_scaled_up(fitter, weight), fitter.dispersion, fit.posterior.prior)
    coordinates, outputs = fitter.coordinates(problem.basis.width), len(fit.coefficients)
    loss = MeanLoss(fitter.working.family, problem.matrix, coordinates, outputs)
    # The sampling error alone costs about half the degrees of freedom.
    enough, before = 0.1 + posterior.freedom.sum() / 50, 0.0
    for step in islice(
        posterior.descend(partial(_summed, loss, weight), fit.coefficients), MAX_PASSES
    ):
        gap, coefficients, cost = step.gap or 0.0, step.theta, step.cost
        if enough <= gap < before / 10 and gap * gap / before < enough:
            # The last step gained so much that one more like it needs no pass to check it.
            assert step.gradient is not None
            coefficients = coefficients - posterior.unwhitened(step.gradient.reshape(outputs, -1))
            gap, cost = gap * gap / before, cost - gap
        scale, before = fitter.dispersion / weight, gap
        yield replace(
            fit,
            coefficients=coefficients,
            posterior=posterior,
            cost=cost * scale,
            gradient_norm=step.gradient_norm * scale**0.5,
            converged=gap < 50 * enough,
        )
        if gap < enough:
            return


def _summed(loss: MeanLoss, weight: float, coefficients: Floats) -> tuple[float, Floats]:
    mean, gradient = loss.evaluate(coefficients.ravel())
    return mean * weight, gradient.reshape(coefficients.shape) * weight


def _scaled_up(fitter: Fitter, weight: float) -> Information:
    """The sample's, with what a level's share of all rows implies for one that it barely met."""
    fit, working = fitter.fit, fitter.working
    information, times = fit.posterior.information, weight / working.rows.weight
    shares = np.zeros(fit.coefficients.shape[1])
    shares[: len(fitter.to_shifted.T)] = 1
    for term, own in zip(fit.terms, fit.slices, strict=True):
        if term.category:
            shares[own] = term.category.shares
    totals = working.curvatures.sum(axis=1, keepdims=True) * information.coupling * times
    expected, dense = totals * shares, fit.posterior.dense
    matrices = [matrix * times for matrix in information.matrices]
    for matrix, own in zip(matrices, expected, strict=True):
        barely = np.flatnonzero(matrix.diagonal() < own[:dense] / 10)
        matrix[barely, barely] = np.maximum(matrix[barely, barely], own[barely] / 2)
    return replace(information, matrices=matrices, diagonals=expected[:, dense:])
