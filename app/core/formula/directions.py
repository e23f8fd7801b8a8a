"""Which features a linear constraint can keep monotone in an input, and why others cannot be."""

from collections.abc import Sequence

import numpy as np

from app.core.errors import InvalidError, quoted
from app.core.formula.binding import Columns
from app.core.formula.expressions import (
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
    column_names,
    numbers,
    spell,
    without_imputation,
)
from app.core.formula.factors import Fourier, Number, Simple
from app.core.formula.terms import Term, networks_in, simple_factors

_RISING = ("log", "log1p", "log2", "log10", "exp", "sqrt", "tanh", "floor", "year", "cut", "impute")


def direction(expression: Expression, name: str) -> int | None:
    """Whether the expression rises (1), falls (−1) or stays (0) as the input rises.

    It is None if that may differ from row to row.
    """
    if not isinstance(expression, Call) or name not in column_names(expression):
        return int(expression == Name(name))
    function, arguments = expression.function, expression.arguments
    signs: Sequence[int]
    match function, arguments:
        case _ if function in (*_RISING, "+", "min", "max"):
            signs = [1] * len(arguments)
        case (("-" | ">" | ">="), _):
            signs = [1, -1]
        case (("negative" | "<" | "<="), _):
            signs = [-1, 1]
        case (("and" | "or" | "not"), _) if all(map(_is_condition, arguments)):
            signs = [-1 if function == "not" else 1] * len(arguments)
        case "^", (_, Constant(power)) if power % 1:  # It has no value below zero.
            signs = [int(np.sign(power))]
        case "^", (Constant(base), _) if base > 0:
            signs = [0, int(np.sign(base - 1))]
        case (("*" | "/"), (left, right)):
            # One factor of a product must be fixed, and a quotient needs a fixed divisor.
            fixed = left if function == "*" and column_names(right) else right
            if column_names(fixed):
                return None
            # A factor that is NaN has no sign. Training reports its feature as not finite.
            with np.errstate(all="ignore"):
                signs = [int(np.sign(np.nan_to_num(numbers(fixed, {}))))] * 2
        case _:
            return None
    inner = [direction(argument, name) for argument in arguments]
    directions = {one and one * sign for one, sign in zip(inner, signs, strict=False)} - {0}
    return None if len(directions) > 1 else next(iter(directions), 0)


def _is_condition(expression: Expression) -> bool:
    """A bare number is not a condition, as it counts as true on both sides of zero."""
    return isinstance(expression, Call) and FUNCTIONS[expression.function].gives == "boolean"


def check_monotone(terms: Sequence[Term], name: str, columns: Columns) -> None:
    """Refuses a term that no linear constraint can keep monotone in this input."""
    for term in (term for term in terms if name in term.inputs):
        factors = [*simple_factors([term])]
        factor, *repeats = [one for one in factors if name in column_names(one.of)]
        if networks_in([term]):
            why = "is learned by a network"
        elif repeats:
            why = "has it in more than one factor"
        elif isinstance(factor, Fourier) or direction(factor.of, name) is None:
            why = "can rise and fall"
        elif unbounded := [
            one for one in factors if one is not factor and not _is_bounded(one, columns)
        ]:
            why = f"multiplies it by {spell(unbounded[0].of)}, which can reverse its slope"
        else:
            continue
        label = "*".join(label for label, _ in term.labels)
        raise cannot_hold(name, f"the feature {label} {why}")


def cannot_hold(name: str, reason: str) -> InvalidError:
    return InvalidError(
        "invalid_combination",
        f"{quoted(name)} cannot be kept monotone, because {reason}. Use it as it is, in `cut` or "
        "in `smooth`, which takes pairs too, or use the featurizer `auto`.",
        "monotone",
    )


def _is_bounded(factor: Simple, columns: Columns) -> bool:
    """Whether a factor lies between known values, so that constraints at those hold everywhere."""
    if not isinstance(factor, Number):
        return not isinstance(factor, Fourier)
    match without_imputation(factor.of):
        case Name(name):
            return columns[name].type == "boolean"
        case Call(function) if column_names(factor.of):
            return FUNCTIONS[function].gives == "boolean"
    return True
