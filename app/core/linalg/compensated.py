"""Error-free transformations, which give exact sums and products in ordinary doubles.

Numbers that are cut to 19 bits on a shared grid multiply and add exactly. So a matrix and a vector
are each split into such a high part and a small remainder (Ozaki's scheme). The product of the high
parts is exact, and the rounding error of the other terms is 2⁻¹⁹ of the usual one.
"""

import numpy as np

from app.core.table import Floats

# A product takes 2 × 19 bits and a sum of 2¹⁵ products 15 more, which fits a double's 53 bits.
_BITS = 19
MOST_ADDED = 2**15


def two_sum(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Returns s = fl(a + b) and the error e for which a + b = s + e exactly (Knuth's TwoSum)."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def bound_of(values: Floats) -> Floats:
    """Returns a power of two above each row's largest magnitude."""
    largest = np.maximum(values.max(axis=-1, keepdims=True), -values.min(axis=-1, keepdims=True))
    return np.asarray(np.ldexp(1.0, np.frexp(largest)[1]))


def high_part(values: Floats, bound: Floats) -> Floats:
    """Rounds the values to multiples of `bound`·2⁻¹⁹, by adding and subtracting a large number."""
    large = bound * 1.5 * 2.0 ** (52 - _BITS)
    high = values + large
    high -= large
    return high
