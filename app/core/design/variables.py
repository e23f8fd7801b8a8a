"""Chooses the centre that a numeric variable is shifted by, and a scale that avoids overflow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.formula.expressions import Expression, numbers
from app.core.formula.factors import Number
from app.core.table import Frame


class Variable(NamedTuple):
    """A numeric variable in two forms: `plain` is only scaled, and `shifted` is also centred."""

    shifted: Number
    plain_scale: float
    # The values' rounding error is proportional to this size, which the shift has removed.
    rounding_size: float

    @property
    def plain(self) -> Number:
        return Number(self.shifted.of, 0.0, self.plain_scale)


def locate(of: Sequence[Expression], sample: Frame, size: int, degree: int) -> list[Variable]:
    """Chooses each expression's centre and scale from a sample.

    A centre has few bits and a scale is a power of two, so applying them is nearly always exact.
    """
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
    # The centre is the median, because one outlier could move a mean and cost all other rows
    # digits.
    step = math.ulp(upper / 2 - lower / 2) * 2.0**48
    centre = median - math.remainder(median, step)
    size, half_range = max(-low, high), high / 2 - low / 2
    # Whole numbers have no rounding error. A range of more than a few last bits is real variation.
    rounding_size = 0.0 if whole and size <= 2**53 else abs(centre)
    if half_range > 4 * math.ulp(size):
        rounding_size = min(rounding_size, 1e12 * half_range)
    shifted = Number(of, centre, _scale(half_range or size, degree))
    return Variable(shifted, _scale(size, degree), rounding_size)


def _scale(magnitude: float, degree: int) -> float:
    """Returns 1 unless a power's square could overflow or underflow, as scaling takes time."""
    exponent = math.frexp(magnitude)[1]
    return 1.0 if abs(exponent) * degree <= 150 else 2.0 ** -max(min(exponent, 1000), -1000)
