"""How uncertain the coefficients are: by the family's own account, or by a sandwich."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack

from app.core.design.model_matrix import ModelBlock
from app.core.errors import InvalidError, quoted
from app.core.estimate import Credibility, Estimate
from app.core.families.family import Curvature
from app.core.families.fitted import FittedValues
from app.core.formula.factors import Category, Number
from app.core.inference.clusters import cluster_products
from app.core.linalg.matrices import compact, lengths_of, repeated
from app.core.objective import MeanLoss
from app.core.penalties import Regularizer, level_priors
from app.core.problem import coordinates
from app.core.problem.problem import Problem
from app.core.request.spec import RunSpec
from app.core.table import Floats


@dataclass(frozen=True)
class Covariance:
    """Of the coefficients on the shifted basis, it is `scale`²·root·rootᵀ."""

    # (outputs × features × anything)
    root: Floats
    scale: float
    # The named coefficients' standard errors, a row for each output; NaN where there is none.
    errors: Floats
    # Of Student's t; infinite for the normal.
    degrees_of_freedom: float
    # How many there are, if it is cluster-robust.
    clusters: int | None = None


def covariance_of(
    problem: Problem, estimate: Estimate, scores: FittedValues, spec: RunSpec
) -> Covariance | None:
    """At an unpenalized minimum. None if the rows cannot tell it."""
    if estimate.credibility:
        return _of_smooths(problem, estimate, estimate.credibility, scores, spec.cluster)
    found = _covariance(problem, estimate, scores, spec)
    if found and estimate.separated:
        for prior in estimate.separated.priors(problem.basis.terms):
            found.errors[:, prior.features][:, prior.held] = np.nan
    return found


def _of_smooths(
    problem: Problem,
    estimate: Estimate,
    known: Credibility,
    scores: FittedValues,
    cluster: str | None,
) -> Covariance | None:
    """The posterior's. With clusters, their gradients' spread stands for the rows' information."""
    root, spare, count = known.marginal_root, scores.residual_df or 1, None
    if cluster is not None:
        if known.level_errors.size or len(known.root) > 1:
            return None
        meat, count = cluster_products(problem, estimate, cluster, known.root, known.dispersion)
        meat *= _small_sample_factor(count, scores.rows, spare, cluster)
        root = _sandwich(known.root, meat + known.prior_root.T @ known.prior_root)
        spare = count - 1
    # A smooth's own coefficients are shrunk, and say nothing one by one.
    errors, width = np.full_like(estimate.shifted, np.nan), problem.plain.basis.width
    if root is not None and len(root) == 1:
        errors[:, :width] = _errors(problem.plain, root[:, :width])
    degrees = spare if estimate.family.student else math.inf
    return Covariance(known.root if root is None else root, 1.0, errors, degrees, count)


def _covariance(
    problem: Problem, estimate: Estimate, scores: FittedValues, spec: RunSpec
) -> Covariance | None:
    family = estimate.family
    scale = family.root_dispersion(scores)
    degrees = (scores.residual_df or 0) if family.student else math.inf
    if not math.isfinite(scale):
        return None
    # So that squared residuals do not overflow.
    unit = (family.quadratic and scale) or 1.0
    if (absorbed := problem.absorbed) is not None:
        # The intercept is the average level, which is as uncertain as the effects are.
        within = absorbed.summary.inverse[None, :, 1:]
        found: Covariance | None = Covariance(
            within, scale, scale * _errors(problem, within), degrees
        )
        if spec.cluster is not None:
            found = _clustered(problem, estimate, scores, within, unit, spec.cluster)
        if found is not None:
            found.errors[0, 0] = found.errors[0, absorbed.unbounded] = np.nan
        return found
    if spec.robust:
        bread = _inverse_root(problem, estimate, family.sensitivity(scores))
        if bread is None:
            return None
        if spec.cluster is None:
            return _hc3(problem, estimate, scores, bread, unit, degrees)
        return _clustered(problem, estimate, scores, bread, unit, spec.cluster)
    root = _inverse_root(problem, estimate, family.information())
    if root is None:
        return None
    errors = problem.unit_errors[None] if family.information() is None else _errors(problem, root)
    return Covariance(root, scale, scale * errors, degrees)


def _errors(problem: Problem, root: Floats) -> Floats:
    return np.array([lengths_of(problem.basis.to_named @ one, 1) for one in root])


def _inverse_root(
    problem: Problem, estimate: Estimate, curvature: Curvature | None
) -> Floats | None:
    """A root of (Σ weight·curvature·h·hᵀ)⁻¹."""
    if curvature is None:
        return problem.summary.inverse[None]
    family, outputs = estimate.family, len(estimate.shifted)
    own = coordinates.for_newton(problem)
    to_shifted = own.to_shifted
    mean = estimate.hessian if curvature == family.curvature else None
    if mean is None:
        loss = MeanLoss(family, problem.matrix, problem.sheared(to_shifted), outputs)
        mean = loss.curved(curvature, problem.to_slots(estimate.shifted))
        prior = Regularizer(terms=level_priors(problem, estimate.separated)).ridge_rows(own)
        mean = mean if prior is None else mean + repeated(prior.T @ prior, outputs)
    factor, failed = lapack.dpotrf(mean * problem.summary.weight)
    if failed:
        return None
    return np.array(
        [compact(to_shifted) @ one for one in np.split(lapack.dtrtri(factor)[0], outputs)]
    )


def _sandwich(bread: Floats, meat: Floats) -> Floats:
    """A root of `bread`·`meat`·`bread`ᵀ, without the directions in which it is only rounding."""
    sizes, directions = np.linalg.eigh(meat)
    real = sizes > 1e-15 * sizes.max(initial=0)
    return np.asarray(bread @ (directions[:, real] * np.sqrt(sizes[real])))


def _clustered(
    problem: Problem,
    estimate: Estimate,
    scores: FittedValues,
    bread: Floats,
    unit: float,
    column: str,
) -> Covariance | None:
    """c·B·(Σ s·sᵀ)·B, with s a cluster's gradient and c = G/(G − 1)·(m − 1)/(m − K).

    That is for G clusters, m rows, and K coefficients and effects. As in fixest, K leaves out the
    effects of a column whose levels are nested in the clusters.
    """
    if (absorbed := problem.absorbed) is None:
        meat, count = cluster_products(problem, estimate, column, bread, unit)
        spare = scores.rows - len(bread) * int(estimate.used.sum())
    else:
        meat, count = absorbed.cluster_products(bread, unit)
        spare = (scores.residual_df or 0) + absorbed.nested
    factor = _small_sample_factor(count, scores.rows, max(spare, 1), column)
    if spare <= 0 or not np.isfinite(meat).all():
        return None
    # At the minimum the gradients add up to zero, so they span one direction fewer than they are.
    root = _sandwich(bread, meat)[..., 1 - count :]
    scale = unit * factor**0.5
    degrees = count - 1 if estimate.family.student else math.inf
    return Covariance(root, scale, scale * _errors(problem, root), degrees, count)


def _small_sample_factor(count: int, rows: int, spare: int, column: str) -> float:
    if count < 2:
        raise InvalidError(
            "too_few_clusters",
            f"Every row that is fitted has the same {quoted(column)}, and `cluster` needs at least "
            "two clusters. Name another column, or leave `cluster` out.",
            "cluster",
        )
    return count / (count - 1) * (rows - 1) / spare


def _hc3(
    problem: Problem,
    estimate: Estimate,
    scores: FittedValues,
    bread: Floats,
    unit: float,
    degrees: float,
) -> Covariance:
    """B·(Σ s·sᵀ)·B, with B the bread and s each row's gradient in a fit that leaves that row out.

    A row of leverage 1, such as a level's only one, makes just the errors that rest on it NaN.
    """
    family, outputs, curvature = estimate.family, len(bread), estimate.family.sensitivity(scores)
    by_slot, roots = problem.to_slots(estimate.shifted), [problem.to_slots(one.T) for one in bread]
    pairs = [*combinations_with_replacement(range(outputs), 2)]

    def products(block: ModelBlock) -> Iterator[Floats]:
        eta = block.eta(by_slot)
        curves = [np.ones(len(block.y))] if curvature is None else [*curvature(block.y, eta)]
        slopes, pinned = _left_out(block, family.slopes(block.y, eta) / unit, curves, roots)
        yield from (block.weighted(slopes[k] * slopes[other]) for k, other in pairs)
        yield from (pinned * curve for curve in curves)

    to_shifted = coordinates.whitened(problem).to_shifted
    loss = MeanLoss(family, problem.matrix, problem.sheared(to_shifted), outputs)
    meat, pinned = (one * problem.summary.weight for one in loss.cross_products(products))
    # The bread, over those same coordinates.
    inner = (
        np.vstack([problem.summary.kept_rows @ one for one in bread]) / problem.summary.weight**0.5
    )
    root = _sandwich(bread, inner.T @ meat @ inner)
    named = (
        np.array([problem.basis.to_named @ one for one in bread])
        / _errors(problem, bread)[..., None]
    )
    undefined = np.einsum("kij,kij->ki", named @ (inner.T @ pinned @ inner), named) > 1e-9
    return Covariance(
        root, unit, np.where(undefined, np.nan, unit * _errors(problem, root)), degrees
    )


def _left_out(
    block: ModelBlock, slopes: Floats, curves: list[Floats], roots: list[Floats]
) -> tuple[Floats, Floats]:
    """The slopes over 1 − leverage, and 1 in the rows where that is zero."""
    if len(roots) == 1:
        free = 1 - block.weighted(curves[0]) * block.features.squared_lengths(roots[0])
        return np.where(free < 1e-9, 0, slopes / free), (free < 1e-9).astype(float)
    # With several outputs, a row's leverage is a matrix.
    upper, lower = np.triu_indices(len(roots))
    curved = np.empty((len(block.y), len(roots), len(roots)))
    curved[:, upper, lower] = curved[:, lower, upper] = block.weighted(np.array(curves)).T
    most, pieces = 1_000_000 // (len(roots) * len(roots[0])) + 1, []
    for start in range(0, max(len(block.y), 1), most):
        some = block.features.take(slice(start, start + most))
        images = np.array([some.times(root) for root in roots]).transpose(2, 0, 1)
        pieces.append(images @ images.transpose(0, 2, 1))
    free = np.eye(len(roots)) - curved @ np.concatenate(pieces)
    pinned = np.linalg.det(free) < 1e-9
    free[pinned] = np.eye(len(roots))
    return np.linalg.solve(free, slopes.T[..., None])[..., 0].T * ~pinned, pinned * 1.0


def variance_root(problem: Problem) -> Floats:
    """A matrix F with FᵀF = (HᵀH)⁻¹ in the shifted basis, and few entries that are not zero.

    R⁻ᵀ is one, but for a category of 1,000 levels it has half a million. No row has two levels, so
    given the other coefficients, each level's is uncertain on its own: their part of F is diagonal.
    """
    summary, terms = problem.summary, problem.basis.terms
    disjoint = [
        term.width * all(isinstance(f, Number | Category) for f in term.factors) for term in terms
    ]
    widest = int(np.argmax(disjoint))
    if disjoint[widest] < 100:
        return summary.inverse.T
    levels = np.repeat(np.arange(len(terms)) == widest, [term.width for term in terms])
    others = np.linalg.qr(summary.inverse[summary.kept & ~levels].T)[0]
    places = np.flatnonzero(summary.kept & levels)
    root = np.zeros((np.count_nonzero(summary.kept), len(levels)))
    root[np.arange(len(places)), places] = 1 / lengths_of(summary.r, 0)[places]
    root[len(places) :] = (summary.inverse @ others).T
    return root
