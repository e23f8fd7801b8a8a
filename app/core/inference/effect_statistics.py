"""Computes what a fit keeps for its effects: means, spreads, and each effect's covariance."""

import math
from dataclasses import replace

import numpy as np

from app.core.data.batches import Batch
from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.fit.result import Fit
from app.core.inference.covariance import Covariance
from app.core.linalg.matrices import lengths_of, product_lengths, stacked_r_factor
from app.core.model.effects import Decomposition, EffectStatistics, RowEffects
from app.core.table import Floats, Mask

# A spread comes from a difference of squares only if the mean is within this many spreads of zero.
_MOST_CANCELLED = 1e3
# With more rows than this, the means and spreads of smooths come from a sample of half as many.
_MEASURED_ROWS = 200_000


def effect_statistics(fit: Fit, covariance: Covariance | None, classical: bool) -> EffectStatistics:
    """The statistics of a model without smooths.

    `classical` says that the predictor's `uncertainty` holds this very covariance.
    """
    problem = fit.problem
    matrix, r = ModelMatrix(fit.design, problem.response, problem.rows), problem.r_factor.r
    means = r[0] / r[0, 0] if problem.intercept else _measured_means(matrix)
    decomposition = Decomposition(fit.design, fit.shifted, means)
    spreads = _spreads_from_r_factor(fit, decomposition)
    if spreads is None:
        spreads = _measured_spreads(matrix, decomposition)
    roots, degrees = None, covariance.degrees_of_freedom if covariance else math.inf
    if covariance and not classical:
        roots = np.array(
            [
                _effect_roots(decomposition, root, fit.used & np.isnan(errors)) * covariance.scale
                for root, errors in zip(covariance.root, covariance.errors, strict=True)
            ]
        )
    statistics = EffectStatistics(
        means[None],
        np.nan_to_num(spreads).reshape(len(fit.shifted), -1),
        classical,
        roots if roots is not None and degrees and np.isfinite(roots).all() else None,
        degrees if 0 < degrees < math.inf else None,
    )
    return _with_clusters(statistics, covariance, decomposition)


def smooth_statistics(fit: Fit, covariance: Covariance | None, searched: bool) -> EffectStatistics:
    """The statistics of a model with smooths, which stores their degrees of freedom too.

    `searched` says that the same rows chose the terms among many, which makes pairs' tests invalid.
    """
    assert fit.edf is not None
    assert fit.posterior is not None
    rows = fit.problem.rows
    level_errors = fit.root_dispersion() * np.sqrt(fit.posterior.shrunk_variances)
    if rows.size > _MEASURED_ROWS:
        rows = rows.over(rows.sample(_MEASURED_ROWS // 2, fit.problem.seed))
    matrix = ModelMatrix(fit.design, fit.problem.response, rows)
    decomposition = Decomposition(fit.design, fit.shifted, _measured_means(matrix))
    (outputs, width), groups, roots = fit.shifted.shape, decomposition.groups, []
    dense = [[j for j in one.features if j < width - level_errors.shape[1]] for one in groups]
    for root in covariance.root * covariance.scale if covariance else ():
        centred = decomposition.centred(root)
        roots.append(
            np.concatenate([[], *(square_root(centred[features]).ravel() for features in dense)])
        )
    edfs = [
        fit.edf[group.features].sum()
        if outputs == 1 and group.features == features and not (searched and len(group.inputs) > 1)
        else 0.0
        for group, features in zip(groups, dense, strict=True)
    ]
    statistics = EffectStatistics(
        decomposition.means[None],
        np.nan_to_num(_measured_spreads(matrix, decomposition)).reshape(outputs, -1),
        roots=np.array(roots) if roots else None,
        level_errors=level_errors,
        freedoms=np.array([edfs]),
    )
    return _with_clusters(statistics, covariance, decomposition)


def _with_clusters(
    statistics: EffectStatistics, covariance: Covariance | None, decomposition: Decomposition
) -> EffectStatistics:
    """Gives each effect the correction for few clusters that its coefficients have."""
    if not (covariance and covariance.clusters) or statistics.roots is None:
        return statistics
    groups = decomposition.groups
    corrections = [covariance.correction_of(group.features) for group in groups]
    inflation, degrees = np.reshape(corrections, (-1, 2)).T
    sizes = [len(statistics.rooted(group)) ** 2 for group in groups]
    return replace(
        statistics,
        roots=statistics.roots * np.nan_to_num(inflation, posinf=0).repeat(sizes),
        clusters=covariance.clusters,
        effect_degrees=np.nan_to_num(degrees, posinf=0)[None],
    )


def _measured_means(matrix: ModelMatrix) -> Floats:
    def sums(block: ModelBlock) -> list[Floats]:
        ones = block.weighted(np.ones((1, len(block.y))))
        return [block.features.transposed_times(ones), np.array(block.weight)]

    totals, weight = matrix.total(sums)
    return np.asarray(matrix.by_column(totals)[0] / weight)


def _spreads_from_r_factor(fit: Fit, decomposition: Decomposition) -> Floats | None:
    """Returns each effect's standard deviation as ‖Rβ‖/√Σw, which needs no pass over the rows.

    The result is None if the R factor cannot give them, or would lose too many digits.
    """
    problem, groups = fit.problem, decomposition.groups
    if any(group.tables and (group.features or group.tables[1:]) for group in groups):
        return None
    rows = problem.r_factor.kept_rows[problem.intercept :]
    root_weight = problem.r_factor.weight**0.5
    sizes = product_lengths(decomposition.matrix.T, rows.T) / root_weight
    if fit.level_effects:
        sizes += [sum(table.spread for table in group.tables) for group in groups]
    if problem.intercept:
        return np.asarray(sizes)
    centred_share: Floats = (
        1 - np.divide(decomposition.means @ decomposition.matrix, np.where(sizes, sizes, 1)) ** 2
    )
    keeps_digits = (centred_share > _MOST_CANCELLED**-2).all()
    return np.asarray(sizes * np.sqrt(centred_share)) if keeps_digits else None


def _measured_spreads(matrix: ModelMatrix, decomposition: Decomposition) -> Floats:
    effects, response = RowEffects(matrix.design, decomposition), matrix.response
    most = matrix.design.block_rows

    def squares(rows: Batch) -> list[Floats]:
        values, weights = effects(rows, rows.size), response.weights_of(rows)
        sums = np.einsum("ij,ij->i", values, values if weights is None else values * weights)
        return [sums, np.array(rows.size if weights is None else weights.sum(), float)]

    total, weight = matrix.rows.total(lambda batch: map(squares, batch.split(most)))
    return np.sqrt(total / weight)


def _effect_roots(decomposition: Decomposition, root: Floats, undefined: Mask) -> Floats:
    """Returns a square root of each effect's covariance, or zeros where that is undefined."""
    root = decomposition.centred(root)
    is_undefined = np.isnan(decomposition.centred(np.where(undefined, np.nan, 0)))
    roots = (
        square_root(root[group.features]).ravel() * (not is_undefined[group.features].any())
        for group in decomposition.groups
    )
    return np.concatenate([np.empty(0), *roots])


def square_root(rows: Floats) -> Floats:
    """A square S with SSᵀ = `rows`·`rows`ᵀ."""
    size = len(rows)
    if size <= 1:
        return lengths_of(rows, 1).reshape(size, size)
    # In reverse order, the rows of a triangular root end in a triangle, which needs no factoring.
    reversed_rows = rows[::-1, rows.any(axis=0)].T[::-1]
    reversed_rows = np.pad(reversed_rows, [(max(size + 1 - len(reversed_rows), 0), 0), (0, 0)])
    return stacked_r_factor(reversed_rows[-size:], reversed_rows[:-size]).T[::-1]
