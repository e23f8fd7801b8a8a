"""Column profiles, which add up over parts in bounded memory."""

from dataclasses import dataclass, field
from fractions import Fraction
from math import inf, isfinite

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.core.table import Column, ColumnType
from app.tables.arrays import Array, to_floats

# Levels are counted by keeping their smallest hashes. Below this many the count is exact, and above
# it the largest kept hash tells how densely they lie, to about 0.5%.
_KEPT_HASHES = 32_768


@dataclass(frozen=True)
class Profile:
    known: int = 0
    low: float = inf
    high: float = -inf
    # A fraction, because the sum of finite doubles need not be one.
    total: Fraction = Fraction(0)
    whole: bool = True
    hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.known + other.known,
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.whole and other.whole,
            _smallest(np.r_[self.hashes, other.hashes]) if len(other.hashes) else self.hashes,
        )

    def column(self, name: str, kind: ColumnType, rows: int, strays: tuple[str, ...]) -> Column:
        missing = rows - self.known
        if kind == "text":
            return Column(name, kind, missing, distinct=self._distinct(), strays=strays)
        if not self.known:
            return Column(name, kind, missing)
        mean = float(min(max(self.total / self.known, Fraction(self.low)), Fraction(self.high)))
        whole = self.whole and kind == "number"
        return Column(name, kind, missing, self.low, self.high, mean, whole)

    def _distinct(self) -> int:
        if len(self.hashes) < _KEPT_HASHES:
            return len(self.hashes)
        estimate = (_KEPT_HASHES - 1) * 2**64 // int(self.hashes[-1])
        return min(max(estimate, _KEPT_HASHES), self.known)


def profile_of(array: Array) -> Profile:
    if isinstance(array, pa.DictionaryArray):
        hashes = np.fromiter(map(hash, array.dictionary.to_pylist()), np.int64).view(np.uint64)
        return Profile(len(array) - array.null_count, hashes=_smallest(hashes))
    values = to_floats(array)
    low = values.min()
    if np.isnan(low):
        values = values[~np.isnan(values)]
        if not len(values):
            return Profile()
        low = values.min()
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        plain = float(values.sum())
        total = Fraction(plain) if isfinite(plain) else Fraction((values / 2**64).sum()) * 2**64
    whole = bool(values[0].is_integer() and (np.floor(values) == values).all())
    return Profile(len(values), float(low), float(values.max()), total, whole)


def profile_from(column: Column, rows: int) -> Profile:
    """The profile behind a stored column that is not text."""
    if column.min is None or column.max is None or column.mean is None:
        return Profile()
    known = rows - column.missing
    return Profile(known, column.min, column.max, Fraction(column.mean) * known, column.whole)


def _smallest(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    ordered = np.sort(hashes)
    first = np.ones(len(ordered), np.bool_)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first][:_KEPT_HASHES].copy()
