"""Writes expressions as SQL. Each function has a template, and an undefined result is NULL."""

import itertools
from collections.abc import Sequence

import numpy as np

from app.core.formula.expressions import (
    COMPARISONS,
    Call,
    Expression,
    Name,
    Text,
    column_names,
    edge_value,
    numbers,
)
from app.serving.sql.dialects import (
    DOUBLE,
    Dialect,
    not_expressible,
    number_literal,
    text_literal,
)

# An operand that is longer than this is computed once, in a subquery, if a template repeats it.
MAX_REPEATED = 160
# SQLite bounds an expression's depth and a function's arguments, so long chains are grouped.
GROUP = 50


def _as_number(condition: str) -> str:
    return f"CAST(CAST({condition} AS integer) AS {DOUBLE})"


def _logarithm(base: int) -> str:
    """A logarithm that is exact at whole powers of its base, where `floor` could be off by one."""
    near = f"ln({{0}}) / ln(CAST({base} AS {DOUBLE}))"
    is_whole = f"power({base}.0, round({near})) = {{0}}"
    return f"CASE WHEN {{0}} > 0 THEN CASE WHEN {is_whole} THEN round({near}) ELSE {near} END END"


def _band_number(edges: list[float]) -> str:
    cases = [f"WHEN {{0}} < {number_literal(edge)} THEN {band}" for band, edge in enumerate(edges)]
    bands = f"CASE {' '.join(cases)} ELSE {len(edges)} END"
    return f"CASE WHEN abs({{0}}) < 1.79e308 THEN CAST({bands} AS {DOUBLE}) END"


def _holiday(dialect: Dialect, listed: list[str]) -> str:
    """The template of `holiday`, which follows `holiday_codes`."""
    month, day, weekday = (dialect.calendar[part] for part in ("month", "day", "weekday"))
    moving = f"10000 * {month} + {weekday}"
    codes = {
        f"100 * {month} + {day}": "1 = 1",
        f"{moving} + 100 * floor(({day} + 6) / 7)": f"{day} <= 28",
        f"{moving} + 500": f"{month.format('({0} + 7)')} <> {month}",
    }
    cases = (
        f"WHEN {code} IN ({', '.join(listed)}) AND {condition} THEN {code}"
        for code, condition in codes.items()
    )
    return f"CASE {' '.join(cases)} WHEN {{0}} IS NOT NULL THEN 0.0 END"


def _within_range(log_size: str, value: str, undefined: str = "") -> str:
    """Guards `value` by its natural log: an overflow gives NULL, and an underflow gives 0."""
    return (
        f"CASE {undefined}WHEN {log_size} > 690 THEN NULL WHEN {log_size} < -740 THEN 0.0"
        f" ELSE {value} END"
    )


_LOG_LEFT, _LOG_RIGHT = "ln(NULLIF(abs({0}), 0))", "ln(NULLIF(abs({1}), 0))"
_TEMPLATES = {
    "+": "({0} + {1})",
    "-": "({0} - {1})",
    "*": "({0} * {1})",
    "/": "({0} / {1})",
    "^": "power({0}, {1})",
    "negative": "(-{0})",
    "and": _as_number("{0} <> 0 AND {1} <> 0"),
    "or": _as_number("{0} <> 0 OR {1} <> 0"),
    "not": _as_number("{0} = 0"),
    "log": "ln({0})",
    "log1p": "CASE WHEN abs({0}) < 1e-17 THEN {0}"
    " WHEN abs({0}) < 1e-4 THEN {0} * (1 - {0} * (0.5 - {0} / 3))"
    " WHEN {0} > -1 THEN ln(1 + {0}) END",
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    **{name: name + "({0})" for name in ("exp", "sqrt", "abs", "sin", "cos", "tanh", "floor")},
    "impute": "COALESCE({0}, {1})",
}
# Where an overflow fails the query, guarded templates keep values under about 1e300, so that no sum
# overflows.
_GUARDED = {
    "*": _within_range(f"{_LOG_LEFT} + {_LOG_RIGHT}", "{0} * {1}"),
    "/": _within_range(f"{_LOG_LEFT} - {_LOG_RIGHT}", "{0} / NULLIF({1}, 0)"),
    "^": _within_range(
        f"{{1}} * {_LOG_LEFT}",
        "power({0}, {1})",
        "WHEN ({0} = 0 AND {1} < 0) OR ({0} < 0 AND {1} <> floor({1})) THEN NULL ",
    ),
    "exp": _within_range("{0}", "exp({0})"),
    "log": "ln(NULLIF(GREATEST({0}, 0), 0))",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
}


def chain(parts: Sequence[str], separator: str, function: str = "") -> str:
    """Joins the parts, as the arguments of `function` if one is given, in nested groups."""
    while len(parts) > GROUP:
        groups = (parts[start : start + GROUP] for start in range(0, len(parts), GROUP))
        parts = [chain(group, separator, function) for group in groups]
    return parts[0] if len(parts) == 1 else f"{function}({separator.join(parts)})"


class ExpressionWriter:
    def __init__(self, dialect: Dialect, inputs: Sequence[str]) -> None:
        self.dialect = dialect
        # Each input is read once, into a column of the subquery `cells`.
        self.columns = {name: f"input_{place}" for place, name in enumerate(inputs)}
        self._aliases = itertools.count(1)

    def write(self, expression: Expression) -> str:
        if isinstance(expression, Name):
            return f"cells.{self.columns[expression.name]}"
        if isinstance(expression, Text):
            return text_literal(expression.value, self.dialect)
        if not isinstance(expression, Call) or not column_names(expression):
            with np.errstate(all="ignore"):
                return number_literal(numbers(expression, {}).item())
        if expression.function == "cut":
            value, *edges = expression.arguments
            return self.apply(_band_number([*map(edge_value, edges)]), self.write(value))
        if expression.function == "holiday":
            date, *codes = expression.arguments
            return self.apply(_holiday(self.dialect, [*map(self.write, codes)]), self.write(date))
        operands = [self.write(argument) for argument in expression.arguments]
        if expression.function == "in":
            return _as_number(f"{operands[0]} IN ({', '.join(operands[1:])})")
        text = self.apply(self._template(expression), *operands)
        if expression.function in ("+", "-") and _is_sum(expression.arguments[0]):
            # A bracket for each step of a long sum would overflow SQLite's parser.
            return f"({operands[0][1:-1]} {expression.function} {operands[1]})"
        return text

    def apply(self, template: str, *operands: str) -> str:
        """Fills a template, without letting nested repeats make the text grow exponentially."""
        alias, shared, named = f"step_{next(self._aliases)}", [], list(operands)
        for place, operand in enumerate(operands):
            if len(operand) > MAX_REPEATED and template.count(f"{{{place}}}") > 1:
                shared.append(f"{operand} AS v{place}")
                named[place] = f"{alias}.v{place}"
        text = template.format(*named)
        if not shared:
            return text
        return f"(SELECT {text} FROM (SELECT {', '.join(shared)} {self.dialect.fence}) AS {alias})"

    def _template(self, call: Call) -> str:
        name, dialect = call.function, self.dialect
        if name in COMPARISONS:
            sign = {"==": "=", "!=": "<>"}.get(name, name)
            return _as_number(f"{{0}} {sign} {{1}}")
        if name in ("min", "max"):
            places = [f"{{{place}}}" for place in range(len(call.arguments))]
            best = chain(places, ", ", dialect.least if name == "min" else dialect.greatest)
            # PostgreSQL's functions pass over a NULL.
            known = " AND ".join(f"{place} IS NOT NULL" for place in places)
            return f"CASE WHEN {known} THEN {best} END" if dialect.raises else best
        template = {**_TEMPLATES, **dialect.calendar, **(_GUARDED if dialect.raises else {})}
        if name not in template:
            raise not_expressible(f"SQL has no function like `{name}`")
        return template[name]


def _is_sum(expression: Expression) -> bool:
    is_sum = isinstance(expression, Call) and expression.function in ("+", "-")
    return is_sum and bool(column_names(expression))
