"""Decides whether a request means a column of Unix times or the like as dates or as numbers.

Such a column is a timestamp by its name and values alone. Whoever regresses on it or calculates
with it is likely to think in the file's own numbers, and not in days since 1970.
"""

from collections.abc import Iterable
from contextlib import suppress

from app.core.errors import InvalidError
from app.core.formula.binding import Columns
from app.core.formula.expressions import COMPARISONS, FUNCTIONS, Call, Constant, Name, Text, walk
from app.core.formula.featurizers import expression_of
from app.core.numeric_dates import COUNTS
from app.core.request.spec import Automatic, Custom, RunSpec
from app.core.table import match_name

# A `fourier` period below this limit is taken to be in days, and a longer one in the file's ticks.
_LONGEST_PERIOD_IN_DAYS = 1_800
# The functions below work on any scale, so they do not show whether dates or numbers are meant.
_SCALE_FREE = ("category", "smooth", "spline", "poly")


def used_as_numbers(spec: RunSpec, columns: Columns) -> set[str]:
    """The columns of inferred dates that this run should read as the numbers in the file."""
    if not (formats := _inferred(columns)):
        return set()
    features = spec.featurizer.features if isinstance(spec.featurizer, Custom) else []
    as_dates, as_numbers = _uses([spec.filter, spec.offset, *features], columns)
    if spec.validation and spec.validation.time and spec.validation.horizon:
        as_dates.add(match_name(spec.validation.time, columns) or "")
    as_numbers |= {match_name(name, columns) or "" for name in (spec.target, spec.weights) if name}
    if not isinstance(spec.featurizer, Automatic):
        # A count is linear in time, so only the unit of its coefficient is at stake. Digits such
        # as 20240131 jump at the end of each month, so they are better left as dates.
        as_numbers |= {name for name, format in formats.items() if format in COUNTS}
    return (formats.keys() & as_numbers) - as_dates


def calculated_with(sources: Iterable[str | None], columns: Columns) -> set[str]:
    """The columns of inferred dates that these expressions use in arithmetic, and not as dates."""
    as_dates, as_numbers = _uses(sources, columns)
    return (_inferred(columns).keys() & as_numbers) - as_dates


def _inferred(columns: Columns) -> dict[str, str | None]:
    readings = ((name, column.reading) for name, column in columns.items())
    return {name: one.format for name, one in readings if one and one.inferred}


def _uses(sources: Iterable[str | None], columns: Columns) -> tuple[set[str], set[str]]:
    """The names that the expressions use as dates, and those that they calculate with."""
    calls: list[Call] = []
    for source in filter(None, sources):
        with suppress(InvalidError):  # Planning reports the error later, with its field.
            calls += [one for one in walk(expression_of(source, columns)) if isinstance(one, Call)]
    as_dates, as_numbers, inferred = set[str](), set[str](), _inferred(columns)
    for call in calls:
        written = (one.name for one in call.arguments if isinstance(one, Name))
        names = {name for one in written if (name := match_name(one, columns))}
        meets_date = any(columns[name].type == "timestamp" for name in names - inferred.keys())
        if meets_date or _takes_dates(call):
            as_dates |= names
        elif call.function not in (*_SCALE_FREE, *COMPARISONS):
            as_numbers |= names
    return as_dates, as_numbers


def _takes_dates(call: Call) -> bool:
    match call:
        case Call("fourier", (_, Constant(period), _)):
            return period < _LONGEST_PERIOD_IN_DAYS
        case Call(name) if name in FUNCTIONS and FUNCTIONS[name].takes == "timestamp":
            return True
    return any(isinstance(argument, Text) for argument in call.arguments)
