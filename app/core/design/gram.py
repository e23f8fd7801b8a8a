"""The weighted cross-products XᵀWX of a model matrix."""

from dataclasses import dataclass, field

import numpy as np

from app.core.design.level_equations import LevelEquations
from app.core.progress import Progress
from app.core.table import Floats


@dataclass(frozen=True)
class Demeaning:
    """The weighted regression of each dense column X on the absorbed levels' indicators D."""

    # The tables are the regression coefficients T = (DᵀWD)⁻¹DᵀWX, stored as (columns × levels). The
    # demeaned columns are X − D·T.
    tables: Floats
    equations: LevelEquations
    converged: bool

    def solve(self, sums: Floats) -> Floats:
        """Returns (DᵀWD)⁻¹·`sums` to about six digits, which is enough for a step of IRLS."""
        tolerance = 1e-6 * np.sqrt(sums[None] ** 2 @ self.equations.variances)
        return np.asarray(self.equations.solve(sums[None], tolerance, None, Progress())[0][0])


@dataclass(frozen=True)
class Gram:
    """XᵀWX divided by the rows' total weight, in three blocks.

    The columns of X are, for each output: the dense columns, the levels of any shrunk categories
    that are too wide for the dense block, and the absorbed levels.
    """

    # Either one matrix covers all outputs, or each output has its own and they are uncoupled.
    dense: list[Floats]
    # The shrunk levels keep only their diagonal, as an iterative solver needs no more than an
    # approximation. There is a row for each dense matrix.
    diagonals: Floats = field(default_factory=lambda: np.empty((1, 0)))
    # With absorbed levels, `dense` is the Gram matrix of the demeaned columns. That is the Schur
    # complement XᵀWX − XᵀWD·(DᵀWD)⁻¹·DᵀWX.
    demeaning: Demeaning | None = None
    # Rounding may have moved a dense matrix by this share of its diagonal.
    rounding: float = 1e-15
