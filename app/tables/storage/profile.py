"""Profiles columns. The profiles of parts add up in bounded memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf, isfinite

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.reading import Reading
from app.core.table import Column, Floats
from app.tables.arrays import BLOCK_CELLS, Array, matches, string_bytes, to_floats, to_mask
from app.tables.parsing.meaning import CODE, largest_of
from app.tables.parsing.numbers import have_leading_zeros
from app.tables.storage.sentinels import Sentinels, find_sentinels

# Levels are counted by a k-minimum-values sketch, which keeps their smallest hashes. The count is
# exact below this many levels, and within about 0.5% above it.
_KEPT_HASHES = 32_768
_NO_HASHES = np.empty(0, np.uint64)


@dataclass(slots=True)
class Profile:
    known: int = 0
    low: float = inf
    high: float = -inf
    # The total becomes a Fraction if it would overflow a double.
    total: float | Fraction = 0.0
    whole: bool = True
    hashes: NDArray[np.uint64] = field(default_factory=lambda: _NO_HASHES)
    # Codes have a fixed width if the shortest level of digits is as long as the longest with a
    # leading zero, so both lengths are kept.
    shortest_code: float = inf
    longest_padded: int = 0
    sentinels: Sentinels | None = None

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.known + other.known,
            min(self.low, other.low),
            max(self.high, other.high),
            _sum(self.total, other.total),
            self.whole and other.whole,
            _smallest(np.r_[self.hashes, other.hashes]) if len(other.hashes) else self.hashes,
            min(self.shortest_code, other.shortest_code),
            max(self.longest_padded, other.longest_padded),
            self._sentinels_or_range + other._sentinels_or_range
            if self.sentinels or other.sentinels
            else None,
        )

    @property
    def _sentinels_or_range(self) -> Sentinels:
        return self.sentinels or Sentinels({}, self.low, self.high)

    def column(self, name: str, reading: Reading, rows: int, strays: tuple[str, ...]) -> Column:
        """Returns the column, and adds to its reading what only all of its values can tell."""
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
        mean = float(min(max(self.total / self.known, self.low), self.high))
        whole = self.whole and kind == "number"
        return Column(name, kind, missing, self.low, self.high, mean, whole, reading=reading)

    def _distinct(self) -> int:
        if len(self.hashes) < _KEPT_HASHES:
            return len(self.hashes)
        estimate = (_KEPT_HASHES - 1) * 2**64 // int(self.hashes[-1])
        return min(max(estimate, _KEPT_HASHES), self.known)


def _sum(first: float | Fraction, second: float | Fraction) -> float | Fraction:
    if isinstance(first, float) and isinstance(second, float) and isfinite(first + second):
        return first + second
    return Fraction(first) + Fraction(second)


def profile_of(array: Array) -> Profile:
    if isinstance(array, pa.DictionaryArray):
        hashes = np.fromiter(map(hash, array.dictionary.to_pylist()), np.int64).view(np.uint64)
        profile = Profile(len(array) - array.null_count, hashes=_smallest(hashes))
        return _with_codes(profile, array.dictionary)
    return next(_number_profiles(to_floats(array)[np.newaxis]))


def profiles_of(arrays: Mapping[str, Array], rows: int) -> dict[str, Profile]:
    """Profiles a part's columns. Short ones go together, as a call costs more than their cells."""
    step = BLOCK_CELLS // rows
    names = [name for name, one in arrays.items() if step > 1 and isinstance(one, pa.DoubleArray)]
    found: dict[str, Profile] = {}
    for start in range(0, len(names), step or 1):
        some = names[start : start + step]
        values = to_floats(pa.concat_arrays([arrays[name] for name in some]))
        found.update(zip(some, _number_profiles(values.reshape(-1, rows)), strict=True))
    return {name: found.get(name) or profile_of(array) for name, array in arrays.items()}


def _number_profiles(columns: Floats) -> Iterator[Profile]:
    """Yields a profile for each row of this matrix."""
    lows, highs, filled = columns.min(axis=1), columns.max(axis=1), columns
    known = np.full(len(columns), columns.shape[1])
    if np.isnan(lows).any():
        is_gap = np.isnan(columns)
        lows, highs = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
        filled, known = np.where(is_gap, 0, columns), known - [*map(np.count_nonzero, is_gap)]
    whole = (np.floor(lows) == lows) & (np.floor(highs) == highs)
    if whole.any():
        whole = (np.floor(filled) == filled).all(axis=1)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        totals = [
            total if isfinite(total) else Fraction((filled[index] / 2**64).sum()) * 2**64
            for index, total in enumerate(filled.sum(axis=1).tolist())
        ]
    facts = zip(known.tolist(), lows.tolist(), highs.tolist(), totals, whole.tolist(), strict=True)
    for values, (count, low, high, total, is_whole) in zip(columns, facts, strict=True):
        codes = find_sentinels(values, low, high)
        yield Profile(count, low, high, total, is_whole, sentinels=codes) if count else Profile()


def _with_codes(profile: Profile, levels: Array) -> Profile:
    data, offsets = string_bytes(levels)
    if not (np.take(data, offsets[:-1], mode="clip") - np.uint8(ord("0")) <= 9).any():
        return profile
    is_code = to_mask(pc.ascii_is_decimal(levels))
    # A level such as 501.0 would be lost if codes were padded.
    if not is_code.all() and matches(levels.filter(pc.ends_with(levels, ".0")), CODE).any():
        return replace(profile, shortest_code=0)
    lengths = np.diff(offsets)
    longest = int(lengths[is_code & have_leading_zeros(levels)].max(initial=0))
    return replace(
        profile, shortest_code=int(lengths[is_code].min(initial=1_000)), longest_padded=longest
    )


def profile_from(column: Column, rows: int) -> Profile:
    """Rebuilds the profile of a stored column that is not text."""
    if column.min is None or column.max is None or column.mean is None:
        return Profile()
    known = rows - column.missing
    return Profile(known, column.min, column.max, Fraction(column.mean) * known, column.whole)


def _smallest(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    ordered = np.sort(hashes)
    first = np.ones(len(ordered), np.bool_)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first][:_KEPT_HASHES].copy()
