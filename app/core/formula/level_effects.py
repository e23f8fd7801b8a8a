"""An effect for each level of a category, looked up by level: there may be millions of them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from app.core.formula.expressions import evaluate
from app.core.formula.factors import Category
from app.core.formula.stored import StoredExpression, StoredLevels, StoredVector
from app.core.table import ColumnType, Floats, Frame, Ints, Labels

# With fewer rows, a binary search is quicker than the extra calls of a look-up by value.
_FEW_ROWS = 100


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """What each level adds to η. They are no features, and have no coefficients.

    They average zero over the training rows, so that is what an unknown level adds.
    """

    # As `explain` calls it.
    name: str
    of: StoredExpression
    type: ColumnType
    # Text in any order, or numbers in rising order.
    levels: StoredLevels
    effects: StoredVector
    # The effect of a gap, in a model that imputes and met one.
    gap: float | None = None
    # Whether an unknown level is taken, whatever the model's `unknown_category`.
    takes_any: bool = False

    def check(self) -> None:
        """Raises ValueError. It is slow for many levels, and so left to imports."""
        if len(self.levels) != len(self.effects):
            raise ValueError("each level needs one effect")
        if len(self.levels) and isinstance(self.levels, tuple) != (self.type == "text"):
            raise ValueError("the levels of an effect must be of its type")
        if isinstance(self.levels, tuple):
            if len(self._code_of) != len(self.levels):
                raise ValueError("the levels of an effect must differ")
        elif not (np.diff(self.levels) > 0).all():
            raise ValueError("the levels of an effect must rise")

    @property
    def unknown(self) -> int:
        """The code of a level that training never saw, and the number of those that it did."""
        return len(self.levels) + (self.gap is not None)

    @cached_property
    def by_code(self) -> Floats:
        return np.append(self.effects, [self.gap or 0.0, 0.0])

    def values(self, frame: Frame) -> Floats:
        """Each row's effect."""
        return self.by_code.take(self.codes(frame))

    def codes(self, frame: Frame) -> Ints:
        """Each row's place in `levels`, then that of the gaps, or `unknown`."""
        values, gap = evaluate(self.of, frame), len(self.levels)
        if isinstance(values, Labels):
            # A batch shares the levels of its whole part.
            values = values.used() if len(values.levels) > len(values) else values
            places = map(self._code_of.get, values.levels, repeat(self.unknown))
            return np.array([*places, gap]).take(values.codes)
        if len(values) < _FEW_ROWS or self._code_at is None:
            codes: Ints = self._numbers.searchsorted(values)
        else:
            with np.errstate(invalid="ignore"):
                codes = self._code_at.take((values - self._numbers[0]).astype(np.intp), mode="clip")
        if np.count_nonzero(strange := self._numbers.take(codes, mode="clip") != values):
            codes[strange] = np.where(np.isnan(values[strange]), gap, self.unknown)
        return codes

    def spell_level(self, level: str | float) -> str:
        return Category(self.of, self.type).spell_level(level)

    def first_levels(self, count: int) -> list[str | float]:
        return [one if isinstance(one, str) else float(one) for one in islice(self.levels, count)]

    def warm_up(self) -> None:
        """Builds what a look-up needs, so that no request has to."""
        _ = self._code_of if self.type == "text" else self._code_at

    @cached_property
    def _code_of(self) -> dict[str, int]:
        texts = self.levels if isinstance(self.levels, tuple) else ()
        return dict(zip(texts, range(len(texts)), strict=True))

    @cached_property
    def _numbers(self) -> Floats:
        return np.asarray(self.levels if len(self.levels) else [np.nan], float)

    @cached_property
    def _code_at(self) -> Ints | None:
        """The code of each whole number from the least level on, if the levels lie that close."""
        levels = self._numbers
        if not (levels[-1] < levels[0] + 8 * len(levels) and (levels == np.rint(levels)).all()):
            return None
        table = np.zeros(int(levels[-1] - levels[0]) + 1, np.int32)
        table[(levels - levels[0]).astype(np.intp)] = np.arange(len(levels))
        return table
