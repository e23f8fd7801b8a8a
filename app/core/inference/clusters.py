"""The rows' scores, summed within each cluster: the meat of a cluster-robust covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from app.core.data.batches import even_slices
from app.core.design.block import Linear
from app.core.design.design import BLOCK_VALUES
from app.core.design.model_matrix import ModelBlock
from app.core.fit.result import Fit
from app.core.fit.working_model import WorkingModel
from app.core.linalg.matrices import Matrix, indicators
from app.core.table import Floats, Frame, Values, join_values, numbered


@dataclass(frozen=True)
class _Sums:
    """Sums of scores, a row for each cell. A cell has one value of each cluster column."""

    cells: list[Values]
    # These are pieces from `Block.scaled_rows`, for each output in turn.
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

    def outer_products(self, roots: list[Linear]) -> Floats:
        """Σ u·uᵀ over the cells, where u is rootᵀ times the cell's score."""
        pieces = [one if isinstance(one, np.ndarray) else one.tocsr() for one in self.pieces]
        each, total = len(pieces) // len(roots), np.zeros((len(roots[0]),) * 2)
        for some in even_slices(len(self.cells[0]), max(BLOCK_VALUES // max(len(total), 1), 1_000)):
            own = [piece[some] for piece in pieces]
            images = sum(root.of_rows(own[k * each :][:each]) for k, root in enumerate(roots))
            total += np.transpose(images) @ images
        return total


def cluster_meat(
    fit: Fit, working: WorkingModel, names: Sequence[str], unit: float
) -> tuple[Floats, int]:
    """Σ u·uᵀ over the clusters, with u = rootᵀ·(Σ weight·slope·x) / `unit`; and their number.

    With two columns, it is the sum of each one's meat less that of their cells (Cameron, Gelbach
    and Miller, 2011), and the number is that of the column with fewer clusters.
    """
    family, linear, columns = fit.family, fit.linear, working.columns

    def measure(block: ModelBlock, frame: Frame) -> list[_Sums]:
        slopes, x = (
            block.weighted(family.for_rows(block).slopes(block.y, block.eta(linear)) / unit),
            columns(block),
        )
        pieces = [piece for own in slopes for piece in x.scaled_rows(own)]
        return [_Sums([frame[name] for name in names], pieces).merged()]

    cells = _joined(working.matrix.reduce(measure, _gathered))
    roots = [working.matrix.linear(one.T) for one in working.root]
    if len(names) == 1:
        return cells.outer_products(roots), len(cells.cells[0])
    first, second = (_Sums([own], cells.pieces).merged() for own in cells.cells)
    meat = first.outer_products(roots) + second.outer_products(roots) - cells.outer_products(roots)
    return meat, min(len(first.cells[0]), len(second.cells[0]))


def _gathered(first: list[_Sums], more: list[_Sums]) -> list[_Sums]:
    """Collects sums, and joins them whenever they treble, so that memory follows the cells."""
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
