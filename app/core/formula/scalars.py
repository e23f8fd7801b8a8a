"""Evaluates expressions and factors for a single row, on Python's own floats.

A numpy call costs the same for one value as for hundreds, and would take most of a prediction's
time. A test checks that each function here agrees with its counterpart for columns.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from app.core.formula.expressions import (
    FUNCTIONS,
    MILLISECONDS_PER_DAY,
    Call,
    Constant,
    Expression,
    Name,
    Text,
    edge_value,
    numbers,
)
from app.core.formula.factors import ZERO_WAVE, Category, Fourier, Network, Number, Spline
from app.core.formula.knots import Knots
from app.core.formula.level_effects import LevelEffects

# A row holds floats for numbers and strings for text. A gap is NaN in one, and None in the other.
Row: TypeAlias = Mapping[str, Any]

_EPOCH = datetime(1970, 1, 1)


def is_gap(value: object) -> bool:
    return value is None or value != value


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], float]:
    return lambda a, b: math.nan if is_gap(a) or is_gap(b) else float(compare(a, b))


def _calendar(name: str, read: Callable[[datetime], int]) -> Callable[[float], float]:
    def apply(days: float) -> float:
        try:
            return float(read(_EPOCH + timedelta(0, 0, 1000 * round(days * MILLISECONDS_PER_DAY))))
        except (ValueError, OverflowError):  # A gap, or past the year 9999.
            return float(FUNCTIONS[name].apply(np.array(days)))

    return apply


# A function that is not listed here uses its numpy version, which takes floats too.
_QUICKER: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "year": _calendar("year", lambda moment: moment.year),
    "month": _calendar("month", lambda moment: moment.month),
    "day": _calendar("day", lambda moment: moment.day),
    "yearday": _calendar("yearday", lambda moment: moment.timetuple().tm_yday),
    "weekday": _calendar("weekday", datetime.isoweekday),
    "hour": _calendar("hour", lambda moment: moment.hour),
    "minute": _calendar("minute", lambda moment: moment.minute),
    "impute": lambda value, fill: fill if value != value else value,
}


def evaluator(expression: Expression) -> Callable[[Row], Any]:
    match expression:
        case Name(name):
            return operator.itemgetter(name)
        case Constant(value) | Text(value):
            return lambda _: value
        case Call("cut", (argument, *edges)):
            return _band(evaluator(argument), [*map(edge_value, edges)])
        case Call("in", (argument, *choices)):
            return _is_in(evaluator(argument), choices)
        case Call("holiday", (argument, *codes)):
            return _holiday(evaluator(argument), [float(numbers(code, {})) for code in codes])
        case Call(function, arguments):
            return _call(function, [*map(evaluator, arguments)])


def _band(read: Callable[[Row], float], edges: list[float]) -> Callable[[Row], float]:
    return lambda row: float(bisect_right(edges, x)) if math.isfinite(x := read(row)) else math.nan


def _holiday(read: Callable[[Row], float], codes: list[float]) -> Callable[[Row], float]:
    @lru_cache(maxsize=4_096)
    def of_date(date: float) -> float:
        return float(FUNCTIONS["holiday"].apply(np.array([date]), np.array(codes))[0])

    return lambda row: of_date((read(row) + 0.5 / MILLISECONDS_PER_DAY) // 1)


def _is_in(read: Callable[[Row], Any], choices: list[Expression]) -> Callable[[Row], float]:
    with np.errstate(all="ignore"):
        wanted = {
            one.value if isinstance(one, Text) else float(numbers(one, {})) for one in choices
        }
    return lambda row: math.nan if is_gap(value := read(row)) else float(value in wanted)


def _call(function: str, arguments: list[Callable[[Row], Any]]) -> Callable[[Row], float]:
    apply: Callable[..., Any] = _QUICKER.get(function) or FUNCTIONS[function].apply
    match arguments:
        case [only]:
            return lambda row: float(apply(only(row)))
        case [left, right]:
            return lambda row: float(apply(left(row), right(row)))
    return lambda row: float(apply(*[argument(row) for argument in arguments]))


def coder(leveled: Category | LevelEffects) -> Callable[[Row], int]:
    """The single-row version of `codes`."""
    read, unknown = evaluator(leveled.of), leveled.unknown
    if isinstance(leveled, LevelEffects) and not isinstance(leveled.levels, tuple):
        levels, gap = leveled.levels, len(leveled.levels)

        def search(row: Row) -> int:
            if is_gap(value := read(row)):
                return gap
            code = int(levels.searchsorted(value))
            return code if code < gap and levels.item(code) == value else unknown

        return search
    code_of: Callable[[Any, int], int] = leveled.code_of.get
    gap = code_of(None, unknown) if isinstance(leveled, Category) else len(leveled.levels)
    return lambda row: gap if is_gap(value := read(row)) else code_of(value, unknown)


def placer(margin: Knots) -> Callable[[Row], tuple[int, float]]:
    """The single-row version of `Knots.place`."""
    read, knots, steps = evaluator(margin.of), margin.knots, margin.steps.tolist()

    def place(row: Row) -> tuple[int, float]:
        if not math.isfinite(value := read(row)):
            return len(knots) - 1, 1.0 if margin.takes_gaps and is_gap(value) else math.nan
        lower = bisect_right(knots, value, 1) - 1
        fraction = (value - knots[lower]) / steps[lower]
        return lower, 0.0 if fraction < 0 else fraction

    return place


def writer(factor: Number | Category | Spline | Fourier | Network) -> Callable[[Row], list[float]]:
    """The single-row version of a factor's `write`."""
    match factor:
        case Number(of, centre, scale):
            read = evaluator(of)
            return lambda row: [(read(row) - centre) * scale]
        case Category():
            code, by_code = coder(factor), factor.indicators.T
            return lambda row: by_code[code(row)].tolist()
        case Spline():
            return _spline(factor)
        case Fourier():
            return _fourier(factor)
        case Network():
            inputs = [*map(writer, factor.inputs)]

            def units(row: Row) -> list[float]:
                encoded = np.array([value for write in inputs for value in write(row)])
                return [*factor.units(encoded[:, None])[:, 0].tolist()]

            return units


def _spline(spline: Spline) -> Callable[[Row], list[float]]:
    read, knots, span = evaluator(spline.of), spline.knots, spline.span
    origins, by_piece = spline.origins.tolist(), spline.pieces.T.tolist()

    def write(row: Row) -> list[float]:
        piece = bisect_right(knots, value := read(row))
        x = (value - origins[piece]) / span
        return [((d * x + c) * x + b) * x + a for a, b, c, d in by_piece[piece]]

    return write


def _fourier(fourier: Fourier) -> Callable[[Row], list[float]]:
    read, period = evaluator(fourier.of), fourier.period

    def write(row: Row) -> list[float]:
        phase = read(row) % period
        waves: list[float] = []
        for harmonic in range(1, fourier.harmonics + 1):
            turns = harmonic * phase / period
            if not math.isfinite(turns):
                return [math.nan] * fourier.width
            angle = math.tau * math.remainder(turns, 1)
            waves += math.sin(angle), math.cos(angle)
        return [0.0 if abs(wave) < ZERO_WAVE else wave for wave in waves]

    return write
