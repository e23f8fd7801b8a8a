"""The rows' gradients, summed within each cluster: what a cluster-robust covariance is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from app.core.data.batches import Batch, even_slices
from app.core.design.block import Block
from app.core.design.design import BLOCK_VALUES
from app.core.design.model_matrix import model_block
from app.core.estimate import Estimate
from app.core.linalg.matrices import Matrix, dense, indicators
from app.core.problem.problem import Problem
from app.core.table import Floats, Values, join_values, numbered


@dataclass(frozen=True)
class _Sums:
    """A row for each of `clusters`. The pieces lie side by side: each output's slots in turn."""

    clusters: Values
    pieces: list[Matrix]

    def merged(self) -> "_Sums":
        """With one row for each distinct cluster."""
        clusters, codes = numbered(self.clusters)
        members = indicators(codes, len(clusters)).T
        return _Sums(clusters, [members @ piece for piece in self.pieces])


def cluster_products(
    problem: Problem, estimate: Estimate, column: str, bread: Floats, unit: float
) -> tuple[Floats, int]:
    """Σ u·uᵀ, with u = `bread`ᵀ·(a cluster's gradient) / `unit`; and the number of clusters."""
    family, design, response = estimate.family, problem.matrix.design, problem.response
    by_slot = problem.to_slots(estimate.shifted)

    def measure(batch: Batch) -> list[_Sums]:
        found = []
        for part in batch.split(design.block_rows) if batch.size else []:
            block = model_block(design, response, part)
            slopes = block.weighted(family.slopes(block.y, block.eta(by_slot)) / unit)
            pieces = [piece for own in slopes for piece in _gradients(block.features, own)]
            found.append(_Sums(part[column], pieces).merged())
        return found

    sums = _joined(problem.rows.reduce(measure, _gathered))
    to_bread = np.vstack([problem.to_slots(one.T).T for one in bread])
    count, products = len(sums.clusters), np.zeros((bread.shape[2],) * 2)
    pieces = [one if isinstance(one, np.ndarray) else one.tocsr() for one in sums.pieces]
    for some in even_slices(count, max(BLOCK_VALUES // len(to_bread), 1_000)):
        images = np.hstack([dense(piece[some]) for piece in pieces]) @ to_bread
        products += images.T @ images
    return products, count


def _gradients(features: Block, slopes: Floats) -> Iterator[Matrix]:
    """Each row's slope·h. The slots of a wide category stay sparse."""
    yield np.multiply(features.dense.T, slopes[:, None], order="C")
    for coded in features.coded:
        values = slopes if coded.values is None else slopes * coded.values
        yield indicators(coded.codes, coded.size, values)
    if (corners := features.corners) is not None:
        yield sparse.diags_array(slopes) @ corners.matrix()[:, corners.slots]


def _gathered(first: list[_Sums], more: list[_Sums]) -> list[_Sums]:
    """Joins them whenever they have trebled, so that memory follows the clusters."""
    first += more
    rows = [len(one.clusters) for one in first]
    return [_joined(first)] if rows and sum(rows) > 3 * rows[0] + 200_000 else first


def _joined(sums: Sequence[_Sums]) -> _Sums:
    pieces = [
        np.vstack(same) if isinstance(same[0], np.ndarray) else sparse.vstack(same)
        for same in zip(*(one.pieces for one in sums), strict=True)
    ]
    return _Sums(join_values([one.clusters for one in sums]), pieces).merged()
