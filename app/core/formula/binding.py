"""Ties an expression to a table's columns, and checks its functions and types."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.formula.expressions import (
    COMPARISONS,
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
    Text,
    spell,
)
from app.core.formula.factors import Category, Number
from app.core.formula.terms import Term
from app.core.table import Column, ColumnType, match_name

Columns = Mapping[str, Column]
Typed = tuple[Expression, ColumnType]

EXPANDERS = ("category", "poly", "spline", "fourier", "smooth")
_UNWRITTEN = ("negative", "impute", "and", "or", "not")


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


def refuse_strays(column: Column, as_levels: str | None = None) -> None:
    """`as_levels` is what makes levels of this column, if not `category`."""
    if column.strays:
        as_levels = as_levels or f"`category({spell(Name(column.name))})`"
        raise InvalidError(
            "stray_cells",
            f"Column {quoted(column.name)} holds numbers but for cells such as "
            f"{listed([quoted(cell) for cell in column.strays])}. Correct them, upload the file "
            f"with `missing=` for each that marks a gap, or use {as_levels} to treat every "
            "value as a level.",
        )


def bind(expression: Expression, columns: Columns, *, stored: bool = False) -> Typed:
    """The expression with exact column names and with dates as numbers, and its type."""
    match expression:
        case Name(name):
            if name.lower() in ("true", "false") and match_name(name, columns) is None:
                return Constant(float(name.lower() == "true")), "boolean"
            column = find_column(name, columns)
            refuse_strays(column)
            return Name(column.name), column.type
        case Constant():
            return expression, "number"
        case Text():
            return expression, "text"
    _check_function(expression, stored)
    name, function = expression.function, FUNCTIONS[expression.function]
    typed = [bind(argument, columns, stored=stored) for argument in expression.arguments]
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


def bind_number(expression: Expression, columns: Columns) -> Expression:
    bound, kind = bind(expression, columns)
    if kind == "text":
        raise _invalid(f"{spell(expression)} is text, where a number is needed.")
    return bound


def is_indicators(term: Term, columns: Columns) -> bool:
    """Whether its features are only ever 0 or 1, but for gaps that are filled."""

    def is_flag(expression: Expression) -> bool:
        match expression:
            case Call("impute", (inner, _)):
                return is_flag(inner)
            case Call(function):
                return FUNCTIONS[function].gives == "boolean"
            case Name(name):
                return columns[name].is_flag
        return False

    return all(
        isinstance(one, Category) or (isinstance(one, Number) and is_flag(one.of))
        for one in term.factors
    )


def _check_function(call: Call, stored: bool) -> None:
    name = call.function
    if name in EXPANDERS:
        raise _invalid(
            f"{quoted(spell(call))} expands to several features, so it can only stand alone or in "
            "a product, as a feature."
        )
    if name not in FUNCTIONS or (name == "impute" and not stored):
        known = [word for word in FUNCTIONS if word.isalnum() and word not in _UNWRITTEN]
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
        moment = datetime.fromisoformat(text.value if isinstance(text, Text) else "")
    except ValueError:
        raise _invalid(f"{spell(text)} is not a date; write one as '2024-01-31'.") from None
    # In one division, as a cell is read, so that a bound equals the cell that it spells.
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return Constant(float(since // timedelta(microseconds=1)) / 86_400e6), "timestamp"


def _invalid(detail: str) -> InvalidError:
    return InvalidError("invalid_expression", detail)
