"""The evidence for a term: the log of the Bayes factor between the models with and without it."""

from collections.abc import Mapping, Sequence

import numpy as np

from app.core.smooths import tuning
from app.core.smooths.bases import MarginalBasis
from app.core.smooths.sample_fit import SampleFit, SampleFitter
from app.core.smooths.terms import SmoothTerm
from app.core.smooths.working_rows import WorkingRows
from app.core.table import Floats

# `screen` tries a grid of prior variances, in units of the least sampling variance of any feature.
_TRIED = 4.0 ** np.arange(-2, 6)


def screen(term: SmoothTerm, fitter: SampleFitter) -> float:
    """The evidence for a term that is not in the model, by a score test.

    A feature with the score s, the information i and the prior variance v adds

        (v·s²/(1 + v·i) − log(1 + v·i))/2

    The features are taken to be uncorrelated, so only a few sums by node are needed. The best of
    the tried variances gives the evidence, and is also written to the term as its starting value.
    """
    working, dispersion = fitter.working, fitter.dispersion
    cells, slopes = term.cells(), working.slopes / dispersion
    squares = working.squared_slopes / dispersion / dispersion
    information = term.sums(cells, working.curvatures / dispersion, 2)
    squared_scores = term.sums(cells, slopes) ** 2
    if fitter.groups:
        design_effects = fitter.groups.design_effects(term, fitter.out_of_fold, dispersion)
        squared_scores = squared_scores / design_effects**2
        information = information / design_effects
    elif term.category:
        # A level may have very few rows. Each row's own square is replaced by its expectation, so
        # that only the agreement between rows counts as evidence.
        squared_scores += information - term.sums(cells, squares)
    else:
        # Where the residuals are wider than the family expects, the robust variance is used.
        squared_scores /= np.fmax(term.sums(cells, squares, 2) / information, 1)
    # The axes are the tried variances, the term's parts, the outputs and the features.
    shapes = term.shapes[:, None]
    signals = shapes * information
    variances = _TRIED[:, None] / signals.max(axis=(1, 2))
    counted = (shapes > 1e-4 * shapes.max(axis=2, keepdims=True)) & (information > 0)
    parts, _, _ = np.nonzero(counted)
    tried = variances[:, parts]
    variance_ratio = 1 + tried * signals[counted]
    gains = tried * (shapes * squared_scores)[counted] / variance_ratio
    by_feature = gains - np.log(variance_ratio)
    evidence = np.nan_to_num(by_feature @ (parts[:, None] == np.arange(len(shapes))) / 2)
    best, part = np.unravel_index(evidence.argmax(), evidence.shape)
    term.variances = variances[best, part] * np.where(np.arange(len(shapes)) == part, 1, 0.2)
    return float(evidence[best, part])


def product_pairs(bases: Sequence[MarginalBasis], working: WorkingRows) -> list[tuple[str, str]]:
    """Screens all pairs of inputs at once, by a robust score test of the product of their ranks.

    With a and b two inputs' centred ranks and r the slopes of the loss, the statistic is

        (Σ r·a·b)² / Σ (r·a·b)²

    Two matrix products give it for every pair, so pairs of inputs with no main effects are found
    too.
    """
    curves = [basis for basis in bases if basis.functions is not None]
    ranks = np.array([basis.nearest for basis in curves], np.float32).reshape(
        -1, len(working.rows.y)
    )
    ranks -= ranks.mean(axis=1, keepdims=True)
    statistics = np.zeros((len(curves), len(curves)))
    for slopes in working.slopes:
        weighted = ranks * (slopes / np.abs(slopes).max()).astype(np.float32)
        variances = weighted**2 / np.float32(working.rows.counts) @ ranks.T**2
        statistics = np.fmax(statistics, (weighted @ ranks.T) ** 2 / variances)
    significant = np.argwhere(np.triu(statistics, 1) > 4 * np.log(len(curves) + 1))
    best = sorted(significant, key=lambda pair: -statistics[*pair])[: tuning.MAX_PRODUCT_PAIRS]
    return [(curves[a].name, curves[b].name) for a, b in best]


def weak_terms(
    fit: SampleFit, needed: Mapping[SmoothTerm, float], robust: bool = False
) -> dict[SmoothTerm, float]:
    """The fitted terms that have less evidence than is `needed`, each with its evidence.

    A term's evidence, given all the others, is the log of the Savage–Dickey ratio: the prior's
    density at zero over the posterior's. With m and V the posterior mean and covariance of its
    coefficients, in units of their prior standard deviations, that is

        (mᵀV⁻¹m + log|V|)/2

    This is backward elimination: the weakest term is set to zero first, and the posterior is
    conditioned on that. So of two redundant terms, one stays. If `robust`, m is divided by the root
    of each feature's variance inflation.
    """
    posterior, slices = fit.posterior, dict(zip(fit.terms, fit.columns, strict=True))
    prior_sds, coupling = np.sqrt(posterior.prior), posterior.coupling
    # Each coefficient is measured in its prior's standard deviation.
    means = fit.coefficients[:, : len(prior_sds)] / prior_sds
    variances = posterior.variances / posterior.prior
    for term in needed if robust else ():
        means[:, slices[term]] /= np.sqrt(term.inflation[term.used])
    weak, dense, features = {}, {}, list[int]()
    for term in needed:
        columns = slices[term]
        if columns.stop <= posterior.system.columns:
            dense[term] = slice(len(features), len(features) + len(term.used))
            features += range(columns.start, columns.stop)
        else:
            by_level = (
                means[:, columns] ** 2 / variances[:, columns]
                + np.log(variances[:, columns]) / coupling
            )
            if by_level.sum() / 2 < needed[term]:
                weak[term] = float(by_level.sum()) / 2

    units = posterior.scale**0.5 / prior_sds[features]
    roots = (root[features] * units[:, None] for root in posterior.system.roots)
    covariances, means = np.array([root @ root.T for root in roots]), means[:, features][..., None]

    def block(columns: slice) -> Floats:
        return np.asarray(
            covariances[:, columns, columns] + 1e-12 * np.eye(columns.stop - columns.start)
        )

    def surplus(term: SmoothTerm) -> float:
        columns = dense[term]
        distance = np.vdot(means[:, columns], np.linalg.solve(block(columns), means[:, columns]))
        log_determinant = np.linalg.slogdet(block(columns))[1].sum() / coupling
        return float(distance + log_determinant) / 2 - needed[term]

    initial_surplus = {term: surplus(term) for term in dense}
    lacking = [term for term in dense if initial_surplus[term] < 0]
    for term in sorted(lacking, key=initial_surplus.__getitem__):
        if (margin := surplus(term)) < 0:
            weak[term] = margin + needed[term]
            columns = dense[term]
            gain = np.linalg.solve(block(columns), covariances[:, columns]).transpose(0, 2, 1)
            means -= gain @ means[:, columns]
            covariances -= gain @ covariances[:, columns]
    return weak
