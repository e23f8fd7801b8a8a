"""The working model: the weighted least-squares problem that IRLS solves at a fit's minimum.

Covariances, leverages and cluster scores are all those of this linear problem, so inference needs
to know nothing else about how the minimum was found.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from app.core.design.block import Block, Linear
from app.core.design.dense_matrix import AnyMatrix, DenseMatrix
from app.core.design.gram import Demeaning
from app.core.design.model_matrix import ModelBlock
from app.core.families.family import RowCurvature
from app.core.families.fitted import Fitted
from app.core.fit.system import System
from app.core.linalg.matrices import Matrix, compact
from app.core.table import Floats


@dataclass(frozen=True)
class WorkingModel:
    matrix: AnyMatrix
    # W is each row's weight times this curvature. None stands for 1 in every row.
    curvature: RowCurvature | None
    # The root satisfies root·rootᵀ = (XᵀWX + S)⁻¹ for the dense columns, summed over the rows and
    # not averaged. Its shape is (outputs × columns × anything).
    root: Floats
    # Where the matrix has its own coordinates, `to_shifted` maps them to the shifted basis.
    to_shifted: Matrix | None = None
    # The demeaning takes the absorbed levels out of dense columns that are not yet demeaned.
    demeaning: Demeaning | None = None
    # A row's leverage also needs the variance of its level's effect, in each absorbed or shrunk
    # grouping. `level_variances` looks those up, in units of φ.
    level_variances: Linear | None = None
    # The bands of wide shrunk categories need the same variances by level, as (outputs × levels).
    shrunk_variances: Floats = field(default_factory=lambda: np.empty((1, 0)))
    # A sandwich covariance allows for the bias of the penalties that REML chose, through √S·root.
    penalty_root: Floats | None = None
    # An approximate `root` treats the other classes, or the levels of wide categories, as known.
    is_approximate: bool = False
    # The marginal root allows for the uncertainty of those levels, where it could be computed.
    marginal_root: Floats | None = None
    is_singular: bool = False

    @staticmethod
    def of(
        system: System,
        matrix: AnyMatrix,
        curvature: RowCurvature | None,
        weight: float,
        outputs: int,
    ) -> "WorkingModel":
        """From a factored system, which is a mean over rows of this total `weight`."""
        roots = np.array(system.roots) / weight**0.5
        variances, demeaning = system.shrunk_variances[0], system.gram.demeaning
        if demeaning:
            variances = np.append(variances, demeaning.equations.variances)
        by_level = None
        if isinstance(matrix, DenseMatrix) and len(variances):
            by_level = matrix.by_grouping(variances / weight)
        return WorkingModel(
            matrix,
            curvature,
            roots.reshape(outputs, -1, roots.shape[2]),
            demeaning=demeaning,
            level_variances=by_level,
            shrunk_variances=system.shrunk_variances / weight,
            is_approximate=system.is_approximate,
            is_singular=system.is_singular,
        )

    # A pass may be sent to remote workers, so `columns` and `curvatures` return plain functions. A
    # method would take a `ModelMatrix` and its rows along.

    @property
    def columns(self) -> Callable[[ModelBlock], Block]:
        """The function that gives the part of a block that `root` applies to."""
        if isinstance(matrix := self.matrix, DenseMatrix):
            return lambda block: matrix.demeaned(block.features, self.demeaning)
        return attrgetter("features")

    @property
    def curvatures(self) -> Callable[[Fitted], list[Floats]]:
        """The function that gives the rows' curvatures from their fitted values."""
        curvature = self.curvature
        return lambda rows: [np.ones(len(rows.y))] if curvature is None else [*curvature(rows)]

    def on_shifted(self, root: Floats) -> Floats:
        """A root over the matrix's columns, as one over the fit's `shifted` coefficients."""
        if self.to_shifted is None:
            return root
        return np.array([compact(self.to_shifted) @ own for own in root])
