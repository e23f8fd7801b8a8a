"""The bias-reduced CR2 variance, for coefficients that rest on few clusters.

A fit follows each cluster in part, so the clusters' scores u are too small, and a variance that
rests on a few of them is noisy. Bell and McCaffrey (2002) mend both. For the whitened rows Z of a
cluster, Q = ZᵀZ has the eigenvalues of its block of the hat matrix. For a contrast c,

    CR2 = Σ (vᵀu)²,   with v = (I − Q)^(−1/2)·c for each cluster

The usual CR1 has v = c. Under the working model, the terms vᵀu have the covariance matrix P with

    P[g, h] = (vᵀQv if g = h) − (Qv)[g]ᵀ·(Qv)[h]

So the variance has the mean tr P, and Satterthwaite's degrees of freedom are (tr P)²/‖P‖². Where Q
has an eigenvalue of 1, as for the only treated cluster, no residual reveals that cluster's noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from app.core.design.dense_matrix import DenseMatrix
from app.core.design.level_equations import LevelEquations
from app.core.design.model_matrix import ModelBlock
from app.core.design.panel import Grouping
from app.core.fit.result import Fit
from app.core.fit.working_model import WorkingModel
from app.core.inference.clusters import Clustering, whitening
from app.core.linalg.matrices import indicators
from app.core.progress import Progress
from app.core.table import Floats, Frame, Mask, Values, join_values, numbered

# The usual figures stand as long as their 5% test is expected to reject at most this often.
MAX_SIZE = 0.07
# With fewer than _FEW_CLUSTERS, the limit is lower by _MARGIN, as tests then rejected up to 7.3%.
_FEW_CLUSTERS, _MARGIN = 20, 0.02
# From _MANY_CLUSTERS on, the usual variance stands if its mean is above this share of the true one.
_MANY_CLUSTERS, _LEAST_VARIANCE_RATIO = 30, 0.92
# There is no test if one cluster has more than _MAX_SHARE of a coefficient's variance, or if more
# than _MAX_HIDDEN of it lies where no residual can reveal it.
_MAX_SHARE, _MAX_HIDDEN = 0.9, 0.05
# The full hat matrix is used up to this many columns, values in memory, and multiplications.
_MAX_COLUMNS, _MAX_VALUES, _MAX_WORK = 400, 10_000_000, 1e10
# The effective number of clusters is 1/Σ share². The hat matrix is not needed if that number is
# above _AMPLE_CLUSTERS for each column, or above the share _EVEN of many clusters.
_AMPLE_CLUSTERS, _EVEN = 50, 0.9
# No coefficient needs correcting if each cluster has less than this share of its variance.
_NEGLIGIBLE_SHARE = 0.005


class _Moments(NamedTuple):
    """For each contrast: a variance estimate, its mean over the true variance, and its degrees."""

    variance: Floats
    variance_ratio: Floats
    degrees: Floats


class Correction(NamedTuple):
    """Each array has an entry for each contrast."""

    is_needed: Mask
    # The variance is NaN where no valid test exists.
    variance: Floats
    degrees: Floats


def correction(
    fit: Fit,
    working: WorkingModel,
    clusterings: Sequence[Clustering],
    contrasts: Floats,
    usual: Floats,
    factor: float,
    unit: float,
) -> Correction:
    """Finds the contrasts whose usual test rejects too often, and their CR2 variances and degrees.

    The contrasts have unit length. Their `usual` variances include the small-sample `factor`.

    With two cluster columns, the variance grows as the sum of their parts does. The result is at
    least as large as either part (MacKinnon, Nielsen and Webb, 2024).
    """
    count = min(one.count for one in clusterings)
    worst_case = (one.information * one.sizes[:, None] for one in clusterings)
    if all((one < _NEGLIGIBLE_SHARE * one.sum(axis=0)).all() for one in worst_case):
        return Correction(np.zeros(len(usual), np.bool_), usual, np.full(len(usual), np.inf))
    cr1, cr2 = zip(
        *(_cr1_and_cr2(fit, working, one, contrasts, unit) for one in clusterings), strict=True
    )
    critical = special.stdtrit(count - 1 if fit.family.estimates_dispersion else np.inf, 0.975)
    degrees = _combined_degrees(cr2)
    # A two-way variance adds the two one-way parts and subtracts that of their intersections. With
    # many clusters, the subtraction cancels the more biased part, so the higher ratio applies.
    ratios = factor * np.array([one.variance_ratio for one in cr1])
    variance_ratio = np.where(degrees > _MANY_CLUSTERS / 2, ratios.max(axis=0), ratios.min(axis=0))
    size = 2 * special.stdtr(_combined_degrees(cr1), -critical * np.sqrt(variance_ratio))
    parts = np.array([one.variance / one.variance_ratio for one in cr2])
    growth = parts.sum(axis=0) / (factor * sum(one.variance for one in cr1))
    variance = np.maximum(usual * growth, parts.max(axis=0))
    most_clusters = max(one.count for one in clusterings)
    is_needed = ~(size <= MAX_SIZE - _MARGIN * (most_clusters < _FEW_CLUSTERS)) | np.isnan(variance)
    # With many clusters, a usual variance that is nearly unbiased needs only the right degrees.
    keeps_usual = (
        (most_clusters >= _MANY_CLUSTERS)
        & (variance_ratio > _LEAST_VARIANCE_RATIO)
        & ~np.isnan(variance)
        & (usual > 0)
    )
    degrees = np.where(keeps_usual, degrees, np.min([one.degrees for one in cr2], axis=0))
    return Correction(is_needed, np.where(keeps_usual, usual, variance), degrees)


def _combined_degrees(parts: Sequence[_Moments]) -> Floats:
    """The sampling errors of the parts add up, and each one's variance is 2 over its degrees."""
    return np.asarray(1 / np.sum([1 / one.degrees for one in parts], axis=0))


def _cr1_and_cr2(
    fit: Fit, working: WorkingModel, clustering: Clustering, contrasts: Floats, unit: float
) -> tuple[_Moments, _Moments]:
    """CR1 without its factor, and CR2.

    Correlation makes a large cluster's score vary more than its information says. CR1 is tested in
    the worst such case, in which the variance grows with the cluster's size too.
    """
    shares = clustering.information / clustering.information.sum(axis=0)
    absorbed = _crossed_levels(working, clustering.name)
    columns = len(contrasts) + sum(one.size for one in absorbed[1])
    count, rows = clustering.count, fit.fitted.rows * len(working.root)
    is_affordable = (
        columns <= _MAX_COLUMNS
        and max(rows, count * columns) * columns <= _MAX_VALUES
        and count * count * max(columns, 20) * max(contrasts.shape[1], 20) <= _MAX_WORK
    )
    effective = 1 / np.einsum("gj,gj->j", shares, shares).max()
    is_even = count >= _MANY_CLUSTERS and effective > _EVEN * count
    if is_affordable and not (is_even or effective > _AMPLE_CLUSTERS * len(contrasts)):
        cr1, cr2 = _from_hat_matrix(fit, working, clustering.name, absorbed, contrasts, unit)
        is_alone = shares.max(axis=0) > _MAX_SHARE
    else:
        cr1 = _from_shares(clustering.scores, shares, 1.0, shares * clustering.sizes[:, None])
        cr2 = _from_shares(clustering.scores, shares, 1 / (1 - shares), shares)
        is_alone = shares.max(axis=0) * count / (count - 1) > _MAX_SHARE
    return cr1, cr2._replace(variance=np.where(is_alone, np.nan, cr2.variance))


def _from_shares(scores: Floats, shares: Floats, gains: Floats | float, noise: Floats) -> _Moments:
    """An approximation for large problems, which takes each contrast as the only column of Z.

    Each Q is then a number, the cluster's share of the information, and `gains` is v². The scores'
    variances are in proportion to `noise`. Then P = diag(d) + a·bᵀ + b·aᵀ.
    """
    noise, roots = noise / noise.sum(axis=0), np.sqrt(gains)
    d, a, b = gains * noise, roots * shares, roots * (shares / 2 - noise)
    ab, aa, bb = (np.einsum("gj,gj->j", *pair) for pair in ((a, b), (a, a), (b, b)))
    trace = d.sum(axis=0) + 2 * ab
    squared_norm = (d * (d + 4 * a * b)).sum(axis=0) + 2 * (aa * bb + ab**2)
    return _Moments((gains * scores**2).sum(axis=0), trace, trace**2 / squared_norm)


def _from_hat_matrix(
    fit: Fit,
    working: WorkingModel,
    name: str,
    absorbed: tuple[list[Grouping], list[Grouping]],
    contrasts: Floats,
    unit: float,
) -> tuple[_Moments, _Moments]:
    """CR1 and CR2 by the module's formulas, with any crossed absorbed levels as more columns."""
    hats, noise, scores, sizes = _cluster_blocks(fit, working, name, absorbed, unit)
    contrasts = np.pad(contrasts, ((0, hats.shape[1] - len(contrasts)), (0, 0)))
    leverages, directions = np.linalg.eigh(hats)
    along, is_hidden = directions.transpose(0, 2, 1) @ contrasts, leverages > 1 - 1e-7
    gains = np.where(is_hidden, 0, (1 - leverages).clip(1e-7) ** -0.5)

    def moments(v: Floats, noise: Floats) -> _Moments:
        """`noise` has the covariance of each cluster's score, which the formulas take to be Q."""
        total, count = noise.sum(axis=0), len(hats)
        true_variance = np.einsum("ij,ij->j", contrasts, total @ contrasts)
        q_v, noise_v, means, squares = hats @ v, noise @ v, [], []
        for j in range(v.shape[2]):
            p = q_v[..., j] @ (q_v[..., j] @ total / 2 - noise_v[..., j]).T
            p += p.T
            p.flat[:: count + 1] += np.einsum("gi,gi->g", v[..., j], noise_v[..., j])
            means.append(p.trace())
            squares.append(np.vdot(p, p))
        variance = (np.einsum("gij,gi->gj", v, scores) ** 2).sum(axis=0)
        return _Moments(variance, means / true_variance, np.square(means) / squares)

    cr1 = moments(np.broadcast_to(contrasts, along.shape), noise * sizes[:, None, None])
    cr2 = moments(directions @ (gains[..., None] * along), noise)
    hidden = np.einsum("gi,gij->j", is_hidden, along**2)
    return cr1, cr2._replace(variance=np.where(hidden > _MAX_HIDDEN, np.nan, cr2.variance))


def _cluster_blocks(
    fit: Fit,
    working: WorkingModel,
    name: str,
    absorbed: tuple[list[Grouping], list[Grouping]],
    unit: float,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each cluster's Q, its score's covariance under the working model, its score and its size."""
    family, linear = fit.family, fit.linear
    columns, curvatures = working.columns, working.curvatures
    roots = [working.matrix.linear(one.T) for one in working.root]
    whiten = whitening(working, np.eye(working.root.shape[2]))

    def measure(block: ModelBlock, frame: Frame) -> list[tuple[Values, Floats, Floats, Floats]]:
        rows, x = block.fitted(linear), columns(block)
        slopes = rows.weighted(family.for_rows(rows).slopes(rows.y, rows.eta) / unit)
        scores = np.sum(
            [root(x) * slope for root, slope in zip(roots, slopes, strict=True)], axis=0
        )
        ones = np.ones(len(rows.y))
        spreads = np.sqrt(rows.weighted(ones)) if rows.weight_kind == "sampling" else ones
        by_row = np.array(
            [spreads, rows.weighted(curvatures(rows)[0]), slopes[0], rows.counts * ones]
        )
        return [(frame[name], whiten(x, rows), scores, by_row)]

    values, *arrays = zip(*working.matrix.reduce(measure, list.__iadd__), strict=True)
    z, scores, (spreads, weights, slopes, counts) = (
        np.concatenate(same, axis=-1) for same in arrays
    )
    if absorbed[1]:
        levels = _level_basis(fit, *absorbed, weights)
        z = np.concatenate([z, (levels * np.sqrt(weights))[None]], axis=1)
        scores = np.vstack([scores, levels * slopes])
    distinct, codes = numbered(join_values(values))
    hats, noise = [], []
    for rows in np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1]):
        cluster_z = z[..., rows]
        hats.append(sum(one @ one.T for one in cluster_z))
        is_sampled = fit.fitted.weight_kind == "sampling"
        noise.append(
            sum(one @ one.T for one in cluster_z * spreads[rows]) if is_sampled else hats[-1]
        )
    members = indicators(codes, len(distinct)).T
    return np.array(hats), np.array(noise), members @ scores.T, members @ counts


def _crossed_levels(working: WorkingModel, name: str) -> tuple[list[Grouping], list[Grouping]]:
    """The absorbed columns that are nested in the clusters, and those that cross them.

    Only the latter enter the correction (Pustejovsky and Tipton, 2018).
    """
    if not isinstance(matrix := working.matrix, DenseMatrix):
        return [], []
    clusters, nested, crossed = matrix.panel.groupings[name], list[Grouping](), list[Grouping]()
    for one in matrix.groupings:
        (nested if one is clusters or one.is_nested_in(clusters) else crossed).append(one)
    return nested, crossed


def _level_basis(
    fit: Fit, nested: list[Grouping], crossed: list[Grouping], weights: Floats
) -> Floats:
    """The crossed levels' indicators, made orthonormal and orthogonal to the nested levels."""
    columns = np.vstack([indicators(one.codes, one.size).T.toarray() for one in crossed])
    lengths = np.sqrt(columns @ weights).clip(1e-300)
    if nested:
        members = [indicators(one.codes, one.size) for one in nested]
        sums = np.hstack([(columns * weights) @ one for one in members])
        equations = LevelEquations(nested, weights, fit.problem.rows.workers.executor)
        tables = equations.solve(sums, 1e-10 * lengths, None, Progress())[0]
        for one in nested:
            columns -= tables[:, one.codes]
            tables = tables[:, one.size :]
    columns /= lengths[:, None]
    sizes, directions = np.linalg.eigh(columns * weights @ columns.T)
    return np.asarray((directions[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9])).T @ columns)
