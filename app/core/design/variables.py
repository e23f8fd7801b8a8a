"""Where a number's values lie: the centre to shift it by, and the scale that keeps it in range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.formula.expressions import Expression, numbers
from app.core.formula.factors import Number
from app.core.table import Frame


class Variable(NamedTuple):
    """A number with its two forms: only scaled, and shifted near zero as well."""

    plain: Number
    shifted: Number
    # The size that its rounding in the file goes by, which the shift hides.
    blur: float


def locate(of: Sequence[Expression], sample: Frame, size: int, degree: int) -> list[Variable]:
    """Centres with few bits and scales that are powers of two, so that both are mostly exact."""
    values = np.empty((len(of), size))
    for row, expression in zip(values, of, strict=True):
        row[:] = numbers(expression, sample)
    values[~np.isfinite(values)] = 0
    values.sort(axis=1)
    whole = (values == np.rint(values)).all(axis=1).tolist()
    quantiles = values[:, [0, size // 4, size // 2, size * 3 // 4, -1]].tolist()
    return [_variable(*each, degree) for each in zip(of, quantiles, whole, strict=True)]


def _variable(of: Expression, quantiles: list[float], whole: bool, degree: int) -> Variable:
    low, lower, median, upper, high = quantiles
    # The median, as a mean that one wild row drags away would cost every other row its digits.
    grain = math.ulp(upper / 2 - lower / 2) * 2.0**48
    centre = median - math.remainder(median, grain)
    size, reach = max(-low, high), high / 2 - low / 2
    # Whole numbers are exact, and values that differ by more than their last bits do differ.
    blur = 0.0 if whole and size <= 2**53 else abs(centre)
    if reach > 4 * math.ulp(size):
        blur = min(blur, 1e12 * reach)
    plain = Number(of, 0.0, _scale(size, degree))
    return Variable(plain, Number(of, centre, _scale(reach or size, degree)), blur)


def _scale(magnitude: float, degree: int) -> float:
    """Scaling costs a multiplication, and is needed only where a square could overflow."""
    exponent = math.frexp(magnitude)[1]
    return 1.0 if abs(exponent) * degree <= 150 else 2.0 ** -max(min(exponent, 1000), -1000)
