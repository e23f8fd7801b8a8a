"""Compiles each kind of featurizer to blank terms, which training then fills in."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, combinations_with_replacement, groupby
from typing import cast

from app.core.errors import InvalidError, quoted
from app.core.formula.binding import (
    Columns,
    band_number,
    bind,
    bind_number,
    date_of,
    find_column,
    misused,
)
from app.core.formula.expressions import (
    BINARY,
    Call,
    Constant,
    Expression,
    Name,
    Text,
    band_names,
    column_names,
    spell,
    without_imputation,
)
from app.core.formula.factors import (
    MAX_DEGREE,
    MAX_HARMONICS,
    MAX_SPLINE_FEATURES,
    Category,
    Fourier,
    Network,
    Number,
    Spline,
)
from app.core.formula.knots import Knots
from app.core.formula.parser import parse
from app.core.formula.smooth import MAX_MARGINS, Smooth
from app.core.formula.terms import Term, single, smooth_of
from app.core.table import Column, ColumnType, clean_text, match_name

_PRODUCT = BINARY["*"]
# A part of a date is offered only if the timestamps span this many days, so that the part repeats.
_CALENDAR = {"minute": 1.5, "hour": 1.5, "weekday": 10, "day": 45, "month": 365, "yearday": 540}


def check_feature_count(count: int, limit: int, cause: str = "") -> None:
    if count > limit:
        raise InvalidError(
            "too_many_features",
            f"The model would have {count:,} features or more{cause}; the limit is {limit:,} "
            "(FITLINE_MAX_FEATURES). Use fewer inputs or a lower degree, or list a column of many "
            "levels in `absorb`, which takes any number.",
        )


def _plain_factor(column: Column) -> Number | Category:
    name = Name(column.name)
    return Category(name, "text") if column.type == "text" else Number(name)


def linear(inputs: Sequence[Column]) -> list[Term]:
    return [single(_plain_factor(column), column.name) for column in inputs]


def polynomial(inputs: Sequence[Column], degree: int, interactions: str, limit: int) -> list[Term]:
    """The terms come in rising degree, so a lower degree's terms are a prefix of them."""
    numeric = [column.name for column in inputs if column.type in ("number", "timestamp")]
    variables = [(Number(Name(name)), name) for name in numeric]
    return linear(inputs) + list(_monomials(variables, range(2, degree + 1), interactions, limit))


def learned(inputs: Sequence[Column], hidden: Sequence[int]) -> list[Term]:
    return [single(Network(tuple(map(_plain_factor, inputs)), tuple(hidden)), "hidden")]


def automatic(
    inputs: Sequence[Column], monotone: Collection[str], labels: Collection[str]
) -> list[Term]:
    """A smooth for each input and each part of a date. Training selects some, and adds pairs.

    The parts of a date rise and fall, so a `monotone` timestamp gets none. The numbers that are
    `labels` get levels instead of a curve.
    """
    margins: list[Knots | Category] = []
    for column in inputs:
        name, days = Name(column.name), (column.max or 0) - (column.min or 0)
        is_label = column.type == "text" or column.name in labels
        margins.append(Category(name, column.type) if is_label else Knots(name))
        if column.type == "timestamp" and column.name not in monotone:
            parts = (part for part, least in _CALENDAR.items() if days > least)
            margins += [Knots(Call(part, (name,))) for part in parts]
    return [_smooth_term([margin]) for margin in margins]


def spell_margin(margin: Knots | Category) -> str:
    """Writes a margin as it stands inside `smooth`, without the imputation that training adds."""
    written = without_imputation(margin.of)
    as_levels = isinstance(margin, Category) and margin.type != "text"
    return spell(Call("category", (written,)) if as_levels else written)


def spell_smooth(margins: Sequence[Knots | Category]) -> str:
    return f"smooth({', '.join(map(spell_margin, margins))})"


def expression_of(source: str, columns: Columns) -> Expression:
    """Parses an expression. A column's name alone needs no backticks, whatever it holds."""
    typed = clean_text(source)
    return Name(typed) if match_name(typed, columns) else parse(typed)


def custom(feature: str, columns: Columns, limit: int) -> list[Term]:
    expression = expression_of(feature, columns)
    if _expands(expression, columns):
        return _expand(expression, columns, limit)
    return [Term(_scalar(expression, columns).factors, ((clean_text(feature), False),))]


def _monomials(
    variables: Sequence[tuple[Number, str]], degrees: range, interactions: str, limit: int
) -> Iterator[Term]:
    places, count = range(len(variables)), 0
    for degree in degrees:
        chosen: Iterator[tuple[int, ...]]
        if interactions == "none":
            chosen, more = ((place,) * degree for place in places), len(places)
        elif interactions == "only":
            chosen, more = combinations(places, degree), math.comb(len(places), degree)
        else:
            chosen = combinations_with_replacement(places, degree)
            more = math.comb(len(places) + degree - 1, degree)
        check_feature_count(count := count + more, limit)
        for choice in chosen:
            powers = [(variables[place][1], len(list(run))) for place, run in groupby(choice)]
            label = "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
            yield Term(tuple(variables[place][0] for place in choice), ((label, False),))


def _expands(expression: Expression, columns: Columns) -> bool:
    """Whether an expression stands for several features, as a text column or `poly` does."""
    match expression:
        case Name(name):
            found = match_name(name, columns)
            return found is not None and columns[found].type == "text"
        case Call("*", arguments):
            return any(_expands(argument, columns) for argument in arguments)
        case Call("/", (left, _)):
            return _expands(left, columns)
    return isinstance(expression, Call) and expression.function in _EXPANDERS


def _expand(expression: Expression, columns: Columns, limit: int) -> list[Term]:
    if not _expands(expression, columns):
        return [_scalar(expression, columns)]
    match expression:
        case Call("*", (left, right)):
            lefts, rights = _expand(left, columns, limit), _expand(right, columns, limit)
            _refuse_smooths(expression, [*lefts, *rights])
            check_feature_count(len(lefts) * len(rights), limit)
            return [first.times(second) for first in lefts for second in rights]
        case Call("/", (left, right)):
            inverse = _scalar(Call("/", (Constant(1), right)), columns)
            _refuse_smooths(expression, terms := _expand(left, columns, limit))
            return [term.times(inverse) for term in terms]
        case Call(function):
            return _EXPANDERS[function](expression, columns, limit)
    bind(expression, columns)
    return _category(Call("category", (expression,)), columns, limit)


def _scalar(expression: Expression, columns: Columns) -> Term:
    bound = bind_number(expression, columns)
    return Term(tuple(map(Number, _multiplicands(bound))), ((_label(bound, _PRODUCT), False),))


def _multiplicands(expression: Expression) -> list[Expression]:
    """Splits `a^2*b` into [a, a, b], so that a typed polynomial is centred like a generated one."""
    parts = [expression]
    match expression:
        case Call("*", (left, right)) if column_names(left) and column_names(right):
            parts = _multiplicands(left) + _multiplicands(right)
        case Call("^", (base, Constant(power))) if power in range(1, MAX_DEGREE + 1):
            parts = _multiplicands(base) * int(power)
    return parts if len(parts) <= MAX_DEGREE else [expression]


def _label(expression: Expression, binding: int) -> str:
    return expression.name if isinstance(expression, Name) else spell(expression, binding)


def _category(call: Call, columns: Columns, limit: int) -> list[Term]:
    argument, *named = call.arguments
    if isinstance(argument, Name):
        column = find_column(argument.name, columns)
        of, kind = cast(Expression, Name(column.name)), column.type
    else:
        of, kind = bind(argument, columns)
    if not column_names(of) or len(named) > 1:
        usage = "category(x) or category(x, 'reference'), with x an expression of columns"
        raise misused(call, usage)
    reference = None
    if named:
        reference = band_number(of, named[0]) if band_names(of) else _level(named[0], kind, call)
    return [single(Category(of, kind, reference=reference), _label(of, _PRODUCT))]


def _cut(call: Call, columns: Columns, limit: int) -> list[Term]:
    return _category(Call("category", (call,)), columns, limit)


def _level(written: Expression, kind: ColumnType, call: Call) -> str | float:
    text = clean_text(written.value if isinstance(written, Text) else spell(written))
    if kind == "text" and isinstance(written, Text | Constant):
        return text
    if kind == "timestamp":
        return cast(Constant, date_of(written)[0]).value
    if kind != "text":
        with suppress(ValueError):
            return float({"true": "1", "false": "0"}.get(text.lower(), text))
    raise misused(call, "category(x, 'reference'), with one of x's levels, and text in quotes")


def _poly(call: Call, columns: Columns, limit: int) -> list[Term]:
    match call.arguments:
        case (*arguments, Constant(degree)) if arguments and degree in range(1, MAX_DEGREE + 1):
            bound = [bind_number(argument, columns) for argument in arguments]
            variables = [(Number(of), _label(of, BINARY["^"] + 1)) for of in bound]
            return list(_monomials(variables, range(1, int(degree) + 1), "all", limit))
    raise misused(call, f"poly(a, b, degree), with a whole degree from 1 to {MAX_DEGREE}")


def _spline(call: Call, columns: Columns, limit: int) -> list[Term]:
    match call.arguments:
        case (argument, Constant(count)) if count in range(3, MAX_SPLINE_FEATURES + 1):
            return [single(Spline(_varying(argument, columns), int(count), flat=True), spell(call))]
    raise misused(call, f"spline(x, n), with a whole n from 3 to {MAX_SPLINE_FEATURES}")


def _fourier(call: Call, columns: Columns, limit: int) -> list[Term]:
    match call.arguments:
        case (argument, Constant(period), Constant(count)) if period > 0 and count in range(
            1, MAX_HARMONICS + 1
        ):
            return [single(Fourier(_varying(argument, columns), period, int(count)), spell(call))]
    raise misused(
        call,
        f"fourier(x, period, n), with a positive number and a whole n from 1 to {MAX_HARMONICS}",
    )


def _smooth(call: Call, columns: Columns, limit: int) -> list[Term]:
    margins: list[Knots | Category] = []
    for argument in call.arguments:
        if band_names(argument):
            # Bands are ordered, so their smooth is a curve over the bands' numbers.
            margins.append(Knots(bind(argument, columns)[0]))
            continue
        if not _expands(argument, columns):
            margins.append(Knots(_varying(argument, columns)))
            continue
        match [term.factors for term in _expand(argument, columns, limit)]:
            case [(Category(reference=None) as category,)]:
                margins.append(category)
    if len({margin.of for margin in margins}) != len(call.arguments) or len(margins) > MAX_MARGINS:
        usage = f"smooth(x) or smooth(a, b), of up to {MAX_MARGINS} different numbers or categories"
        raise misused(call, usage)
    return [_smooth_term(margins)]


def _smooth_term(margins: Sequence[Knots | Category]) -> Term:
    return single(Smooth(tuple(margins)), spell_smooth(margins))


def _refuse_smooths(product: Expression, terms: Sequence[Term]) -> None:
    if any(map(smooth_of, terms)):
        raise InvalidError(
            "invalid_expression",
            f"In {quoted(spell(product))}, a smooth cannot be multiplied or divided. For a curve "
            "that depends on another input, list smooth(a), smooth(b) and smooth(a, b).",
        )


def _varying(argument: Expression, columns: Columns) -> Expression:
    bound = bind_number(argument, columns)
    if not column_names(bound):
        raise InvalidError("invalid_expression", f"{quoted(spell(argument))} names no column.")
    return bound


_EXPANDERS: dict[str, Callable[[Call, Columns, int], list[Term]]] = {
    "category": _category,
    "cut": _cut,
    "poly": _poly,
    "spline": _spline,
    "fourier": _fourier,
    "smooth": _smooth,
}
