"""Reduces cells and rows to 64-bit keys, so that equal ones can be found by sorting."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.core.table import Ints, Labels, Values

Bits: TypeAlias = NDArray[np.uint64]


def as_bits(values: Values) -> Bits:
    """Equal values get equal bits, and so do all gaps."""
    if isinstance(values, Labels):
        return values.codes.astype(np.int64).view(np.uint64)
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)


def hashed(columns: list[Bits], size: int) -> Bits:
    """One 64-bit key for each row, by a multiply and xor-shift hash of its columns in turn."""
    keys = np.zeros(size, np.uint64)
    for column in columns:
        keys ^= column
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys


def count_distinct(keys: Bits) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def multiplicities(keys: Bits) -> Ints:
    """For each row, the number of rows that have its key."""
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[places]
