"""Sums over the rows of each cluster, from which cluster-robust covariances are computed.

Everything is in the whitened coordinates z = rootᵀ·x, in which the bread is the identity. A
cluster's score is u = Σ weight·slope·z, and the meat is Σ u·uᵀ (Liang and Zeger, 1986).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from app.core.data.batches import even_slices
from app.core.design.block import Block, Linear
from app.core.design.design import BLOCK_VALUES
from app.core.design.model_matrix import ModelBlock
from app.core.families.fitted import Fitted
from app.core.fit.result import Fit
from app.core.fit.working_model import WorkingModel
from app.core.linalg.matrices import Matrix, indicators
from app.core.table import Floats, Frame, Values, join_values, numbered


@dataclass(frozen=True)
class Clustering:
    """The sums for one cluster column."""

    name: str
    meat: Floats
    # The size of a cluster is its number of cases.
    sizes: Floats
    # The scores are kept only along each contrast c, as cᵀu in (clusters × contrasts).
    scores: Floats
    # A cluster's information Σ weight·curvature·(cᵀz)² is its part of the variance of cᵀθ.
    information: Floats

    @property
    def count(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class _Sums:
    """Sums with a row for each cell. A cell is a combination of the cluster columns' values."""

    cells: list[Values]
    # The scores are pieces from `Block.scaled_rows`, for each output in turn. The information
    # and the numbers of cases come last.
    pieces: list[Matrix]

    def merged(self) -> "_Sums":
        """The sums with one row for each distinct cell."""
        first, codes = numbered(self.cells[0])
        cells = [first]
        if len(self.cells) == 2:
            second, second_codes = numbered(self.cells[1])
            pairs, codes = numbered(codes * float(len(second)) + second_codes)
            places = np.divmod(np.asarray(pairs, np.intp), len(second))
            cells = [first[places[0]], second[places[1]]]
        members = indicators(codes, len(cells[0])).T
        return _Sums(cells, [members @ piece for piece in self.pieces])

    def scores(self, roots: list[Linear]) -> Iterator[Floats]:
        """The whitened scores u, for some of the cells at a time."""
        pieces = [one if isinstance(one, np.ndarray) else one.tocsr() for one in self.pieces[:-2]]
        per_output, max_cells = len(pieces) // len(roots), BLOCK_VALUES // max(len(roots[0]), 1)
        for some in even_slices(len(self.cells[0]), max(max_cells, 1_000)):
            chunk = [piece[some] for piece in pieces]
            by_output = (chunk[k * per_output :][:per_output] for k in range(len(roots)))
            yield reduce(np.add, map(Linear.of_rows, roots, by_output))

    def clustering(self, name: str, roots: list[Linear], contrasts: Floats) -> Clustering:
        meat, along = np.zeros((len(contrasts),) * 2), []
        for scores in self.scores(roots):
            meat += scores.T @ scores
            along.append(scores @ contrasts)
        information, sizes = map(np.asarray, self.pieces[-2:])
        return Clustering(name, meat, sizes[:, 0], np.vstack(along), information)


def cluster_sums(
    fit: Fit, working: WorkingModel, names: Sequence[str], unit: float, contrasts: Floats
) -> tuple[Floats, list[Clustering]]:
    """The meat, and each column's own sums. Slopes are measured in this `unit`.

    With two columns, the meat is the sum of their own meats less that of their cells (Cameron,
    Gelbach and Miller, 2011). `contrasts` has a column for each coefficient that is to be checked.
    """
    family, linear, columns = fit.family, fit.linear, working.columns
    whiten = whitening(working, contrasts)

    def measure(block: ModelBlock, frame: Frame) -> list[_Sums]:
        rows, x = block.fitted(linear), columns(block)
        slopes = rows.weighted(family.for_rows(rows).slopes(rows.y, rows.eta) / unit)
        pieces = [piece for output_slopes in slopes for piece in x.scaled_rows(output_slopes)]
        whitened = whiten(x, rows)
        information = np.square(whitened[0].T, order="C")
        for other in whitened[1:]:
            information += other.T**2
        if rows.weight_kind == "sampling":
            information = rows.weighted(information.T).T
        pieces += [information, (rows.counts * np.ones(len(rows.y)))[:, None]]
        return [_Sums([frame[name] for name in names], pieces).merged()]

    cells = _joined(working.matrix.reduce(measure, _gathered))
    roots = [working.matrix.linear(one.T) for one in working.root]
    if len(names) == 1:
        only = cells.clustering(names[0], roots, contrasts)
        return only.meat, [only]
    first, second = (
        _Sums([values], cells.pieces).merged().clustering(name, roots, contrasts)
        for name, values in zip(names, cells.cells, strict=True)
    )
    return first.meat + second.meat - sum(u.T @ u for u in cells.scores(roots)), [first, second]


def whitening(working: WorkingModel, contrasts: Floats) -> Callable[[Block, Fitted], Floats]:
    """The function that gives √W·X·root·`contrasts`, as (outputs × contrasts × rows).

    With several outputs, each row's W is a matrix, and √W is its Cholesky factor.
    """
    linears = [working.matrix.linear((one @ contrasts).T) for one in working.root]
    curvatures, outputs = working.curvatures, len(linears)

    def whiten(x: Block, rows: Fitted) -> Floats:
        if not contrasts.size:
            return np.empty((outputs, 0, len(rows.y)))
        weights = rows.weighted(np.array(curvatures(rows)))
        if outputs == 1:
            whitened = linears[0](x)
            return np.multiply(whitened, np.sqrt(weights), whitened)[None]
        upper, lower = np.triu_indices(outputs)
        matrices = np.empty((len(rows.y), outputs, outputs))
        matrices[:, upper, lower] = matrices[:, lower, upper] = weights.T
        factors = np.linalg.cholesky(matrices + 1e-12 * weights.max() * np.eye(outputs))
        return np.asarray((np.array([one(x) for one in linears]).T @ factors).T)

    return whiten


def _gathered(first: list[_Sums], more: list[_Sums]) -> list[_Sums]:
    """Collects sums, and merges them whenever they treble, so that memory follows the cells."""
    first += more
    rows = [len(one.cells[0]) for one in first]
    return [_joined(first)] if rows and sum(rows) > 3 * rows[0] + 200_000 else first


def _joined(sums: Sequence[_Sums]) -> _Sums:
    if len(sums) == 1:
        return sums[0]
    pieces = [
        np.vstack(same) if isinstance(same[0], np.ndarray) else sparse.vstack(same)
        for same in zip(*(one.pieces for one in sums), strict=True)
    ]
    cells = [join_values(same) for same in zip(*(one.cells for one in sums), strict=True)]
    return _Sums(cells, pieces).merged()
