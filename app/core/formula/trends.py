"""Finds the timestamps in which a model has a trend, so that later rows lie beyond its data."""

from collections.abc import Collection, Iterator, Sequence

from app.core.formula.expressions import COMPARISONS, Call, Expression, Name, column_names
from app.core.formula.factors import Category, Fourier
from app.core.formula.terms import Term, simple_factors

# These functions are periodic, or have one value for all later times.
_TRENDLESS = ("month", "day", "yearday", "weekday", "hour", "sin", "cos", "cut", *COMPARISONS)


def trends(terms: Sequence[Term], timestamps: Collection[str]) -> list[str]:
    def within(expression: Expression) -> Iterator[str]:
        match expression:
            case Name(name) if name in timestamps:
                yield name
            case Call("-", sides) if all(
                any(name in timestamps for name in column_names(side)) for side in sides
            ):
                return  # A duration.
            case Call(function, arguments) if function not in _TRENDLESS:
                yield from (name for argument in arguments for name in within(argument))

    factors = (f for f in simple_factors(terms) if not isinstance(f, Category | Fourier))
    return [*dict.fromkeys(name for factor in factors for name in within(factor.of))]
