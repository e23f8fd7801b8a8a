"""How far new rows stray from their predictions, as a table that a model keeps."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import special

from app.core.families.family import Family
from app.core.formula.stored import StoredMatrix
from app.core.table import Floats

MAX_KNOTS = 48
# The quantiles that are kept, as normal scores: close together in the middle, and out past the
# highest level that a double can hold.
SCORES = 8.5 * np.sinh(np.linspace(-2.5, 2.5, 65)) / np.sinh(2.5)
_PLACES = np.arange(len(SCORES), dtype=float)
# A count that a bound misses by less than this is let in, as its quantile is itself an estimate.
_COUNT_SLACK = 0.25


@dataclass(frozen=True, eq=False)
class Calibration:
    """Quantiles of (y − prediction) · weight^`weight_power` / the family's `spread`.

    They have a row for each of the `knots`, which are values of η, and a column for each of
    `SCORES`. They run straight between the knots, and level beyond them.
    """

    knots: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_KNOTS)]
    quantiles: StoredMatrix
    weight_power: Annotated[float, Field(ge=0, le=0.5)] = 0.5
    # Whether the target is a count, whose bounds are whole numbers.
    counts: bool = False

    def __post_init__(self) -> None:
        if self.quantiles.shape != (len(self.knots), len(SCORES)):
            raise ValueError("a calibration needs a row of quantiles for each knot")
        if any(a >= b for a, b in pairwise(self.knots)) or (np.diff(self.quantiles) < 0).any():
            raise ValueError("a calibration's knots and quantiles must rise")

    def bounds(
        self,
        family: Family,
        eta: Floats,
        level: float,
        weights: Floats | float = 1.0,
        widening: Floats | float = 1.0,
    ) -> tuple[Floats, Floats]:
        """On the scale that was fitted."""
        centre = np.asarray(family.predict(eta)[0], float)
        unit = family.spread(eta) * widening / weights**self.weight_power
        lower, upper = (
            centre + unit * np.interp(eta[0], self._knots, end) for end in self._ends(level)
        )
        if self.counts:
            lower = np.minimum(np.ceil(lower - _COUNT_SLACK), centre)
            upper = np.maximum(np.floor(upper + _COUNT_SLACK), centre)
        return np.maximum(lower, 0) + 0.0 if family.link == "log" else lower, upper

    def _ends(self, level: float) -> tuple[Floats, Floats]:
        """At each knot, two quantiles that are `level` apart.

        As many rows fall below them as above, unless the prediction would then lie outside.
        """
        over, under = self._sides
        below = np.clip((1 - level) / 2, (1 - level) - over, under)
        lower = self._at(special.ndtri(below.clip(0, 1)))
        upper = self._at(-special.ndtri(((1 - level) - below).clip(0, 1)))
        margin = np.abs(upper - lower) / 100
        return np.minimum(lower, -margin), np.maximum(upper, margin)

    def _at(self, scores: Floats) -> Floats:
        places = np.interp(scores, SCORES, _PLACES) + len(SCORES) * np.arange(len(scores))
        return np.asarray(np.interp(places, self._places, self.quantiles.ravel()))

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        """At each knot, the shares of rows over their predictions, and under them."""
        scores = np.array([np.interp(0, row, SCORES) for row in self.quantiles])
        return special.ndtr(-scores), special.ndtr(scores)

    @cached_property
    def _knots(self) -> Floats:
        return np.array(self.knots)

    @cached_property
    def _places(self) -> Floats:
        return np.arange(self.quantiles.size, dtype=float)
