"""All that least squares needs to know of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from app.core.linalg.matrices import Matrix, compact, length
from app.core.linalg.shear import Shear
from app.core.table import Floats, Mask

SMALL = 2_000_000


def is_small(rows: float, width: int) -> bool:
    """With so few values in H another pass costs next to nothing, so every digit is pursued."""
    return rows * width <= SMALL


@dataclass(frozen=True)
class Summary:
    """For any coefficients w, the weighted sum of squared errors is ‖`r`·w − `z`‖² + `rest`²."""

    r: Floats
    z: Floats
    rest: float
    # R⁻¹ over the kept features, so that (HᵀH)⁻¹ = R⁻¹R⁻ᵀ; zero for the others.
    inverse: Floats
    # The features that earlier ones do not explain; the others have a row of zeros in `r`.
    kept: Mask
    # How large each feature must be to be more than rounding; infinite for one that is not offered.
    noise: Floats
    # The kept features of H·shear are well conditioned.
    shear: Shear
    rows: int
    weight: float

    @property
    def small(self) -> bool:
        return is_small(self.rows, len(self.z))

    @property
    def kept_rows(self) -> Floats:
        """`r` without its rows of zeros, of which there are many when features outnumber rows."""
        return self.r if self.kept.all() else self.r[self.kept]

    def rows_in(self, coordinates: Matrix) -> Floats:
        """`kept_rows`, over the θ that `coordinates` take to coefficients."""
        return np.asarray(self.kept_rows @ compact(coordinates))

    @property
    def least_cost(self) -> float:
        return self.cost(self.rest)

    def cost(self, error: float) -> float:
        """J, from the square root of the sum of squared errors, whose square could overflow."""
        return error / self.weight * error / 2

    def spread(self, centred: bool) -> float:
        """The square root of the response's sum of squares."""
        return length(np.append(self.z[centred:], self.rest))

    def baseline_cost(self, centred: bool) -> float:
        """The cost of a model that knows only the mean."""
        return self.cost(self.spread(centred))

    def error(self, shifted: Floats) -> float:
        """The square root of the weighted sum of squared errors."""
        return length(np.append(self.r @ shifted - self.z, self.rest))

    def leading(self, width: int) -> "Summary":
        """The summary that the first `width` features alone would have."""
        first = np.arange(len(self.z)) < width
        rest = length(np.append(self.z[width:], self.rest))
        r, z, kept = self.r * first, self.z * first, self.kept & first
        return replace(
            self,
            inverse=self.inverse * first,
            r=r,
            z=z,
            rest=rest,
            kept=kept,
            noise=np.where(first, self.noise, np.inf),
        )
