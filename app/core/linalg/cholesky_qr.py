"""The triangle R with RᵀR = HᵀH, as exact as a QR of H, from passes of cross-products alone.

Cross-products lose twice the digits that the columns share. So the columns that earlier ones
nearly explain are orthogonalized: each is replaced by what the earlier ones leave of it, and the
pass is run again, until no column is weak. A column that shrinks to mere rounding is redundant.
A well-conditioned H needs one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from app.core.linalg.matrices import corner_of, padded
from app.core.linalg.reorthogonalization import Reorthogonalization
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
class Orthogonalized:
    """Each fold's cross-products of H·M, where the `reorthogonalization` M conditions H well."""

    grams: Floats
    reorthogonalization: Reorthogonalization
    # How much of each column may be rounding: as the features are judged, and as the last one is.
    noise: Floats
    whole: Elimination


def orthogonalize(
    grams: Floats,
    measure: Callable[[Reorthogonalization], Floats],
    noise: Floats,
    rows: int,
    limit: float,
) -> Orthogonalized:
    """`grams` are H's own; `measure` passes again. Above `limit`, an amplification is weak."""
    reorthogonalization, redundant = (
        Reorthogonalization.identity(grams.shape[1]),
        np.zeros(grams.shape[1], np.bool_),
    )
    for passes in range(1, _MAX_PASSES + 1):
        gram = grams[0] if len(grams) == 1 else grams.sum(axis=0)
        whole = eliminate(gram, reorthogonalization.blurred(noise), redundant, rows)
        redundant = whole.redundant
        weak = np.flatnonzero(~redundant & (whole.amplification > limit))
        if not len(weak) or passes == _MAX_PASSES:
            break
        reorthogonalization = reorthogonalization.then(
            Reorthogonalization(weak, whole.leftovers[:, weak])
        )
        grams = measure(reorthogonalization)
    return Orthogonalized(grams, reorthogonalization, noise, whole)


def eliminate(gram: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination:
    """Cholesky in column order, passing over columns that are redundant or too weak to pivot on.

    Once as many are kept as there are `rows`, they explain all the others.
    """
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    redundant = redundant | (lengths <= np.append(noise[0, :-1], noise[1, -1]))
    lengths = np.where(lengths > 0, lengths, 1)
    unit = gram / lengths
    unit /= lengths[:, None]
    noise = noise / lengths
    found = _plainly(unit, noise, redundant, rows) or _warily(unit, noise, redundant, rows)
    r, leftovers = found.r, found.leftovers
    r *= lengths
    leftovers *= lengths
    leftovers /= lengths[:, None]
    return found


def _is_rounding(pivot: Floats, squared: Floats, blur: Floats) -> Mask:
    """Whether a leftover is within the noise, even if its pivot is off by all that it may be."""
    return np.asarray(np.sqrt(np.maximum(pivot, 0) + 1e-15 * squared) <= blur)


def _plainly(unit: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination | None:
    """By LAPACK, when there is no new column to pass over."""
    kept = ~redundant & ((~redundant).cumsum() <= rows)
    if not kept.any():
        return None
    corner, failed = lapack.dpotrf(corner_of(unit, kept).T)
    if failed:
        return None
    inverse = lapack.dtrtri(corner)[0]
    amplification = np.zeros(len(unit))
    amplification[kept] = own = np.einsum("ij,ij->j", inverse, inverse)
    r = padded(corner, kept)
    if len(skipped := np.flatnonzero(~kept)):
        # Their parts along the kept columns that come before them.
        along = inverse.T @ unit[kept][:, skipped]
        r[np.ix_(kept, skipped)] = along * (np.flatnonzero(kept)[:, None] < skipped)
    pivots = corner.diagonal() ** 2
    leftovers = np.multiply(inverse, corner.diagonal(), inverse)
    sizes = np.abs(leftovers)
    blur = noise[0, kept] @ sizes
    blur[-1] = noise[int(kept[-1]), kept] @ sizes[:, -1]
    if not ((own < _USELESS) & ~_is_rounding(pivots, own * pivots, blur)).all():
        return None
    return Elimination(r, kept, redundant, amplification, padded(leftovers, kept))


def _warily(unit: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination:
    """Row by row. The identity rides along on the right, and so yields each column's leftover."""
    size = len(unit)
    work = np.hstack([unit, np.eye(size)])
    leftovers, amplification = np.zeros((size, size)), np.zeros(size)
    kept, redundant = np.zeros(size, np.bool_), redundant.copy()
    for j in range(size):
        start = j - j % _PANEL
        if j == start:
            panel, live = slice(start, min(start + _PANEL, size)), slice(start, size + start)
            work[panel, live] -= work[:start, panel].T @ work[:start, live]
        row = work[j, j : size + j + 1]
        row -= work[start:j, j] @ work[start:j, j : size + j + 1]
        pivot, leftover = row[0], row[size - j :]
        leftovers[j, : j + 1] = leftover
        squared = leftover @ leftover
        blur = noise[int(j == size - 1), : j + 1] @ np.abs(leftover)
        redundant[j] |= _is_rounding(pivot, squared, blur)
        amplification[j] = squared / pivot if pivot > 0 else np.inf
        kept[j] = not redundant[j] and amplification[j] < _USELESS
        row *= pivot**-0.5 if kept[j] else 0
        if np.count_nonzero(kept) == rows:
            work[j + 1 :] = 0
            break
    return Elimination(np.triu(work[:, :size]), kept, redundant, amplification, leftovers.T)
