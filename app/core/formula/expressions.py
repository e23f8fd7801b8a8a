"""Expressions over columns: their tree, their functions, their values and their spelling."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from app.core.numeric_dates import MICROSECONDS_PER_DAY
from app.core.table import ColumnType, Floats, Frame, Ints, Labels, Values

# The parts of a date are read from its days since 1970, rounded to a millisecond.
MILLISECONDS_PER_DAY = 86_400_000


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Call:
    """A function or an operator, with its arguments."""

    function: str
    arguments: tuple["Expression", ...]


Expression: TypeAlias = Name | Constant | Text | Call


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Floats]
    arguments: range = range(1, 2)
    takes: Literal["number", "timestamp"] = "number"
    gives: ColumnType = "number"


def _comparison(compare: np.ufunc) -> Function:
    def apply(left: Floats, right: Floats) -> Floats:
        return np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))

    return Function(apply, _TWO, gives="boolean")


def _is_in(values: Floats, *choices: Floats) -> Floats:
    return np.where(np.isnan(values), np.nan, np.isin(values, np.hstack(choices)))


def _cut(values: Floats, *edges: Floats) -> Floats:
    """The number of each value's band, counted from 0. A value that is not finite has no band."""
    bands = count_at_or_below(np.array(edges), np.ravel(values)).reshape(np.shape(values))
    return np.where(np.isfinite(values), bands, np.nan)


def count_at_or_below(bounds: Floats, values: Floats) -> Ints:
    """For each value, the number of sorted `bounds` that are at or below it."""
    if len(bounds) > 100 or len(values) < 100:
        return bounds.searchsorted(values, side="right")
    # Comparing with every bound is quicker, because a binary search mispredicts its branches.
    above = (values >= bounds[:, None]).view(np.uint8)
    return np.asarray(above.sum(axis=0, dtype=np.uint8), np.intp)


def _not(value: Floats) -> Floats:
    return np.where(np.isnan(value), np.nan, value == 0)


def _and(left: Floats, right: Floats) -> Floats:
    """Follows SQL: `false and unknown` is false, and `true and unknown` is unknown."""
    return np.where((left == 0) | (right == 0), 0.0, np.where(np.isnan(left * right), np.nan, 1.0))


def _impute(values: Floats, fill: Floats) -> Floats:
    gaps = np.isnan(values)
    return np.where(gaps, fill, values) if gaps.any() else values


def _calendar(unit: str, read: Callable[[Floats], Floats], since: str | None = None) -> Function:
    """Makes the function for one part of a date.

    `read` gets the number of whole `unit`s since 1970, or since the start of the current `since`.
    """

    def apply(days: Floats) -> Floats:
        # A number of days cannot hold an hour exactly. Unrounded, 08:00 could be read as 07:59:59.
        moments = np.rint(np.nan_to_num(days) * MILLISECONDS_PER_DAY).astype("datetime64[ms]")
        counted = moments.astype(f"datetime64[{unit}]")
        if since is not None:
            counted = counted - moments.astype(f"datetime64[{since}]")
        return np.where(np.isnan(days), np.nan, read(counted.astype(np.float64)))

    return Function(apply, takes="timestamp")


def holiday_codes(days: Floats) -> list[Floats]:
    """The three codes by which `holiday` can name each date.

    The first is its month and day, such as 1225. The second is its month, its count among that
    month's days of its weekday, and its weekday: 110404 is November's fourth Thursday. The third
    has the count 5 if it is the last such day of the month, and is otherwise 0.
    """
    month, day, weekday = (FUNCTIONS[part].apply(days) for part in ("month", "day", "weekday"))
    is_last = FUNCTIONS["month"].apply(days + 7) != month
    moving = 10_000 * month + weekday
    counted = np.where(day <= 28, moving + 100 * np.ceil(day / 7), 0)
    return [100 * month + day, counted, np.where(is_last, moving + 500, 0)]


def _holiday(days: Floats, *listed: Floats) -> Floats:
    """The first of each date's codes that is `listed`, or 0 for an ordinary day."""
    # Rows share few dates, and reading the calendar is slow.
    dates, places = np.unique(np.floor(days + 0.5 / MILLISECONDS_PER_DAY), return_inverse=True)
    codes = holiday_codes(dates)
    found = np.select([np.isin(one, np.hstack(listed)) for one in codes], codes)
    return np.asarray(np.where(np.isnan(dates), np.nan, found)[places])


_TWO = range(2, 3)
_SEVERAL = range(2, 101)
MAX_EDGES = 200
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
FUNCTIONS: dict[str, Function] = {
    "+": Function(np.add, _TWO),
    "-": Function(np.subtract, _TWO),
    "*": Function(np.multiply, _TWO),
    "/": Function(np.divide, _TWO),
    "^": Function(np.power, _TWO),
    "negative": Function(np.negative),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "in": Function(_is_in, range(2, 5_001), gives="boolean"),
    "and": Function(_and, _TWO, gives="boolean"),
    "or": Function(lambda left, right: _not(_and(_not(left), _not(right))), _TWO, gives="boolean"),
    "not": Function(_not, gives="boolean"),
    "log": Function(np.log),
    "log1p": Function(np.log1p),
    "log2": Function(np.log2),
    "log10": Function(np.log10),
    "exp": Function(np.exp),
    "sqrt": Function(np.sqrt),
    "abs": Function(np.abs),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tanh": Function(np.tanh),
    "floor": Function(np.floor),
    "min": Function(lambda *values: reduce(np.minimum, values), _SEVERAL),
    "max": Function(lambda *values: reduce(np.maximum, values), _SEVERAL),
    "cut": Function(_cut, range(2, MAX_EDGES + 2)),
    "year": _calendar("Y", lambda years: years + 1970),
    "month": _calendar("M", lambda months: months % 12 + 1),
    "day": _calendar("D", lambda days: days + 1, since="M"),
    "yearday": _calendar("D", lambda days: days + 1, since="Y"),
    "weekday": _calendar("D", lambda days: (days + 3) % 7 + 1),
    "hour": _calendar("h", lambda hours: hours % 24),
    "minute": _calendar("m", lambda minutes: minutes % 60),
    "holiday": Function(_holiday, _SEVERAL),
    # Training wraps the inputs in `impute` if the model imputes. Users cannot write it.
    "impute": Function(_impute, _TWO),
}

# An operator with a higher number binds more tightly.
BINARY = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(COMPARISONS, 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "^": 8,
}
UNARY = {"not": 3, "negative": 7}
PLAIN_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_PLAIN_NAME = re.compile(PLAIN_NAME)


def evaluate(expression: Expression, frame: Frame) -> Values:
    """Returns a value for each row, or a single value if the expression names no column.

    NaN stands for a gap or an undefined result.
    """
    match expression:
        case Name(name):
            return frame[name]
        case Constant(value):
            return np.array(value)
        case Text(value):
            return Labels(np.zeros(1, np.intp), [value])
        case Call("cut", (argument, *edges)):
            return _cut(numbers(argument, frame), *np.array([*map(edge_value, edges)]))
        case Call(function, arguments):
            values = [evaluate(argument, frame) for argument in arguments]
            if isinstance(values[0], Labels):
                return FUNCTIONS[function].apply(*_ranks(values))
            return FUNCTIONS[function].apply(*values)


def numbers(expression: Expression, frame: Frame) -> Floats:
    values = frame[expression.name] if type(expression) is Name else evaluate(expression, frame)
    assert not isinstance(values, Labels), "types are checked when an expression is read"
    return values


def edge_value(edge: Expression) -> float:
    """A band's edge as a number. A date stays text in a `cut`, so that its bands are readable."""
    return days_since_1970(edge.value) if isinstance(edge, Text) else float(numbers(edge, {}))


def days_since_1970(date: str) -> float:
    """Raises ValueError unless the date is in ISO 8601."""
    moment = datetime.fromisoformat(date)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    # A cell is also read in one division, so a bound is exactly equal to the cell that it spells.
    return float(since // timedelta(microseconds=1)) / MICROSECONDS_PER_DAY


def band_names(expression: Expression) -> list[str]:
    """The names of a `cut`'s bands in order, or an empty list for any other expression."""
    match expression:
        case Call("cut", (_, *edges)) if edges:
            names = [edge.value if isinstance(edge, Text) else spell(edge) for edge in edges]
            inner = [f"[{low}, {high})" for low, high in pairwise(names)]
            return [f"<{names[0]}", *inner, f">={names[-1]}"]
    return []


def keeps_gaps(expression: Expression) -> bool:
    """Whether gaps get a level of their own, and are not filled: in a column or in its bands."""
    match expression:
        case Name() | Call("cut", (Name(), *_)):
            return True
    return False


def without_imputation(expression: Expression) -> Expression:
    """The expression as the user wrote it, before training wrapped its inputs in `impute`."""
    match expression:
        case Call("impute", (inner, _)):
            return without_imputation(inner)
        case Call(function, arguments):
            return Call(function, tuple(map(without_imputation, arguments)))
    return expression


def _ranks(values: list[Values]) -> list[Floats]:
    """Replaces texts with numbers that are in the same order, so that numpy can compare them."""
    texts = [value for value in values if isinstance(value, Labels)]
    ordered = sorted({level for text in texts for level in text.levels})
    rank = {level: float(place) for place, level in enumerate(ordered)}
    return [np.array([*map(rank.get, text.levels), np.nan])[text.codes] for text in texts]


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)


def column_names(expression: Expression) -> list[str]:
    if isinstance(expression, Name):
        return [expression.name]
    return [node.name for node in walk(expression) if isinstance(node, Name)]


def spell(expression: Expression, binding: int = 0) -> str:
    """Writes the expression as text, in brackets if it binds less tightly than `binding`."""
    match expression:
        case Name(name):
            plain = _PLAIN_NAME.fullmatch(name) and name.lower() not in ("and", "or", "not")
            return name if plain else "`" + name.replace("`", "``") + "`"
        case Constant(value):
            if value < 0:
                return spell(Call("negative", (Constant(-value),)), binding)
            return spell_number(value)
        case Text(value):
            return "'" + value.replace("'", "''") + "'"
        case Call("in", (left, *choices)):
            precedence = BINARY["in"]
            text = f"{spell(left, precedence + 1)} in ({', '.join(map(spell, choices))})"
        case Call(operator, (left, right)) if operator in BINARY:
            precedence = BINARY[operator]
            sign = operator if precedence > BINARY["+"] else f" {operator} "
            groups_left = operator != "^" and operator not in COMPARISONS
            text = spell(left, precedence + (not groups_left)) + sign + spell(right, precedence + 1)
        case Call(operator, (operand,)) if operator in UNARY:
            precedence = UNARY[operator]
            text = ("not " if operator == "not" else "-") + spell(operand, precedence)
        case Call(function, arguments):
            return f"{function}({', '.join(map(spell, arguments))})"
    return f"({text})" if precedence < binding else text


def spell_number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")
