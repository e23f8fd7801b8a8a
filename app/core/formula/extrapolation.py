"""How much less sure a prediction is when one of its inputs lies beyond the training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import numpy as np
from pydantic import Field

from app.core.formula.expressions import Name, numbers
from app.core.formula.factors import Category
from app.core.formula.knots import Knots
from app.core.formula.scalars import Row
from app.core.formula.smooth import Margin, Smooth, place_of
from app.core.formula.stored import StoredMatrix
from app.core.table import Floats, Frame, Ints

# While the model still extrapolates an input, its error grows at only this share of `Edges.rate`.
_FOLLOWED_RATE = 0.15


@dataclass(frozen=True, eq=False)
class LaterError:
    """The standard deviation that the time since the last training row adds to η.

    It is 0 at the first of the `knots`, straight between them, and level beyond them.
    """

    knots: Knots
    # There is a row for each combination of the nodes of `by`, and a column for each knot.
    sds: StoredMatrix
    # `by` has the margins that the error varies over: the keys of the series, and the season.
    by: Annotated[tuple[Margin, ...], Field(max_length=3)] = ()
    # `aliases` are inputs that merely repeat the time, such as a row number. Their growth is
    # already counted here, so their `Edges` must not add it again.
    aliases: tuple[str, ...] = ()
    # `narrowing` scales a later row's own noise, as a one-step forecast can beat the fitted curves.
    narrowing: Annotated[float, Field(ge=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        shape = math.prod(Smooth(self.by).shape), len(self.knots.knots)
        if self.sds.shape != shape or shape[1] < 2 or (self.sds < 0).any():
            raise ValueError("a forecast needs a standard deviation for each series and knot")
        if not isinstance(self.knots.of, Name) or any(one.width < 2 for one in self.by):
            raise ValueError("a forecast needs a column for its time, and levels for its series")

    def sd(self, frame: Frame) -> Floats:
        lower, fraction = self.knots.place(frame)
        rows, last = cell_codes(self.by, frame), len(self.knots.knots) - 1
        below, above = self.sds[rows, lower], self.sds[rows, np.minimum(lower + 1, last)]
        # A gap in the time has the fraction NaN, and adds nothing.
        return np.asarray(np.nan_to_num(below + fraction * (above - below)))


@dataclass(frozen=True)
class Edges:
    """An input's range in training, and the error that η gains beyond it.

    The standard deviation grows by `rate` for each unit of distance, up to `most`.
    """

    name: str
    low: float
    high: float
    rate: Annotated[float, Field(ge=0)]
    most: Annotated[float, Field(ge=0)]
    # The model extrapolates the input for the distance `followed`, and is level beyond that.
    followed: Annotated[float, Field(ge=0)]

    def sd(self, frame: Frame) -> Floats:
        values = numbers(Name(self.name), frame)
        distance = np.fmax(np.maximum(self.low - values, values - self.high), 0)
        distance -= (1 - _FOLLOWED_RATE) * np.minimum(distance, self.followed)
        return np.asarray(np.fmin(self.rate * distance, self.most))


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """The errors that add to a row's noise. They are independent, and 0 in the training range."""

    later: LaterError | None = None
    edges: tuple[Edges, ...] = ()

    def sd(self, frame: Frame, size: int) -> Floats:
        sds = np.zeros(size) + (self.later.sd(frame) if self.later else 0)
        for one in self.edges:
            sds = np.hypot(sds, one.sd(frame))
        return sds

    def narrowing(self, frame: Frame) -> Floats | float:
        if self.later is None:
            return 1.0
        time = self.later.knots
        return np.where(numbers(time.of, frame) > time.knots[0], self.later.narrowing, 1.0)

    def applies_to(self, row: Row) -> bool:
        for one in self.edges:
            if (value := row[one.name]) < one.low or value > one.high:
                return True
        if self.later is None:
            return False
        time = cast(Name, self.later.knots.of)
        return bool(row[time.name] > self.later.knots.knots[0])


def cell_codes(margins: Sequence[Knots | Category], frame: Frame) -> Ints:
    """Each row's nearest node on each margin, as one number."""
    codes: Ints = np.zeros(1, np.intp)
    for margin in margins:
        codes = codes * margin.nodes + place_of(margin, frame).nearest
    return codes
