"""Leverage: how far a row's own target pulls its fitted value.

For a case x of weight v and curvature c, it is h = v·c·xᵀ(XᵀWX + S)⁻¹x. One Newton step without the
case moves its η by v·slope·xᵀ(XᵀWX + S)⁻¹x / (1 − h), which is exact for least squares and ridge.
"""

from dataclasses import dataclass

import numpy as np

from app.core.design.block import Block, Linear
from app.core.design.model_matrix import ModelBlock
from app.core.fit.working_model import WorkingModel
from app.core.table import Floats


@dataclass(frozen=True)
class Leverage:
    """Computes leverages. It holds no rows, so a pass can take it to remote workers."""

    # Each output has a function x ↦ rootᵀ·x, whose squared length is xᵀ(XᵀWX + S)⁻¹x.
    roots: list[Linear]
    level_variances: Linear | None

    @staticmethod
    def of(working: WorkingModel, directions: Floats | None = None) -> "Leverage":
        """With random `directions` to project the root on, the leverages are estimates."""
        roots = working.root if directions is None else working.root @ directions
        return Leverage([working.matrix.linear(one.T) for one in roots], working.level_variances)

    def variances(self, block: ModelBlock, columns: Block, curvature: Floats) -> Floats:
        """v·xᵀ(XᵀWX + S)⁻¹x for one output, so that a row's leverage is this times its curvature.

        `columns` are the block's `WorkingModel.columns`. Each grouping of levels then takes its
        share of what is left, as if every level met every other: 1 − h = Π (1 − hₖ).
        """
        total = block.case_weighted(self.roots[0].squared_norms(columns))
        if self.level_variances is not None:
            for level_variance in block.case_weighted(self.level_variances(block.features)):
                total = total + level_variance * (1 - curvature * total)
        return total

    def leave_one_out_slopes(
        self, block: ModelBlock, slopes: Floats, curvatures: list[Floats]
    ) -> tuple[Floats, Floats]:
        """(I − H)⁻¹·slopes for each row, and 1 in the rows that have a leverage of 1.

        With several outputs, a row's leverage H is a matrix. `curvatures` has each pair of outputs.
        """
        outputs = len(self.roots)
        if outputs == 1:
            complement = 1 - curvatures[0] * self.variances(block, block.features, curvatures[0])
            has_unit_leverage = complement < 1e-9
            adjusted = np.where(has_unit_leverage, 0, slopes / complement)
            return adjusted, has_unit_leverage.astype(float)
        upper, lower = np.triu_indices(outputs)
        weights = np.empty((len(block.y), outputs, outputs))
        weights[:, upper, lower] = weights[:, lower, upper] = block.case_weighted(
            np.array(curvatures)
        ).T
        max_rows, pieces = 1_000_000 // (outputs * len(self.roots[0])) + 1, []
        for start in range(0, max(len(block.y), 1), max_rows):
            some = block.features.take(slice(start, start + max_rows))
            images = np.array([root(some) for root in self.roots]).transpose(2, 0, 1)
            pieces.append(images @ images.transpose(0, 2, 1))
        complement = np.eye(outputs) - weights @ np.concatenate(pieces)
        has_unit_leverage = np.linalg.det(complement) < 1e-9
        complement[has_unit_leverage] = np.eye(outputs)
        adjusted = np.linalg.solve(complement, slopes.T[..., None])[..., 0].T
        return adjusted * ~has_unit_leverage, has_unit_leverage * 1.0
