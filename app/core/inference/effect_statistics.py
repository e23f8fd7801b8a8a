"""What a fit keeps for its effects: means, spreads, and each effect's own covariance."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from app.core.data.batches import Batch
from app.core.estimate import Estimate
from app.core.inference.covariance import Covariance
from app.core.linalg.matrices import lengths_of
from app.core.model.effects import Decomposition, EffectStatistics, Group, RowEffects
from app.core.problem.model_matrix import ModelBlock, ModelMatrix
from app.core.problem.problem import Problem
from app.core.table import Floats

# A spread is taken as a difference of squares only if the mean is within so many spreads of zero.
_MOST_CANCELLED = 1e3


def effect_statistics(
    problem: Problem, estimate: Estimate, covariance: Covariance | None, classical: bool
) -> EffectStatistics:
    """`classical` says that the predictor's `uncertainty` holds this very covariance."""
    means = _means(problem)
    decomposition = Decomposition(problem.design, estimate.shifted, means)
    spreads = _summarized_spreads(problem, decomposition) if _is_summarized(problem) else None
    if spreads is None:
        spreads = _measured_spreads(problem, decomposition)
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


def _is_summarized(problem: Problem) -> bool:
    return not problem.level_effects and len(problem.summary.r) == problem.design.width


def _means(problem: Problem) -> Floats:
    summary = problem.summary
    if problem.intercept and _is_summarized(problem):
        return np.asarray(summary.r[0] / summary.r[0, 0])

    def sums(block: ModelBlock) -> list[Floats]:
        return [block.features.transposed_times(block.weighted(np.ones((1, len(block.y)))))]

    matrix = ModelMatrix(problem.design, problem.response, problem.population)
    return np.asarray(matrix.design.to_features(*matrix.total(sums))[0] / summary.weight)


def _summarized_spreads(problem: Problem, decomposition: Decomposition) -> Floats | None:
    """None if the summary holds them to too few digits."""
    rows, root_weight = problem.summary.r[problem.intercept :], problem.summary.weight**0.5
    sizes = _lengths(rows, decomposition.matrix) / root_weight
    if problem.intercept:
        return sizes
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


def _measured_spreads(problem: Problem, decomposition: Decomposition) -> Floats:
    effects, response = RowEffects(problem.design, decomposition), problem.response
    most = problem.design.block_rows

    def squares(rows: Batch) -> list[Floats]:
        values, weights = effects(rows, rows.size), response.weights_of(rows)
        return [np.einsum("ij,ij->i", values, values if weights is None else values * weights)]

    [total] = problem.rows.total(lambda batch: map(squares, batch.split(most)))
    return np.sqrt(total / problem.summary.weight)


def _own_roots(decomposition: Decomposition, root: Floats, undefined: Floats) -> Floats:
    """Zeros for an effect that rests on a coefficient whose error is `undefined`."""
    groups = decomposition.groups
    tainted = np.isnan(decomposition.centred(np.where(undefined, np.nan, 0)))
    triangles = _triangles(decomposition.centred(root), groups)
    kept = (
        one.ravel() * (not tainted[group.features].any())
        for one, group in zip(triangles, groups, strict=True)
    )
    return np.concatenate([np.empty(0), *kept])


def _triangles(root: Floats, groups: Sequence[Group]) -> list[Floats]:
    """For each group's rows A of the root, a square T with TTᵀ = AAᵀ."""
    by_width = defaultdict(list)
    for place, group in enumerate(groups):
        by_width[len(group.features)].append(place)
    found: dict[int, Floats] = {}
    for width, places in by_width.items():
        features = np.array([groups[place].features for place in places], np.intp)
        if not width:
            stack = np.empty((len(places), 0, 0))
        elif width == 1:
            stack = lengths_of(root, 1)[features[:, :, None]]
        else:
            stack = np.asarray(np.linalg.qr(root[features].mT, mode="r")).mT
            stack = np.pad(stack, [(0, 0), (0, 0), (0, width - stack.shape[2])])
        found.update(zip(places, stack, strict=True))
    return [found[place] for place in range(len(groups))]
