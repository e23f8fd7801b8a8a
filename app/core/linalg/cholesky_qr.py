"""Cholesky QR with re-orthogonalization (CholeskyQR2): finds the triangle R with RᵀR = HᵀH.

It needs only cross-products, which add up over blocks of rows, and is as exact as a QR of H.

Forming HᵀH squares the condition number. So each column that earlier columns nearly explain is
replaced by its residual on them, and the cross-products are computed again. This repeats until no
column is ill conditioned. A column whose residual is only rounding error is redundant. A
well-conditioned H needs one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Mask

# Spreadsheets write 15 digits, so their values have a relative error below this.
ROUNDING = 1e-14
# A column's amplification is its pivot's relative error, in units of the machine epsilon. A column
# with more amplification than this is not used as a pivot.
_MAX_AMPLIFICATION = 1e11
_MAX_PASSES = 12
_PANEL_ROWS = 48


@dataclass(frozen=True)
class Elimination:
    """A Cholesky factorization. A column that is not `kept` has a row of zeros in `r`."""

    r: Floats
    kept: Mask
    redundant: Mask
    amplification: Floats
    # H times column j of this matrix is the residual of H's column j on the earlier kept columns.
    combinations: Floats

    def inverse(self) -> Floats:
        """Returns R⁻¹ over the kept columns, with zeros for the others."""
        return self.combinations * np.divide(
            1, self.r.diagonal(), np.zeros(len(self.r)), where=self.kept
        )


@dataclass(frozen=True)
class Orthogonalized:
    """Each fold's cross-products of H·M, where the `reorthogonalization` M conditions H well."""

    grams: Floats
    reorthogonalization: Reorthogonalization
    # This bounds each column's rounding error. Row 0 is used to test the features for redundancy,
    # and row 1 to test the last column, which is the target.
    noise: Floats
    whole: Elimination


def orthogonalize(
    grams: Floats,
    measure: Callable[[Reorthogonalization], Floats],
    noise: Floats,
    rows: int,
    limit: float,
) -> Orthogonalized:
    """Re-orthogonalizes the columns of H until no amplification is above `limit`.

    `grams` holds each fold's HᵀH. `measure` makes another pass, and returns those of H·M for a
    given M.
    """
    reorthogonalization, redundant = (
        Reorthogonalization.identity(grams.shape[1]),
        np.zeros(grams.shape[1], np.bool_),
    )
    for passes in range(1, _MAX_PASSES + 1):
        gram = grams[0] if len(grams) == 1 else grams.sum(axis=0)
        whole = eliminate(gram, reorthogonalization.propagate(noise), redundant, rows)
        redundant = whole.redundant
        weak = np.flatnonzero(~redundant & (whole.amplification > limit))
        if not len(weak) or passes == _MAX_PASSES:
            break
        reorthogonalization = reorthogonalization.then(
            Reorthogonalization(weak, whole.combinations[:, weak])
        )
        grams = measure(reorthogonalization)
    return Orthogonalized(grams, reorthogonalization, noise, whole)


def eliminate(gram: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination:
    """Factors `gram` by Cholesky in column order, skipping redundant and ill-conditioned columns.

    The rank cannot exceed the number of `rows`, so no more columns than that are kept.
    """
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    redundant = redundant | (lengths <= np.append(noise[0, :-1], noise[1, -1]))
    lengths = np.where(lengths > 0, lengths, 1)
    scaled_gram = gram / lengths
    scaled_gram /= lengths[:, None]
    noise = noise / lengths
    found = _pivot_in_order(scaled_gram, noise, redundant, rows)
    r, combinations = found.r, found.combinations
    r *= lengths
    combinations *= lengths
    combinations /= lengths[:, None]
    return found


def _pivot_in_order(scaled_gram: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination:
    """Computes a left-looking blocked Cholesky factorization of a matrix with a unit diagonal.

    The row operations are also applied to an identity matrix on the right. Its row j then holds the
    combination c for which H·c is the residual of column j, and the amplification is ‖c‖² / pivot.
    """
    size = len(scaled_gram)
    work = np.hstack([scaled_gram, np.eye(size)])
    combinations, amplification = np.zeros((size, size)), np.zeros(size)
    kept, redundant = np.zeros(size, np.bool_), redundant.copy()
    for j in range(size):
        start = j - j % _PANEL_ROWS
        if j == start:
            panel, live = slice(start, min(start + _PANEL_ROWS, size)), slice(start, size + start)
            work[panel, live] -= work[:start, panel].T @ work[:start, live]
        row = work[j, j : size + j + 1]
        row -= work[start:j, j] @ work[start:j, j : size + j + 1]
        pivot, combination = row[0], row[size - j :]
        combinations[j, : j + 1] = combination
        squared = combination @ combination
        rounding = noise[int(j == size - 1), : j + 1] @ np.abs(combination)
        # The residual must be within the noise even if the pivot is off by all its own rounding.
        redundant[j] |= (max(pivot, 0) + 1e-15 * squared) ** 0.5 <= rounding
        amplification[j] = squared / pivot if pivot > 0 else np.inf
        kept[j] = not redundant[j] and amplification[j] < _MAX_AMPLIFICATION
        row *= pivot**-0.5 if kept[j] else 0
        if np.count_nonzero(kept) == rows:
            work[j + 1 :] = 0
            break
    return Elimination(np.triu(work[:, :size]), kept, redundant, amplification, combinations.T)
