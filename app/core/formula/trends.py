"""Finds the inputs in which a model has a trend, and the one of them that is its time."""

from collections.abc import Collection, Mapping, Sequence

from app.core.formula.expressions import COMPARISONS, Call, Expression, Name, column_names
from app.core.formula.factors import Category, Fourier
from app.core.formula.terms import Term, simple_factors
from app.core.table import Column, words_of

# A periodic function of a time has no trend, and nor has one that is constant for all later times.
_CYCLES = ("month", "day", "yearday", "weekday", "hour", "minute", "holiday", "sin", "cos")
_TRENDLESS = (*_CYCLES, "cut", *COMPARISONS)
# A column named `month` counts time only if it goes past 12, as it is otherwise a season. Each name
# here has the length of its cycle, or 0 if it has none.
_COUNTERS = {"year": 0, "yr": 0, "t": 0, "time": 0, "period": 0, "date": 0}
_COUNTERS |= {"quarter": 4, "month": 12, "week": 53, "day": 31}


def trends(terms: Sequence[Term], timestamps: Collection[str]) -> list[str]:
    """The `timestamps` that the terms follow over time, and not only in cycles."""

    def within(expression: Expression) -> list[str]:
        if isinstance(expression, Name):
            return [expression.name] if expression.name in timestamps else []
        match expression:
            case Call("-", sides) if all(
                any(name in timestamps for name in column_names(side)) for side in sides
            ):
                return []  # A difference of two times is a duration.
            case Call(function, arguments) if function not in _TRENDLESS:
                return [name for argument in arguments for name in within(argument)]
        return []

    factors = [f for f in simple_factors(terms) if not isinstance(f, (Category, Fourier))]
    return [*{name: None for factor in factors for name in within(factor.of)}]


def time_of(terms: Sequence[Term], columns: Mapping[str, Column], named: str | None) -> str | None:
    """The input along which new rows will lie beyond the old ones. A run may have `named` it.

    Of several timestamps it is the one that runs the latest: a date of sale, and not of birth.
    """
    counters = [name for name, one in columns.items() if one.min != one.max and counts_time(one)]
    return (
        _latest_trend(terms, columns, [named] if named else [])
        or timestamp_of_trend(terms, columns)
        or _latest_trend(terms, columns, counters)
    )


def timestamp_of_trend(terms: Sequence[Term], columns: Mapping[str, Column]) -> str | None:
    """The timestamp that the model has a trend in. Of several, it is the one that ends last."""
    names = [
        name for name, one in columns.items() if one.type == "timestamp" and one.min != one.max
    ]
    return _latest_trend(terms, columns, names)


def _latest_trend(
    terms: Sequence[Term], columns: Mapping[str, Column], names: Collection[str]
) -> str | None:
    found = trends(terms, set(names)) if names else []
    return max(found, key=lambda name: columns[name].max or 0, default=None)


def counts_time(column: Column) -> bool:
    """Whether a number's name and range are those of a time, such as a year."""
    if column.type != "number" or column.min is None or column.max is None:
        return False
    if not (column.whole or 1800 <= column.min <= 2200):
        return False
    words = words_of(column.name)
    if {"year", "yr", "time"}.intersection(words) and 1800 <= column.min <= column.max <= 2200:
        return True
    return column.whole and len(words) == 1 and column.max > _COUNTERS.get(words[0], column.max)
