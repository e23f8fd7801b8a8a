"""What a fit keeps for its effects: means, spreads, and each effect's own covariance."""

import math

import numpy as np
from scipy import sparse

from app.core.data.batches import Batch
from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.estimate import Estimate
from app.core.inference.covariance import Covariance
from app.core.linalg.matrices import lengths_of, triangle_of
from app.core.model.effects import Decomposition, EffectStatistics, RowEffects
from app.core.problem.problem import Problem
from app.core.table import Floats, Mask

# A spread is taken as a difference of squares only if the mean is within so many spreads of zero.
_MOST_CANCELLED = 1e3
# With more rows than this, the means and spreads of smooths come from a sample of half as many.
_MEASURED_ROWS = 200_000


def effect_statistics(
    problem: Problem, estimate: Estimate, covariance: Covariance | None, classical: bool
) -> EffectStatistics:
    """`classical` says that the predictor's `uncertainty` holds this very covariance."""
    matrix = ModelMatrix(problem.design, problem.response, problem.rows)
    means = _means(problem, matrix)
    decomposition = Decomposition(problem.design, estimate.shifted, means)
    spreads = _summarized_spreads(problem, decomposition)
    if spreads is None:
        spreads = _measured_spreads(matrix, decomposition)
    roots, degrees = None, covariance.degrees_of_freedom if covariance else math.inf
    if covariance and not classical:
        roots = np.array(
            [
                _own_roots(decomposition, root, estimate.used & np.isnan(errors)) * covariance.scale
                for root, errors in zip(covariance.root, covariance.errors, strict=True)
            ]
        )
    return EffectStatistics(
        means[None],
        np.nan_to_num(spreads).reshape(len(estimate.shifted), -1),
        classical,
        roots if roots is not None and degrees and np.isfinite(roots).all() else None,
        degrees if 0 < degrees < math.inf else None,
    )


def smooth_statistics(
    problem: Problem, estimate: Estimate, covariance: Covariance | None, searched: bool
) -> EffectStatistics:
    """`searched` says that the terms were chosen among many, by the same rows."""
    credibility, rows = estimate.credibility, problem.rows
    assert credibility is not None
    if rows.size > _MEASURED_ROWS:
        rows = rows.over(rows.sample(_MEASURED_ROWS // 2, problem.seed))
    matrix = ModelMatrix(problem.design, problem.response, rows)
    decomposition = Decomposition(problem.design, estimate.shifted, _measured_means(matrix))
    outputs, dense, _ = credibility.root.shape
    groups, roots = decomposition.groups, []
    narrow = [[j for j in one.features if j < dense] for one in groups]
    for root in covariance.root if covariance else ():
        centred = decomposition.centred(root)
        roots.append(np.concatenate([[], *(square_root(centred[own]).ravel() for own in narrow)]))
    freedoms = [
        credibility.freedom[group.features].sum()
        if outputs == 1 and group.features == own and not (searched and len(group.inputs) > 1)
        else 0.0
        for group, own in zip(groups, narrow, strict=True)
    ]
    return EffectStatistics(
        decomposition.means[None],
        np.nan_to_num(_measured_spreads(matrix, decomposition)).reshape(outputs, -1),
        roots=np.array(roots) if roots else None,
        level_errors=credibility.level_errors,
        freedoms=np.array([freedoms]),
    )


def _means(problem: Problem, matrix: ModelMatrix) -> Floats:
    summary = problem.summary
    if problem.intercept:
        return np.asarray(summary.r[0] / summary.r[0, 0])
    return _measured_means(matrix)


def _measured_means(matrix: ModelMatrix) -> Floats:
    def sums(block: ModelBlock) -> list[Floats]:
        ones = block.weighted(np.ones((1, len(block.y))))
        return [block.features.transposed_times(ones), np.array(block.weight)]

    totals, weight = matrix.total(sums)
    return np.asarray(matrix.design.to_features(totals)[0] / weight)


def _summarized_spreads(problem: Problem, decomposition: Decomposition) -> Floats | None:
    """None if the summary holds them to too few digits, or cannot tell them."""
    groups = decomposition.groups
    if any(group.tables and (group.features or group.tables[1:]) for group in groups):
        return None
    rows, root_weight = problem.summary.r[problem.intercept :], problem.summary.weight**0.5
    sizes = _lengths(rows, decomposition.matrix) / root_weight
    if problem.level_effects:
        sizes += [sum(table.spread for table in group.tables) for group in groups]
    if problem.intercept:
        return np.asarray(sizes)
    left: Floats = (
        1 - np.divide(decomposition.means @ decomposition.matrix, np.where(sizes, sizes, 1)) ** 2
    )
    return np.asarray(sizes * np.sqrt(left)) if (left > _MOST_CANCELLED**-2).all() else None


def _lengths(rows: Floats, columns: sparse.csc_array) -> Floats:
    """Of the columns of their product. Most are one feature's, and need no product."""
    lone = np.diff(columns.indptr) == 1
    entries, lengths = columns.indptr[:-1][lone], np.empty(len(lone))
    lengths[lone] = lengths_of(rows, 0)[columns.indices[entries]] * np.abs(columns.data[entries])
    if not lone.all():
        lengths[~lone] = lengths_of(columns[:, ~lone].T @ rows.T, 1)
    return lengths


def _measured_spreads(matrix: ModelMatrix, decomposition: Decomposition) -> Floats:
    effects, response = RowEffects(matrix.design, decomposition), matrix.response
    most = matrix.design.block_rows

    def squares(rows: Batch) -> list[Floats]:
        values, weights = effects(rows, rows.size), response.weights_of(rows)
        sums = np.einsum("ij,ij->i", values, values if weights is None else values * weights)
        return [sums, np.array(rows.size if weights is None else weights.sum(), float)]

    total, weight = matrix.rows.total(lambda batch: map(squares, batch.split(most)))
    return np.sqrt(total / weight)


def _own_roots(decomposition: Decomposition, root: Floats, undefined: Mask) -> Floats:
    """Zeros for an effect that rests on a coefficient whose error is `undefined`."""
    root = decomposition.centred(root)
    tainted = np.isnan(decomposition.centred(np.where(undefined, np.nan, 0)))
    roots = (
        square_root(root[group.features]).ravel() * (not tainted[group.features].any())
        for group in decomposition.groups
    )
    return np.concatenate([np.empty(0), *roots])


def square_root(rows: Floats) -> Floats:
    """A square S with SSᵀ = `rows`·`rows`ᵀ."""
    size = len(rows)
    if size <= 1:
        return lengths_of(rows, 1).reshape(size, size)
    # Turned so, rows of a triangular root end in a triangle, which needs no factoring.
    turned = rows[::-1, rows.any(axis=0)].T[::-1]
    turned = np.pad(turned, [(max(size + 1 - len(turned), 0), 0), (0, 0)])
    return triangle_of(turned[-size:], turned[:-size]).T[::-1]
