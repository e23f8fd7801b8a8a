"""What is added to the mean loss to hold the coefficients back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.linalg.matrices import Matrix, compact, dense
from app.core.problem.coordinates import Coordinates
from app.core.table import Floats


class TermPenalty(NamedTuple):
    """‖`root`·w‖²/2, for w the coefficients of one term's `features` on the shifted basis."""

    features: slice
    root: Floats


@dataclass(frozen=True)
class Regularizer:
    """`l1`·‖w‖₁ + `l2`·‖w‖²/2 on the standardized features, plus each term's own penalty."""

    l1: float = 0.0
    l2: float = 0.0
    terms: tuple[TermPenalty, ...] = ()

    @property
    def shrinks(self) -> bool:
        """Whether it holds back every coefficient but the intercept."""
        return bool(self.l1 or self.l2)

    def __bool__(self) -> bool:
        return self.shrinks or bool(self.terms)

    def lasso(self, coordinates: Coordinates) -> Floats | None:
        """Each θ's factor in the L1 part. The coordinates must not mix the features."""
        return self.l1 * coordinates.to_standardized.diagonal() if self.l1 else None

    def ridge_rows(self, coordinates: Coordinates) -> Matrix | None:
        """The quadratic part is ‖rows·θ‖²/2: in least squares, more rows with a target of 0."""
        rows = [self.l2**0.5 * compact(coordinates.to_standardized)] if self.l2 else []
        rows += [one.root @ coordinates.to_shifted[one.features] for one in self.terms]
        if len(rows) <= 1:
            return rows[0] if rows else None
        return np.vstack([*map(dense, rows)])
