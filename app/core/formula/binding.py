"""Ties an expression to a table's columns, and checks its functions and types."""

import re
from collections.abc import Mapping
from datetime import time

import numpy as np

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.formula.expressions import (
    COMPARISONS,
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
    Text,
    band_names,
    column_names,
    days_since_1970,
    edge_value,
    spell,
)
from app.core.formula.factors import Category, Number
from app.core.formula.terms import Term
from app.core.numeric_dates import COUNTS, MICROSECONDS_PER_DAY, to_days, to_numbers
from app.core.reading import Reading
from app.core.table import Column, ColumnType, match_name

Columns = Mapping[str, Column]
Typed = tuple[Expression, ColumnType]

EXPANDERS = ("category", "poly", "spline", "fourier", "smooth")
# An error's list of functions leaves out the operators, and `impute`, which only training writes.
_UNLISTED = ("negative", "impute", "and", "or", "not", "in")


def find_column(wanted: str, columns: Columns) -> Column:
    name = match_name(wanted, columns)
    if name is None:
        names = list(columns)
        raise InvalidError(
            "unknown_column",
            f"There is no column {quoted(wanted)}.{suggestion(wanted, names)} "
            f"The columns are {listed([quoted(name) for name in names])}.",
        )
    return columns[name]


def refuse_non_numeric_cells(column: Column, as_levels: str | None = None) -> None:
    """Refuses a column of numbers that has some other cells.

    `as_levels` is the option that would treat the column as levels, if that is not `category`.
    """
    if column.strays:
        as_levels = as_levels or f"`category({spell(Name(column.name))})`"
        raise InvalidError(
            "stray_cells",
            f"Column {quoted(column.name)} holds numbers but for cells such as "
            f"{listed([quoted(cell) for cell in column.strays])}. To make gaps of them, upload "
            f"the file with `number={column.name}`, or derive a dataset with that type. To treat "
            f"every value as a level, use {as_levels}.",
        )


def bind(expression: Expression, columns: Columns, *, stored: bool = False) -> Typed:
    """Returns the expression with exact column names and with dates as numbers, and its type."""
    match expression:
        case Name(name):
            if name.lower() in ("true", "false") and match_name(name, columns) is None:
                return Constant(float(name.lower() == "true")), "boolean"
            column = find_column(name, columns)
            refuse_non_numeric_cells(column)
            return Name(column.name), column.type
        case Constant():
            return expression, "number"
        case Text():
            return expression, "text"
    _check_function(expression, stored)
    name, function = expression.function, FUNCTIONS[expression.function]
    typed = [bind(argument, columns, stored=stored) for argument in expression.arguments]
    readings = (columns[one.name].reading for one, _ in typed if isinstance(one, Name))
    if not stored and (reading := next(filter(None, readings), None)):
        if name == "hour" and reading.format == "time_of_day":
            return Call("floor", (typed[0][0],)), "number"
        if function.takes == "timestamp" and reading.date_format in COUNTS:
            # The model reads these dates as numbers, but a filter or a segment may need their days.
            ticks_per_day, epoch, _ = COUNTS[reading.date_format]
            ticks = Call("-", (typed[0][0], Constant(epoch)))
            typed = [(Call("/", (ticks, Constant(ticks_per_day))), "timestamp")]
        if name in (*COMPARISONS, "cut"):
            written = zip(expression.arguments, typed, strict=True)
            typed = [_as_cell(one, reading) or bound for one, bound in written]
    if name == "cut":
        return _bound_cut(expression, typed), "number"
    if name == "in" and any(column_names(choice) for choice, _ in typed[1:]):
        raise _invalid(f"In {quoted(spell(expression))}, `in` needs a list of fixed values.")
    if name == "holiday" and (
        typed[0][1] != "timestamp" or not all(isinstance(code, Constant) for code, _ in typed[1:])
    ):
        raise misused(expression, "holiday(date, 1225, 110404), with a timestamp and then codes")
    if any(band_names(argument) for argument, _ in typed):
        typed = _compared_with_bands(expression, typed)
    types = {kind for _, kind in typed}
    if name in COMPARISONS and types == {"timestamp", "text"}:
        typed = [
            date_of(argument) if kind == "text" else (argument, kind) for argument, kind in typed
        ]
    elif "text" in types and not (name in COMPARISONS and types == {"text"}):
        text = next(argument for argument, kind in typed if kind == "text")
        raise _invalid(
            f"In {quoted(spell(expression))}, {spell(text)} is text, which can only be compared "
            "with other text in quotes, or stand as a category. Column names go in backticks."
        )
    elif function.takes == "timestamp" and types != {"timestamp"}:
        raise _invalid(f"In {quoted(spell(expression))}, `{name}` needs a timestamp column.")
    gives = typed[0][1] if name == "impute" else function.gives
    return Call(name, tuple(argument for argument, _ in typed)), gives


def _bound_cut(call: Call, typed: list[Typed]) -> Call:
    (value, kind), *edges = typed
    usage = "cut(x, 18, 30), with a number or a timestamp and then its edges in rising order"
    if kind == "text" or band_names(value) or not column_names(value):
        raise misused(call, usage)
    for edge, edge_kind in edges:
        if column_names(edge) or (edge_kind == "text" and kind != "timestamp"):
            raise misused(call, usage)
        if edge_kind == "text":
            date_of(edge)
    with np.errstate(all="ignore"):
        values = np.array([edge_value(edge) for edge, _ in edges])
        if not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise misused(call, usage)
    return Call("cut", tuple(argument for argument, _ in typed))


def _compared_with_bands(call: Call, typed: list[Typed]) -> list[Typed]:
    """The arguments of `cut(x, 18) == '<18'`, with each band's name replaced by its number."""
    cut = next(argument for argument, _ in typed if band_names(argument))
    if call.function not in COMPARISONS:
        raise _invalid(
            f"In {quoted(spell(call))}, {spell(cut)} is a category. It can stand alone, in a "
            "product or in `smooth`, or be compared with the name of a band."
        )
    return [(one if one is cut else Constant(band_number(cut, one)), "number") for one, _ in typed]


def band_number(cut: Expression, band: Expression) -> float:
    """The number of a band that is given by its name, or by that number as a model stores it."""
    names = band_names(cut)
    match band:
        case Text(name) if name in names:
            return float(names.index(name))
        case Constant(number) if number in range(len(names)):
            return number
    raise _invalid(
        f"{spell(cut)} has no band {spell(band)}. Its bands are {listed([*map(quoted, names)])}."
    )


def bind_number(expression: Expression, columns: Columns) -> Expression:
    bound, kind = bind(expression, columns)
    if kind == "text" or band_names(bound):
        what = "text" if kind == "text" else "a category"
        raise _invalid(f"{spell(expression)} is {what}, where a number is needed.")
    return bound


def is_indicators(term: Term, columns: Columns) -> bool:
    """Whether the term's features are always 0 or 1, apart from gaps that are filled."""
    for one in term.factors:
        if not (
            _is_flag(one.of, columns) if isinstance(one, Number) else isinstance(one, Category)
        ):
            return False
    return True


def _is_flag(expression: Expression, columns: Columns) -> bool:
    if isinstance(expression, Name):
        return columns[expression.name].is_flag
    match expression:
        case Call("impute", (inner, _)):
            return _is_flag(inner, columns)
        case Call(function):
            return FUNCTIONS[function].gives == "boolean"
    return False


def _check_function(call: Call, stored: bool) -> None:
    name = call.function
    if name in EXPANDERS:
        raise _invalid(
            f"{quoted(spell(call))} expands to several features, so it can only stand alone or in "
            "a product, as a feature."
        )
    if name not in FUNCTIONS or (name == "impute" and not stored):
        known = [word for word in FUNCTIONS if word.isalnum() and word not in _UNLISTED]
        known += EXPANDERS
        raise _invalid(
            f"There is no function {quoted(name)}.{suggestion(name, known)} "
            f"The functions are {', '.join(known)}."
        )
    allowed = FUNCTIONS[name].arguments
    if len(call.arguments) not in allowed:
        wanted = f"{allowed[0]} to {allowed[-1]}" if len(allowed) > 1 else allowed[0]
        raise _invalid(
            f"In {quoted(spell(call))}, `{name}` takes {wanted} argument(s), "
            f"not {len(call.arguments)}."
        )


def date_of(text: Expression) -> Typed:
    try:
        return Constant(days_since_1970(text.value if isinstance(text, Text) else "")), "timestamp"
    except ValueError:
        raise _invalid(f"{spell(text)} is not a date; write one as '2024-01-31'.") from None


def misused(call: Call, usage: str) -> InvalidError:
    return _invalid(f"{quoted(spell(call))} should read {usage}.")


def _as_cell(value: Expression, reading: Reading) -> Typed | None:
    """Reads a fixed value that is written like the cells of the column it is compared with."""
    match value:
        case Text() if reading.format == "time_of_day":
            return _hours_of(value)
        case Text() if reading.date_format:
            since_1970 = np.array(edge_value(date_of(value)[0]))
            return Constant(float(to_numbers(since_1970, reading.date_format))), "number"
        case Text(text) if reading.unit:
            number = re.fullmatch(rf"(?i)(-?\d*\.?\d+) ?{re.escape(reading.unit)}", text.strip())
            return (Constant(float(number[1])), "number") if number else None
        case Constant(stored) if reading.type == "timestamp" and reading.format:
            days = float(to_days(np.array(stored), reading.format))
            if not np.isnan(days):
                moment = np.datetime64(round(days * MICROSECONDS_PER_DAY), "us")
                return Text(np.datetime_as_string(moment, "auto")), "text"
            raise _invalid(
                f"{spell(value)} is not a date in the column's format, {reading.format}. "
                "Write one as '2024-01-31'."
            )
    return None


def _hours_of(text: Expression) -> Typed:
    """Returns a time in quotes as hours since midnight, which is how a column holds it."""
    try:
        clock = time.fromisoformat(text.value.zfill(5) if isinstance(text, Text) else "")
    except ValueError:
        raise _invalid(f"{spell(text)} is not a time of day; write one as '08:35'.") from None
    return Constant((clock.hour * 3_600 + clock.minute * 60 + clock.second) / 3_600), "number"


def _invalid(detail: str) -> InvalidError:
    return InvalidError("invalid_expression", detail)
