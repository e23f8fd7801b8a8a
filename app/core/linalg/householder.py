"""Householder QR, which finds an R factor that is exact in every column, even an aliased one.

With fewer rows than columns, it also takes far less work than forming HᵀH would.
"""

import numpy as np
from scipy.linalg import lapack

from app.core.linalg.cholesky_qr import PANEL_COLUMNS, Elimination, Orthogonalized
from app.core.linalg.matrices import lengths_of
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats

# An exact dependency leaves a residual below this many times the column's own rounding.
_MOST_LOST = 100


def loses_residuals(orthogonalized: Orthogonalized, noise: Floats) -> bool:
    """Whether Cholesky QR has skipped a feature whose residual a penalized fit would use.

    Where features vary smoothly, as in a spectrum, the earlier ones explain a later one only with
    huge coefficients, and the rounding of those hides a real residual.
    """
    return bool((orthogonalized.whole.lost[:-1] > _MOST_LOST * noise[0, :-1]).any())


def compressed(*pieces: Floats) -> Floats:
    """Joins pieces of Hᵀ, and replaces them with their Rᵀ if that is smaller (tall-skinny QR)."""
    columns = np.hstack(pieces)
    is_tall = columns.shape[1] > len(columns)
    return np.asarray(np.linalg.qr(columns.T, mode="r")).T if is_tall else columns


def householder(columns: Floats, noise: Floats) -> Orthogonalized:
    """Factors H in column order, given Hᵀ as `columns`.

    A column is skipped only if its residual on the earlier ones is within its own `noise`. So RᵀR
    is HᵀH to the last digits however collinear H is, though the rank may come out too high.
    """
    # Each panel's reflections turn `work` from Hᵀ into Rᵀ, in place.
    work, (size, rows) = np.array(columns, order="F"), columns.shape
    kept, start = np.zeros(size, np.bool_), 0
    bounds = np.append(noise[0, :-1], noise[1, -1])
    while (rank := np.count_nonzero(kept)) < rows and start < size:
        panel = slice(start, start + PANEL_COLUMNS)
        is_new = lengths_of(work[panel, rank:], 1) > bounds[panel]
        new = start + np.flatnonzero(is_new)[: rows - rank]
        if not len(new):
            start = panel.stop
            continue
        # LAPACK returns a panel's reflections in the compact WY form, Q = I − V·T·Vᵀ.
        reflectors, t_factor, _ = lapack.dgeqrt(len(new), work[new, rank:].T)
        # A column may also depend on others of its panel. The next panel then starts with it.
        is_independent = np.abs(reflectors.diagonal()) > bounds[new]
        count = 1 + int(np.append(is_independent[1:], False).argmin())
        block_reflector = reflectors[:, :count], t_factor[:count, :count]
        work[:, rank:] = lapack.dgemqrt(
            *block_reflector, work[:, rank:], side="R", overwrite_c=True
        )[0]
        kept[new[:count]], start = True, new[count - 1] + 1

    r = np.zeros((size, size))
    for row, place in zip(work.T, np.flatnonzero(kept), strict=False):
        np.multiply(row[place:], np.sign(row[place]), r[place, place:])
    whole = Elimination(r, kept, ~kept, np.zeros(size), np.zeros(size), np.empty((0, 0)))
    return Orthogonalized(np.empty((0, 0, 0)), Reorthogonalization.identity(size), noise, whole)
