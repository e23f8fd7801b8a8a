"""Column profiles, which add up over parts in bounded memory."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf, isfinite

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.reading import Reading
from app.core.table import Column
from app.tables.arrays import Array, matches, to_floats
from app.tables.parsing.meaning import CODE, largest_of
from app.tables.parsing.numbers import have_leading_zeros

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
    # Of the levels that are digits, the shortest, and the longest with a leading zero.
    shortest_code: float = inf
    longest_padded: int = 0

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.known + other.known,
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.whole and other.whole,
            _smallest(np.r_[self.hashes, other.hashes]) if len(other.hashes) else self.hashes,
            min(self.shortest_code, other.shortest_code),
            max(self.longest_padded, other.longest_padded),
        )

    def column(self, name: str, reading: Reading, rows: int, strays: tuple[str, ...]) -> Column:
        """The reading gains what only the values of the whole column can tell."""
        kind, missing = reading.type, rows - self.known
        if kind == "text":
            digits = self.longest_padded
            if self.shortest_code == digits <= 100:
                reading = reading.model_copy(update={"digits": digits})
            distinct = self._distinct()
            return Column(name, kind, missing, distinct=distinct, strays=strays, reading=reading)
        if not self.known:
            return Column(name, kind, missing, reading=reading)
        if reading.decimal == "," or reading.sign == "%":
            reading = reading.model_copy(update={"largest": largest_of([self.low, self.high])})
        mean = float(min(max(self.total / self.known, Fraction(self.low)), Fraction(self.high)))
        whole = self.whole and kind == "number"
        return Column(name, kind, missing, self.low, self.high, mean, whole, reading=reading)

    def _distinct(self) -> int:
        if len(self.hashes) < _KEPT_HASHES:
            return len(self.hashes)
        estimate = (_KEPT_HASHES - 1) * 2**64 // int(self.hashes[-1])
        return min(max(estimate, _KEPT_HASHES), self.known)


def profile_of(array: Array) -> Profile:
    if isinstance(array, pa.DictionaryArray):
        hashes = np.fromiter(map(hash, array.dictionary.to_pylist()), np.int64).view(np.uint64)
        profile = Profile(len(array) - array.null_count, hashes=_smallest(hashes))
        return _with_codes(profile, array.dictionary)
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


def _with_codes(profile: Profile, levels: Array) -> Profile:
    is_code = matches(levels, CODE)
    if not is_code.any():
        return profile
    codes = levels.filter(is_code)
    # A level such as 501.0 would be lost if codes were padded, so it counts as too short.
    lengths = np.where(matches(codes, r"\."), 0, pc.binary_length(codes))
    longest = int(lengths[have_leading_zeros(codes)].max(initial=0))
    return replace(profile, shortest_code=int(lengths.min()), longest_padded=longest)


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
