"""Sums and products with no rounding, in ordinary doubles.

Numbers cut to 19 bits on a shared grid multiply and add exactly. So a matrix and a vector are each
split into such a high part and a small remainder: the product of the high parts is exact, and the
rounding in the rest is 2⁻¹⁹ of the usual.
"""

import numpy as np

from app.core.table import Floats

# Twice this, and 15 bits for the number of things added, fit in a double's 53.
_BITS = 19
MOST_ADDED = 2**15


def two_sum(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The rounded sum, and exactly what the rounding lost."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def bound_of(values: Floats) -> Floats:
    """A power of two above each row's largest magnitude."""
    largest = np.maximum(values.max(axis=-1, keepdims=True), -values.min(axis=-1, keepdims=True))
    return np.asarray(np.ldexp(1.0, np.frexp(largest)[1]))


def high_part(values: Floats, bound: Floats) -> Floats:
    """Rounds to multiples of `bound`·2^−_BITS, by adding a number too large to hold finer ones."""
    large = bound * 1.5 * 2.0 ** (52 - _BITS)
    high = values + large
    high -= large
    return high
