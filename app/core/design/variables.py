"""Chooses the centre that a numeric variable is shifted by, and a scale that avoids overflow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.formula.expressions import Expression, numbers
from app.core.formula.factors import Number
from app.core.table import Floats, Frame


class Variable(NamedTuple):
    """A numeric variable in two forms: `plain` is only scaled, and `shifted` is also centred."""

    shifted: Number
    plain: Number
    rounding_size: float


@dataclass(frozen=True)
class Variables:
    """Numeric variables, each with an entry in every array."""

    of: Sequence[Expression]
    centres: Floats
    # A variable takes the first scale if it is centred, and the second if it is not.
    scales: Floats
    plain_scales: Floats
    # The values' rounding error is proportional to this size, which the shift has removed.
    rounding_sizes: Floats

    def __getitem__(self, place: int) -> Variable:
        of = self.of[place]
        return Variable(
            Number(of, self.centres.item(place), self.scales.item(place)),
            Number(of, 0.0, self.plain_scales.item(place)),
            self.rounding_sizes.item(place),
        )


@np.errstate(all="ignore")
def locate(of: Sequence[Expression], sample: Frame, size: int, degree: int) -> Variables:
    """Chooses each expression's centre and scale from a sample.

    A centre has few bits and a scale is a power of two, so applying them is nearly always exact.
    """
    values = np.empty((len(of), size))
    for row, expression in zip(values, of, strict=True):
        row[:] = numbers(expression, sample)
    values[~np.isfinite(values)] = 0
    values.sort(axis=1)
    low, lower, median, upper, high = values.T[[0, size // 4, size // 2, size * 3 // 4, -1]]
    # The centre is the median, because one outlier could move a mean and cost all other rows
    # digits. It is rounded to a power of two near a fiftieth of the interquartile range.
    step = np.spacing(upper / 2 - lower / 2) * 2.0**48
    rounded = np.rint(median / step) * step
    centres = np.where(np.isfinite(rounded), rounded, median) + 0.0
    sizes, half_ranges = np.maximum(-low, high), high / 2 - low / 2
    # Whole numbers have no rounding error. A range of more than a few last bits is real variation.
    is_exact = (values == np.rint(values)).all(axis=1) & (sizes <= 2**53)
    most = np.where(half_ranges > 4 * np.spacing(sizes), 1e12 * half_ranges, np.inf)
    rounding_sizes = np.where(is_exact, 0, np.minimum(np.abs(centres), most))
    scales = _scales(np.array([np.where(half_ranges, half_ranges, sizes), sizes]), degree)
    return Variables(of, centres, scales[0], scales[1], rounding_sizes)


def _scales(magnitudes: Floats, degree: int) -> Floats:
    """Returns 1 unless a power's square could overflow or underflow, as scaling takes time."""
    exponents = np.frexp(magnitudes)[1]
    return np.where(
        np.abs(exponents) * degree <= 150, 1, np.ldexp(1.0, -exponents.clip(-1000, 1000))
    )
