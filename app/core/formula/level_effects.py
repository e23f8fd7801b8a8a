"""Tables of effects that are looked up by level, for categories with up to millions of levels."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from scipy.linalg import norm

from app.core.formula.expressions import Expression, column_names, evaluate
from app.core.formula.factors import Category
from app.core.formula.stored import StoredExpression, StoredLevels, StoredVector
from app.core.table import ColumnType, Floats, Frame, Ints, Labels, Mask, Values, gaps

# With fewer rows, a binary search is quicker than the extra calls of a look-up by value.
_FEW_ROWS = 100
_MAX_COMMONEST = 1_000


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """What each level adds to the linear predictor η. The levels are not features.

    The effects have a weighted mean of zero over the training rows.
    """

    # `explain` gives the table's contribution this name.
    name: str
    of: StoredExpression
    type: ColumnType
    # Text levels may be in any order. Numeric levels are in rising order.
    levels: StoredLevels
    effects: StoredVector
    # A gap has an effect of its own only if the model imputes and its training rows had gaps.
    gap: float | None = None
    # A level that training never saw gets the effect `otherwise`. Its default is the mean effect.
    otherwise: float = 0.0
    # With `takes_any`, an unknown level is accepted, whatever the model's `unknown_category` is.
    takes_any: bool = False
    # `spread` is the effects' standard deviation over the rows, which widens a new level's
    # interval. `commonest` has the codes of the levels with the most rows.
    spread: float = 0.0
    commonest: tuple[int, ...] = ()
    # An effect's Fisher information is Σ weight·curvature over its rows, and gives its variance.
    information: StoredVector | None = None
    # `commonest_shares` has the share of the training rows for each of `commonest`.
    commonest_shares: tuple[float, ...] = ()

    @staticmethod
    def over(
        name: str, of: Expression, kind: ColumnType, levels: Values, effects: Floats, counts: Ints
    ) -> "LevelEffects":
        """Builds a table from the `levels` that `numbered` gives, with their effects and rows."""
        known, most = len(levels) - int(gaps(levels)[-1]), min(_MAX_COMMONEST, len(levels))
        commonest = np.argpartition(-counts, most - 1)[:most]
        commonest = commonest[np.argsort(-counts[commonest], kind="stable")]
        return LevelEffects(
            name,
            of,
            kind,
            tuple(levels.levels) if isinstance(levels, Labels) else levels[:known],
            effects[:known],
            float(effects[-1]) if known < len(levels) else None,
            spread=float(norm(effects * np.sqrt(counts / counts.sum()), check_finite=False)),
            commonest=tuple(commonest.tolist()),
            commonest_shares=tuple((counts[commonest] / counts.sum()).tolist()),
        )

    def check(self) -> None:
        """Raises ValueError if the table is inconsistent. Only imports call it, as it is slow."""
        if len(self.levels) != len(self.effects):
            raise ValueError("each level needs one effect")
        if self.information is not None and len(self.information) != self.unknown:
            raise ValueError("each level needs its information")
        if self.spread < 0 or not all(0 <= code < self.unknown for code in self.commonest):
            raise ValueError("the statistics of an effect must fit its levels")
        if len(self.levels) and isinstance(self.levels, tuple) != (self.type == "text"):
            raise ValueError("the levels of an effect must be of its type")
        if isinstance(self.levels, tuple):
            if len(self.code_of) != len(self.levels):
                raise ValueError("the levels of an effect must differ")
        elif not (np.diff(self.levels) > 0).all():
            raise ValueError("the levels of an effect must rise")

    @property
    def inputs(self) -> list[str]:
        return [*dict.fromkeys(column_names(self.of))]

    @property
    def unknown(self) -> int:
        """The code of an unknown level, which is also the number of known levels."""
        return len(self.levels) + (self.gap is not None)

    @cached_property
    def variances(self) -> Floats:
        """Each code's variance divided by the dispersion, or 0 where that is unknown."""
        known = np.zeros(self.unknown) if self.information is None else self.information
        return np.asarray(1 / np.append(np.where(known > 0, known, np.inf), np.inf))

    @cached_property
    def by_code(self) -> Floats:
        return np.append(
            self.effects, [self.otherwise] if self.gap is None else [self.gap, self.otherwise]
        )

    def values(self, frame: Frame) -> Floats:
        return self.by_code.take(self.codes(frame))

    def codes(self, frame: Frame) -> Ints:
        """Each row's place in `levels`. The next code is for gaps, and `unknown` for new levels."""
        values, gap = evaluate(self.of, frame), len(self.levels)
        if isinstance(values, Labels):
            # A batch carries all the levels of its part, which may be far more than its rows use.
            values = values.used() if len(values.levels) > len(values) else values
            places = map(self.code_of.get, values.levels, repeat(self.unknown))
            return np.array([*places, gap]).take(values.codes)
        if len(values) < _FEW_ROWS or self._code_at is None:
            codes: Ints = self._numbers.searchsorted(values)
        else:
            with np.errstate(invalid="ignore"):
                codes = self._code_at.take((values - self._numbers[0]).astype(np.intp), mode="clip")
        if np.count_nonzero(unmatched := self._numbers.take(codes, mode="clip") != values):
            codes[unmatched] = np.where(np.isnan(values[unmatched]), gap, self.unknown)
        return codes

    def spell_level(self, level: str | float) -> str:
        return Category(self.of, self.type).spell_level(level)

    def level(self, code: int) -> str | float:
        return self.levels[code] if isinstance(self.levels, tuple) else float(self.levels[code])

    def first_levels(self, count: int) -> list[str | float]:
        return [*map(self.level, range(min(count, len(self.levels))))]

    def warm_up(self) -> None:
        """Builds what a look-up needs, so that no request has to."""
        _ = self.code_of if self.type == "text" else self._code_at

    @cached_property
    def code_of(self) -> dict[str, int]:
        texts = self.levels if isinstance(self.levels, tuple) else ()
        return dict(zip(texts, range(len(texts)), strict=True))

    @cached_property
    def _numbers(self) -> Floats:
        return np.asarray(self.levels if len(self.levels) else [np.nan], float)

    @cached_property
    def _code_at(self) -> Ints | None:
        """An array from each whole number to its code, if the levels are close whole numbers."""
        levels = self._numbers
        if not (levels[-1] < levels[0] + 8 * len(levels) and (levels == np.rint(levels)).all()):
            return None
        table = np.zeros(int(levels[-1] - levels[0]) + 1, np.int32)
        table[(levels - levels[0]).astype(np.intp)] = np.arange(len(levels))
        return table


@dataclass(frozen=True, eq=False)
class Components:
    """The connected components of two tables' levels, where each training row links two levels.

    Adding a number to one table's effects in a component, and subtracting it from the other's,
    changes no training row. So the data do not determine a prediction for levels of different
    components.
    """

    # `tables` has the places of the two tables among the model's `level_effects`.
    tables: tuple[int, int]
    # `labels` numbers the component of each code, for each of the two tables.
    labels: tuple[StoredVector, StoredVector]

    def apart(self, first: Ints | int, second: Ints | int) -> Mask:
        """Whether two codes lie in different components. An unknown level is in all of them."""
        first_labels, second_labels = self.labels
        known = (first < len(first_labels)) & (second < len(second_labels))
        differ = first_labels.take(first, mode="clip") != second_labels.take(second, mode="clip")
        return np.asarray(known & differ)
