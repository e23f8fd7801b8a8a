"""The knots of a piecewise-linear curve, and where a value lies among them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from app.core.formula.expressions import count_at_or_below, numbers
from app.core.formula.stored import StoredExpression
from app.core.table import Floats, Frame, Ints

MAX_KNOTS = 100


class Place(NamedTuple):
    """Each row lies this `fraction` of the way from the node `lower` to the next."""

    lower: Ints
    fraction: Floats

    @property
    def nearest(self) -> Ints:
        """The node that is nearest to each row."""
        return self.lower + (self.fraction > 0.5)


@dataclass(frozen=True)
class Knots:
    """A margin with a node at each knot, and a last node for gaps.

    A value beyond the knots is placed at the nearest knot.
    """

    of: StoredExpression
    knots: tuple[float, ...] = ()
    # With `takes_gaps`, a gap lies at the last node. Otherwise a row with a gap has no prediction.
    takes_gaps: bool = False

    kind: Literal["knots"] = "knots"

    def __post_init__(self) -> None:
        if len(self.knots) > MAX_KNOTS or any(a >= b for a, b in pairwise(self.knots)):
            raise ValueError(f"a curve needs at most {MAX_KNOTS} rising knots")

    @property
    def width(self) -> int:
        return len(self.knots) + 1

    @property
    def nodes(self) -> int:
        return self.width

    @cached_property
    def origins(self) -> Floats:
        """The knots as an array."""
        return np.array(self.knots)

    @cached_property
    def steps(self) -> Floats:
        """The distance from each knot to the next, which is infinite for the last."""
        return np.append(np.diff(self.origins), np.inf)

    def place(self, frame: Frame) -> Place:
        values = numbers(self.of, frame)
        lower = count_at_or_below(self.origins[1:], values)
        fraction = (values - self.origins.take(lower)) / self.steps.take(lower)
        # An infinity has no place, and becomes NaN.
        fraction = np.maximum(fraction, 0 * values)
        if self.takes_gaps and (gaps := np.isnan(values)).any():
            lower[gaps], fraction[gaps] = len(self.knots) - 1, 1
        return Place(lower, fraction)
