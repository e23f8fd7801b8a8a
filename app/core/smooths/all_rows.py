"""Continues a sample's fit on all the rows, under the penalties that the sample chose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse

from app.core.design.dense_matrix import DenseMatrix, written_features
from app.core.design.design import Design
from app.core.design.model_matrix import ModelMatrix
from app.core.fit.absorption import Absorption
from app.core.fit.irls import irls
from app.core.fit.objective import MeanLoss, Objective
from app.core.fit.system import System
from app.core.formula.smooth import place_of
from app.core.linalg.matrices import Matrix
from app.core.smooths.groups import level_prior
from app.core.smooths.reml import Posterior
from app.core.smooths.sample_fit import PLAIN_TOLERANCE, SampleFit, SampleFitter
from app.core.smooths.working_rows import WorkingRows
from app.core.table import Floats, Ints

_MAX_PASSES = 200


def to_shifted(fitter: SampleFitter, columns: int) -> Matrix:
    """The map from a fit's first `columns` coefficients to those of the shifted basis.

    The fit works on whitened parametric columns. A smooth's columns are the same in both.
    """
    parametric = fitter.to_shifted
    return sparse.block_diag([parametric, sparse.eye_array(columns - parametric.shape[1])], "csr")


def with_sample_system(fitter: SampleFitter, matrix: ModelMatrix) -> Iterator[SampleFit]:
    """Yields a fit for each step of IRLS on all the rows, by the subsampled Newton method.

        δ = −(XᵀWX + S)⁻¹·∇J

    XᵀWX is the sample's, and only ∇J comes from all the rows, so a step takes one cheap pass.
    """
    fit, posterior = fitter.fit, _posterior_for_all_rows(fitter)
    outputs, columns = fit.coefficients.shape
    loss = MeanLoss(fitter.working.family, matrix.over(to_shifted(fitter, columns)), outputs)
    objective = Objective(loss, posterior.system.ridge, constraint=fitter.constraint)
    # Sampling error alone costs edf/2 in log likelihood, and `negligible` is far below that.
    negligible, last_gap = (0.1 + posterior.edf.sum() / 50) * posterior.scale, 0.0
    tolerance = PLAIN_TOLERANCE * posterior.scale if fitter.has_plain_terms else negligible
    steps = irls(objective, fit.coefficients.ravel(), posterior.system, reweights=False)
    for step in islice(steps, _MAX_PASSES):
        theta, cost, gap = step.theta, step.cost, step.gap or 0.0
        if tolerance <= gap < last_gap / 10 and gap * gap / last_gap < tolerance:
            # The gap falls so fast that the next step will end within the tolerance. That step is
            # taken without a pass to check it.
            assert step.direction is not None
            theta, cost, gap = theta + step.direction, cost - gap, gap * gap / last_gap
        coefficients, last_gap = theta.reshape(outputs, -1), gap
        yield SampleFit(
            fit.terms, fit.columns, coefficients, posterior, cost, gap, gap < 50 * negligible
        )
        if gap < tolerance:
            return


def with_group_effects(fitter: SampleFitter, fit: SampleFit, matrix: ModelMatrix) -> SampleFit:
    """Fits the postponed terms, which tell the groups apart, with all other coefficients fixed.

    In a joint fit these terms would take over the differences between groups. The other terms
    would then learn only from changes within groups, and predict a new group badly.
    """
    prior, is_free = fit.posterior.prior.copy(), np.zeros(fit.coefficients.shape, np.bool_)
    for term in fitter.postponed:
        term_columns = fit.columns[fit.terms.index(term)]
        prior[term_columns] += level_prior(term, fitter.working, fitter.dispersion)
        is_free[:, term_columns] = True
    posterior, (outputs, columns) = replace(fit.posterior, prior=prior), fit.coefficients.shape
    loss = MeanLoss(fitter.working.family, matrix.over(to_shifted(fitter, columns)), outputs)
    ridge = np.asarray(posterior.system.ridge)
    # A huge ridge on the other columns, in the system alone, makes their steps zero.
    holding_ridge = 1e15 * posterior.gram.dense[0][0, 0] * ~is_free.ravel()
    system = System(posterior.gram, ridge + holding_ridge)
    steps = irls(Objective(loss, ridge), fit.coefficients.ravel(), system, reweights=False)
    for step in islice(steps, _MAX_PASSES):
        if (step.gap or 0.0) < 0.1 * posterior.scale:
            break
    theta, working = step.theta.reshape(outputs, -1), fitter.working
    if not working.family.quadratic:
        # The groups' effects change the IRLS weights, and with them the leverages.
        eta = working.rows.eta + fitter.matrix.products(fitter.matrix.linear(theta * is_free))
        working = WorkingRows(working.family, replace(working.rows, eta=eta))
        gram = fitter.matrix.weighted_gram(working.curvatures * working.coupling)
        posterior = replace(posterior, gram=gram)
    return replace(fit, coefficients=theta, posterior=posterior, cost=step.cost)


def with_exact_covariance(fitter: SampleFitter, fit: SampleFit, matrix: ModelMatrix) -> SampleFit:
    """Computes XᵀWX on all the rows, if the model has plain coefficients with standard errors.

    The sample's XᵀWX is not enough for those, as it may have only a few rows of a rare indicator.
    """
    if not fitter.has_plain_terms or fit.posterior.system.is_approximate:
        return fit
    columns = matrix.over(to_shifted(fitter, fit.coefficients.shape[1]))
    linear, information = columns.linear(fit.coefficients), fitter.row_information
    gram = columns.gram(lambda block: information(block.fitted(linear)))
    return replace(fit, posterior=replace(fit.posterior, gram=gram))


def with_absorbed_levels(fitter: SampleFitter, matrix: DenseMatrix) -> Iterator[SampleFit]:
    """Yields a fit for each step of IRLS. A sample lacks most levels, so XᵀWX is computed anew."""
    fit, family = fitter.fit, fitter.working.family
    loss, theta = MeanLoss(family, matrix, 1), fit.coefficients.ravel()
    posterior = replace(fit.posterior, gram=loss.gram(theta), weight=matrix.panel.weight)
    steps = irls(
        Objective(loss, posterior.system.ridge, constraint=fitter.constraint),
        theta,
        posterior.system,
    )
    for step in islice(steps, _MAX_PASSES):
        gap, tolerance = step.gap or 0.0, 1e-6 * posterior.scale
        assert step.system is not None
        posterior = replace(posterior, gram=step.system.gram)
        yield SampleFit(
            fit.terms,
            fit.columns,
            step.theta[None],
            posterior,
            step.cost,
            gap,
            gap < 0.1 * posterior.scale,
        )
        if gap < tolerance:
            return


def absorbed_matrix(fitter: SampleFitter, absorption: Absorption) -> DenseMatrix:
    """The design matrix of the last fit's terms, on all the rows of a fit with absorbed levels."""
    fit, source = fitter.fit, absorption.source
    columns = fit.posterior.system.columns
    dense = [
        term
        for term, term_columns in zip(fit.terms, fit.columns, strict=True)
        if term_columns.stop <= columns
    ]
    wide = [term.bases[0].margin for term in fit.terms[len(dense) :]]
    design = Design([*fitter.problem.basis.terms, *(term.term() for term in dense)])
    change, panel = to_shifted(fitter, columns).T, source.fitted

    def write(span: slice) -> tuple[Floats, Sequence[Ints]]:
        written: Floats = change @ written_features(design, panel, span)
        written[0] = 0
        codes = [[place_of(one, batch).lower for batch in panel.batches(span)] for one in wide]
        return written, [*map(np.concatenate, codes)]

    return DenseMatrix(panel, write, columns, [one.width for one in wide], source.names)


def _posterior_for_all_rows(fitter: SampleFitter) -> Posterior:
    """Rescales the sample's posterior to the weight of all the rows.

    The sample may hold few rows of a level. So a level's entry on the diagonal of XᵀWX is taken
    from its share of all the rows.
    """
    fit, working, weight = fitter.fit, fitter.working, fitter.problem.r_factor.weight
    posterior, shares = fit.posterior, np.zeros(fit.coefficients.shape[1])
    shares[: fitter.to_shifted.shape[1]] = 1
    for term, term_columns in zip(fit.terms, fit.columns, strict=True):
        if term.category:
            shares[term_columns] = term.category.shares
    means = working.curvatures.sum(axis=1, keepdims=True) / working.rows.weight * posterior.coupling
    expected, columns = means * shares, posterior.system.columns
    dense = [gram.copy() for gram in posterior.gram.dense]
    for matrix, diagonal in zip(dense, expected, strict=True):
        rare = np.flatnonzero(matrix.diagonal() < diagonal[:columns] / 10)
        matrix[rare, rare] = np.maximum(matrix[rare, rare], diagonal[rare] / 2)
    gram = replace(posterior.gram, dense=dense, diagonals=expected[:, columns:])
    prior = posterior.prior.copy()
    if fitter.groups:
        # More rows of the same groups raise a design effect d to 1 + (d − 1)·growth.
        growth = fitter.problem.rows.size / fitter.sample.rows
        for term, term_columns in zip(fit.terms, fit.columns, strict=True):
            design_effects = term.inflation[term.used]
            prior[term_columns] *= design_effects / (1 + (design_effects - 1) * growth)
    return replace(posterior, gram=gram, prior=prior, dispersion=fitter.dispersion, weight=weight)
