"""Cuts a column into levels or ranges, and names them."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from app.core.formula.expressions import Name
from app.core.formula.factors import Category, Level
from app.core.reports import Label
from app.core.table import ColumnType, Floats, Ints, Labels, Values

MISSING = "(missing)"
# A range of times ends on a whole day if it can, or else on an hour, a minute or a second.
_TIME_STEPS = (1, 1 / 24, 1 / 1_440, 1 / 86_400)


@cache
def _speller(kind: ColumnType) -> Category:
    return Category(Name(""), kind)


def level_name(level: Level, kind: ColumnType) -> str:
    return _speller(kind).spell_level(level)


def level_at(values: Values, place: int) -> Level:
    if isinstance(values, Labels):
        return None if (code := values.codes[place]) < 0 else values.levels[code]
    return None if np.isnan(values[place]) else float(values[place])


def labels_of(values: Values, kind: ColumnType) -> list[Label | None]:
    """The values as /predict takes them."""
    levels = [level_at(values, place) for place in range(len(values))]
    known = tuple(sorted({one for one in levels if one is not None}))
    labels = Category(Name(""), kind, known, (0,) * len(known)).labels
    return [*map(dict[Level, Label](zip(known, labels, strict=True)).get, levels)]


def even_cuts(ordered: Floats, count: int) -> Ints:
    """Where to cut sorted values into `count` ranges of equal size. Equal values stay together."""
    rises = np.flatnonzero(ordered[1:] > ordered[:-1]) + 1
    if len(rises) < count:
        return rises
    wanted = np.arange(1, count) * len(ordered) / count
    after = rises.searchsorted(wanted)
    left, right = rises.take(after - 1, mode="clip"), rises.take(after, mode="clip")
    return np.unique(np.where(wanted - left < right - wanted, left, right))


def round_edge(below: float, first: float, kind: ColumnType) -> float:
    """The roundest number that is above `below` and at most `first`."""
    if kind == "timestamp":
        edges = (math.floor(first / step) * step for step in _TIME_STEPS)
    else:
        near = first, below / 2 + first / 2
        edges = (float(f"{one:.{digits}e}") for digits in range(15) for one in near)
    return next((one for one in chain([0.0], edges) if below < one <= first), first)


@dataclass(frozen=True)
class Range:
    """The values from `low` up to `high`, without `high`."""

    low: float
    high: float

    @staticmethod
    def of(ordered: Floats, start: int, stop: int, kind: ColumnType) -> "Range":
        """The range with round ends that holds just `ordered[start:stop]`."""

        def edge(place: int) -> float:
            return round_edge(float(ordered[place - 1]), float(ordered[place]), kind)

        return Range(
            edge(start) if start else -math.inf, edge(stop) if stop < len(ordered) else math.inf
        )

    def name(self, kind: ColumnType) -> str:
        if self.low == -math.inf:
            return "(all)" if self.high == math.inf else f"<{level_name(self.high, kind)}"
        if self.high == math.inf:
            return f">={level_name(self.low, kind)}"
        return f"[{level_name(self.low, kind)}, {level_name(self.high, kind)})"
