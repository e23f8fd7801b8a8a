"""The features of a sample's rows, written out, with their cross-products."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from app.core.data.batches import even_slices
from app.core.data.rows import Workers
from app.core.design.block import Block, Coded
from app.core.smoothing.posterior import Information, Posterior
from app.core.smoothing.terms import SmoothTerm
from app.core.smoothing.working import WorkingRows
from app.core.table import Floats

_BLOCK_ROWS = 4_096


class SampleMatrix:
    """The `plain` features, those of the `narrow` terms, and the codes of the `wide` ones."""

    def __init__(
        self,
        plain: Floats,
        narrow: Sequence[SmoothTerm],
        wide: Sequence[SmoothTerm],
        workers: Workers,
        single: bool,
    ) -> None:
        """`single` asks for single precision, which is twice as quick."""
        ends = [*accumulate((len(term.used) for term in [*narrow, *wide]), initial=len(plain))]
        self.slices, self.width = [*map(slice, ends, ends[1:])], ends[-1]
        self._type: type[Any] = np.float32 if single else np.float64
        self._rounding = 3e-6 if single else 1e-11
        self._pieces = even_slices(plain.shape[1], _BLOCK_ROWS)
        self._map = map if workers.remote or len(self._pieces) == 1 else workers.executor.map
        dense: Floats = np.empty((ends[len(narrow)], plain.shape[1]), self._type)
        dense[: len(plain)] = plain

        def write(term: SmoothTerm, own: slice) -> None:
            term.smooth().write_at([axis.place for axis in term.axes], dense[own])

        list(self._map(write, narrow, self.slices))
        coded = zip(wide, self.slices[len(narrow) :], strict=True)
        self._block = Block(dense, [Coded(own, term.cells(), None) for term, own in coded])

    def times(self, coefficients: Floats) -> Floats:
        return self._block.times(coefficients.astype(self._type)).astype(float, copy=False)

    def transposed_times(self, vectors: Floats) -> Floats:
        return self._block.transposed_times(vectors.astype(self._type)).astype(float, copy=False)

    def information(self, working: WorkingRows) -> Information:
        curvatures = working.curvatures * working.coupling
        diagonals = [coded.sums_of(curvatures) for coded in self._block.coded]
        return Information(
            [*map(self._cross_products, curvatures)],
            np.hstack([np.empty((len(curvatures), 0)), *diagonals]),
            self._rounding,
            working.coupling,
        )

    def taken_by_levels(self, working: WorkingRows, posterior: Posterior) -> Iterator[Floats]:
        """For each wide term, the part of the information that goes to its levels' own effects."""
        weighted = self._block.dense * working.curvatures[0].astype(self._type)
        for coded in self._block.coded:
            shared = coded.sums_of(weighted) * np.sqrt(posterior.variances[0, coded.slots])
            yield shared @ shared.T / posterior.dispersion

    def _cross_products(self, curvature: Floats) -> Floats:
        dense, most = self._block.dense, curvature.max() or 1.0
        roots = None if curvature.min() == most else np.sqrt(curvature / most).astype(self._type)

        def of_piece(rows: slice) -> Floats:
            scaled = dense[:, rows] if roots is None else dense[:, rows] * roots[rows]
            return scaled @ scaled.T

        total = np.zeros((len(dense), len(dense)))
        for piece in self._map(of_piece, self._pieces):
            total += piece
        return np.asarray(total * most)
