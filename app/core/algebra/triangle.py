"""The triangle R with RᵀR = HᵀH, as exact as a QR of H, from passes of cross-products alone.

Cross-products lose twice the digits that the columns share. So the columns that earlier ones
nearly explain are *straightened*: each is replaced by what the earlier ones leave of it, and the
pass is run again, until no column is weak. A column that straightens to mere rounding is
redundant. A well-conditioned H needs one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from app.core.features.design import Mixes
from app.core.table import Floats, Mask

# Values written with 15 digits, as spreadsheets write them, are off by less than this.
ROUNDING = 1e-14
# A column's amplification is how many times ε its pivot may be off. Past this, it is no pivot.
_USELESS = 1e11
_MAX_PASSES = 12
_PANEL = 48


@dataclass(frozen=True)
class Elimination:
    """A column that is not `kept` has a row of zeros in `r`."""

    r: Floats
    kept: Mask
    redundant: Mask
    amplification: Floats
    # Column j is the combination of columns that leaves of column j what the kept ones miss.
    leftovers: Floats

    def inverse(self) -> Floats:
        """R⁻¹ over the kept columns, and zero for the others."""
        return self.leftovers * np.divide(
            1, self.r.diagonal(), np.zeros(len(self.r)), where=self.kept
        )


@dataclass(frozen=True)
class Straightened:
    """Cross-products of H·`mix`, which is well conditioned, for each of some groups of rows."""

    grams: Floats
    mix: Floats | None
    # How much of each column may be rounding: as the features are judged, and as the last one is.
    noise: Floats
    whole: Elimination

    def unmixed(self, r: Floats) -> Floats:
        """R·mix⁻¹: the triangle of H, from that of H·mix."""
        if self.mix is None:
            return r
        return np.asarray(solve_triangular(self.mix, r.T, trans="T", unit_diagonal=True).T)


def straighten(
    grams: Floats, measure: Callable[[Mixes], Floats], noise: Floats, limit: float
) -> Straightened:
    """`grams` are H's own; `measure` passes again. Above `limit`, an amplification is weak."""
    mix: Floats | None = None
    redundant = np.zeros(grams.shape[1], np.bool_)
    for passes in range(1, _MAX_PASSES + 1):
        gram = grams[0] if len(grams) == 1 else grams.sum(axis=0)
        whole = eliminate(gram, mixed_noise(noise, mix), redundant)
        redundant = whole.redundant
        weak = ~redundant & (whole.amplification > limit)
        if not weak.any() or passes == _MAX_PASSES:
            break
        mix = np.eye(len(redundant)) if mix is None else mix
        mix[:, weak] = mix @ whole.leftovers[:, weak]
        grams = measure(as_mixes(mix))
    return Straightened(grams, mix, noise, whole)


def mixed_noise(noise: Floats, mix: Floats | None) -> Floats:
    return noise if mix is None else noise @ np.abs(mix)


def as_mixes(mix: Floats | None) -> Mixes:
    """The columns that `mix` changes, as `Design` takes them."""
    if mix is None:
        return None
    places = np.flatnonzero(np.count_nonzero(mix, axis=0) > 1)
    return (places, mix[:, places]) if len(places) else None


def eliminate(gram: Floats, noise: Floats, redundant: Mask) -> Elimination:
    """Cholesky in column order, passing over columns that are redundant or too weak to pivot on."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    redundant = redundant | (lengths <= np.append(noise[0, :-1], noise[1, -1]))
    lengths = np.where(lengths > 0, lengths, 1)
    unit = gram / lengths
    unit /= lengths[:, None]
    noise = noise / lengths
    found = _plainly(unit, noise, redundant) or _warily(unit, noise, redundant)
    r, leftovers = found.r, found.leftovers
    r *= lengths
    leftovers *= lengths
    leftovers /= lengths[:, None]
    return found


def _is_rounding(pivot: Floats, squared: Floats, blur: Floats) -> Mask:
    """Whether a leftover is within the noise, even if its pivot is off by all that it may be."""
    return np.asarray(np.sqrt(np.maximum(pivot, 0) + 1e-15 * squared) <= blur)


def _plainly(unit: Floats, noise: Floats, redundant: Mask) -> Elimination | None:
    """By LAPACK, when there is no new column to pass over."""
    skipped = np.flatnonzero(redundant)
    matrix = unit.T.copy(order="F")
    matrix[skipped], matrix[:, skipped], matrix[skipped, skipped] = 0, 0, 1
    r, failed = lapack.dpotrf(matrix, overwrite_a=True)
    if failed:
        return None
    inverse = lapack.dtrtri(r)[0]
    amplification = np.einsum("ij,ij->j", inverse, inverse)
    pivots = r.diagonal() ** 2
    if len(skipped):
        # Their parts along the kept columns that come before them.
        along = inverse.T @ unit[:, skipped]
        r[:, skipped] = along * (~redundant[:, None] & (np.arange(len(r))[:, None] < skipped))
    leftovers = np.multiply(inverse, np.sqrt(pivots), inverse)
    blurs = noise @ np.abs(leftovers)
    rounding = _is_rounding(pivots, amplification * pivots, np.append(blurs[0, :-1], blurs[1, -1]))
    if not (redundant | ((amplification < _USELESS) & ~rounding)).all():
        return None
    return Elimination(r, ~redundant, redundant, amplification, leftovers)


def _warily(unit: Floats, noise: Floats, redundant: Mask) -> Elimination:
    """Row by row. The identity rides along on the right, and so yields each column's leftover."""
    size = len(unit)
    rows = np.hstack([unit, np.eye(size)])
    leftovers, amplification = np.zeros((size, size)), np.zeros(size)
    kept, redundant = np.zeros(size, np.bool_), redundant.copy()
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        live = slice(start, size + start)
        rows[start:stop, live] -= rows[:start, start:stop].T @ rows[:start, live]
        for j in range(start, stop):
            row = rows[j, j : size + j + 1]
            row -= rows[start:j, j] @ rows[start:j, j : size + j + 1]
            pivot, leftover = row[0], row[size - j :]
            leftovers[j, : j + 1] = leftover
            squared = leftover @ leftover
            blur = noise[int(j == size - 1), : j + 1] @ np.abs(leftover)
            redundant[j] |= _is_rounding(pivot, squared, blur)
            amplification[j] = squared / pivot if pivot > 0 else np.inf
            kept[j] = not redundant[j] and amplification[j] < _USELESS
            row *= pivot**-0.5 if kept[j] else 0
    return Elimination(np.triu(rows[:, :size]), kept, redundant, amplification, leftovers.T)
