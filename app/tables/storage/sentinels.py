"""Finds sentinel values such as -999, which stand for a gap and lie far from the real values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

import numpy as np

from app.core.table import Floats

_NINES = [int("9" * digits) for digits in range(1, 13)]
_MAGNITUDES = {
    *_NINES,
    *(float(f"{whole}.{part}") for whole in _NINES for part in _NINES[:4]),
    # Surveys write "refused" and "don't know" as 96 to 98, or as 66, 77 and 88, at any length.
    *(nines - less for nines in _NINES[1:] for less in (1, 2, 3)),
    *(nines // 9 * digit for nines in _NINES[1:] for digit in (6, 7, 8)),
    # Programs fill gaps with the limits of the integer types.
    *(2**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)),
}
_ROUND = {1, *(digit * 10**zeros for digit in range(1, 10) for zeros in range(2, 7))}
_CODES = _MAGNITUDES | {-size for size in _MAGNITUDES | _ROUND}
# Scientific formats fill gaps with 1e20 or 9.97e36.
_HUGE = 1e20
_MOST_CODES = 4
_PROBE = 64


@dataclass(frozen=True)
class Sentinels:
    """The count of each sentinel at the ends of a column, and the range of its other values."""

    counts: Mapping[float, int]
    low: float
    high: float

    def __add__(self, other: "Sentinels") -> "Sentinels":
        counts = Counter(self.counts) + Counter(other.counts)
        return Sentinels(counts, min(self.low, other.low), max(self.high, other.high))

    def suspects(self) -> list[float]:
        """Returns the repeated outlying codes. A column with only one other value has none."""
        repeated = [code for code, count in self.counts.items() if count > 1]
        far = [code for code in repeated if _is_far(code, self.low, self.high)]
        return sorted(far) if self.low < self.high else []


def find_sentinels(values: Floats, low: float, high: float) -> Sentinels | None:
    """Finds sentinels among values from `low` to `high`. Those two ends rule out most columns."""
    if not _is_code(low) and not _is_code(high):
        return None
    usual = [v for v in values[:_PROBE].tolist() if low <= v <= high and not _is_code(v)]
    near = min(usual, default=inf), max(usual, default=-inf)
    counts: dict[float, int] = {}
    while len(counts) < _MOST_CODES:
        code = next((end for end in (low, high) if _is_code(end) and _is_far(end, *near)), None)
        if code is None:
            break
        rest = values[values != code]
        counts[code], values = len(values) - len(rest), rest
        low = float(np.fmin.reduce(rest, initial=inf))
        high = float(np.fmax.reduce(rest, initial=-inf))
    return Sentinels(counts, low, high) if counts else None


def _is_code(value: float) -> bool:
    return value in _CODES or _HUGE <= abs(value) < inf


def _is_far(code: float, low: float, high: float) -> bool:
    """Tells whether a code is over a range's width from it, or well below a non-negative range."""
    return max(low - code, code - high) > max(high - low, 3) or code <= -9 < 0 <= low
