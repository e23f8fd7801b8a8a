"""The distribution of new rows' errors, as a table of quantiles that gives calibrated intervals."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import special

from app.core.families.family import Family
from app.core.formula.stored import StoredMatrix
from app.core.table import Floats

MAX_KNOTS = 48
# Quantiles are stored at the probabilities Φ(`SCORES`). The scores are close together in the
# middle, and reach past the highest probability below 1 that a double can hold.
SCORES = 8.5 * np.sinh(np.linspace(-2.5, 2.5, 65)) / np.sinh(2.5)
_PLACES = np.arange(len(SCORES), dtype=float)
# An interval includes a count that it misses by less than this, as the bound is only an estimate.
_COUNT_SLACK = 0.25


@dataclass(frozen=True, eq=False)
class Calibration:
    """Quantiles of (y − prediction) · weight^`weight_power` / the family's `spread`.

    There is a row for each of the `knots`, which are values of η, and a column for each of
    `SCORES`. Quantiles are linear between the knots, and constant beyond them.
    """

    knots: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_KNOTS)]
    quantiles: StoredMatrix
    weight_power: Annotated[float, Field(ge=0, le=0.5)] = 0.5
    # `counts` says that the target is a count, so that its bounds are rounded to whole numbers.
    counts: bool = False
    # Negative errors use `lower_weight_power`, or `weight_power` if that is None.
    lower_weight_power: Annotated[float, Field(ge=0, le=0.5)] | None = None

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
        """Returns the two bounds of each row's interval, on the scale that was fitted."""
        centre = np.asarray(family.predict(eta)[0], float)
        unit = family.spread(eta) * widening
        power = self.weight_power if self.lower_weight_power is None else self.lower_weight_power
        units = unit / weights**power, unit / weights**self.weight_power

        def placed(*ends: Floats) -> list[Floats]:
            """Turns the two quantiles at each knot into two bounds for each row."""
            sides = zip(units, ends, strict=True)
            return [
                centre + side_unit * np.interp(eta[0], self._knots, end) for side_unit, end in sides
            ]

        ends, least = self._ends(level), _COUNT_SLACK * self.counts
        lower, upper = placed(*ends)
        if family.link == "log" and np.count_nonzero(lower < least):
            # No row falls below 0, so an interval that reaches below 0 has no misses on that side.
            # The upper bound is lowered to use them, at most to the one-sided bound at this level.
            score = np.full(len(self.knots), special.ndtri(level))
            one_sided_lower, one_sided_upper = placed(
                self._at(-score), self._at(score).clip(ends[1] / 100, ends[1])
            )
            span = np.maximum(one_sided_lower - lower, 1e-300)
            unused_share = ((least - lower) / span).clip(0, 1)
            upper += unused_share * (one_sided_upper - upper)
        if self.counts:
            lower = np.minimum(np.ceil(lower - _COUNT_SLACK), centre)
            upper = np.maximum(np.floor(upper + _COUNT_SLACK), centre)
        if family.link == "identity":
            return lower, upper
        # A mean of exactly 0, as under no exposure, leaves no room for noise.
        upper = np.minimum(upper, 1) if family.link == "logit" else upper * (centre > 0)
        return np.maximum(lower, 0) + 0.0, upper

    @lru_cache(maxsize=256)  # noqa: B019 (a calibration is small)
    def _ends(self, level: float) -> tuple[Floats, Floats]:
        """Returns two quantiles at each knot, with the probability `level` between them.

        The two tails are equal, unless the prediction would then lie outside the interval.
        """
        share_above, share_below = self._sides
        lower_tail = np.clip((1 - level) / 2, (1 - level) - share_above, share_below)
        lower = self._at(special.ndtri(lower_tail.clip(0, 1)))
        upper = self._at(-special.ndtri(((1 - level) - lower_tail).clip(0, 1)))
        margin = np.abs(upper - lower) / 100
        return np.minimum(lower, -margin), np.maximum(upper, margin)

    def _at(self, scores: Floats) -> Floats:
        """Interpolates each knot's quantile at that knot's normal score."""
        places = np.interp(scores, SCORES, _PLACES) + len(SCORES) * np.arange(len(scores))
        return np.asarray(np.interp(places, self._places, self.quantiles.ravel()))

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        """The shares of rows that lie above and below their predictions, at each knot."""
        scores = np.array([np.interp(0, row, SCORES) for row in self.quantiles])
        return special.ndtr(-scores), special.ndtr(scores)

    @cached_property
    def _knots(self) -> Floats:
        return np.array(self.knots)

    @cached_property
    def _places(self) -> Floats:
        return np.arange(self.quantiles.size, dtype=float)
