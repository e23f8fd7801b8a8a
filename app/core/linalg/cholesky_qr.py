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
from scipy.linalg import blas, lapack

from app.core.linalg.matrices import times_triangle
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Mask

# Spreadsheets write 15 digits, so their values have a relative error below this.
ROUNDING = 1e-14
# A column's amplification is the relative error of its pivot, in units of the machine epsilon. If
# its residual on the earlier columns is Σ cᵢ·hᵢ, that is Σ (cᵢ·‖hᵢ‖)² / ‖Σ cᵢ·hᵢ‖², which grows
# with collinearity as a variance inflation factor does. Above this limit the pivot has too few
# correct digits to be used.
_MAX_AMPLIFICATION = 1e11
# Up to this amplification, another pass would change nothing in the first 13 digits.
STRICT_AMPLIFICATION = 1e3
_MAX_PASSES = 12
# Columns are processed in panels of this width, so that a panel stays in the processor's cache.
PANEL_COLUMNS = 64


@dataclass(frozen=True)
class Elimination:
    """A Cholesky factorization. A column that is not `kept` has a row of zeros in `r`."""

    r: Floats
    kept: Mask
    redundant: Mask
    amplification: Floats
    # `lost` has the length of each skipped column's residual, because `r` has no entry for it.
    lost: Floats
    # H times column j of this matrix is the residual of H's column j on the earlier kept columns.
    # The residual of a kept column is scaled to unit length, so those columns are R⁻¹.
    # The matrix is empty if `householder` found the factor.
    combinations: Floats

    def inverse(self) -> Floats:
        """Returns R⁻¹ over the kept columns, with zeros for the others."""
        return self.combinations if self.kept.all() else self.combinations * self.kept


@dataclass(frozen=True)
class Orthogonalized:
    """Each fold's cross-products of H·M, where the `reorthogonalization` M conditions H well."""

    # `grams` is empty if `householder` found the factor, as that forms no cross-products.
    grams: Floats
    reorthogonalization: Reorthogonalization
    # `noise` bounds each column's rounding error, so that a smaller residual counts as zero. Its
    # row 0 is used to test the features for redundancy, and row 1 to test the last column, which is
    # the target.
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
    reorthogonalization = Reorthogonalization.identity(grams.shape[1])
    redundant = np.zeros(grams.shape[1], np.bool_)
    for passes in range(1, _MAX_PASSES + 1):
        gram = grams[0] if len(grams) == 1 else grams.sum(axis=0)
        whole = eliminate(gram, reorthogonalization.propagate(noise), redundant, rows)
        redundant = whole.redundant
        unstable = np.flatnonzero(~redundant & (whole.amplification > limit))
        if not len(unstable) or passes == _MAX_PASSES:
            break
        residuals = whole.combinations[:, unstable] / whole.combinations[unstable, unstable]
        reorthogonalization = reorthogonalization.then(Reorthogonalization(unstable, residuals))
        grams = measure(reorthogonalization)
    return Orthogonalized(grams, reorthogonalization, noise, whole)


def eliminate(gram: Floats, noise: Floats, redundant: Mask, rows: int) -> Elimination:
    """Factors `gram` by Cholesky in column order, skipping redundant and ill-conditioned columns.

    The factorization is blocked and recursive. LAPACK factors a block of columns at once, and the
    block is halved only if one of them is unfit to be a pivot. The rank cannot exceed the number of
    `rows`, so no more columns than that are kept.
    """
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    redundant = redundant | (lengths <= np.append(noise[0, :-1], noise[1, -1]))
    r, combinations = np.zeros(gram.shape, order="F"), np.zeros(gram.shape, order="F")
    kept, (amplification, lost) = np.zeros(len(gram), np.bool_), np.zeros((2, len(gram)))
    # Each pending block has its first column, and its rows of the Schur complement from the
    # diagonal rightwards. They do not yet allow for the columns from `since` up to the block.
    pending = [(0, 0, gram.T)]
    while pending and (room := rows - np.count_nonzero(kept)):
        since, start, schur = pending.pop()
        count, stop = len(schur), start + len(schur)
        block = slice(start, stop)
        if since < start:
            above = r[since:start, block]
            schur = schur - above.T @ r[since:start, start:]
            combinations[:start, block] -= combinations[:start, since:start] @ above
        may_factor = count <= room and not redundant[block].any()
        if may_factor and (
            factored := _factor_block(schur[:, :count], combinations[:start, block], lengths, noise)
        ):
            triangle, inverse, amplification[block] = factored
            kept[block] = True
            if count == len(gram):
                return Elimination(triangle, kept, redundant, amplification, lost, inverse)
            r[block, block], combinations[:stop, block] = triangle, inverse
            r[block, stop:] = blas.dtrsm(1, triangle, schur[:, count:], trans_a=1)
        elif half := count // 2:
            pending += [(start, start + half, schur[half:, half:]), (start, start, schur[:half])]
        else:
            combinations[start, start], squared = 1, max(schur[0, 0], 0)
            [squared_terms], [is_noise] = _residual_errors(
                combinations[:stop, block], squared, lengths, noise
            )
            amplification[start] = squared_terms / squared if squared else np.inf
            redundant[start], lost[start] = redundant[start] or is_noise, squared**0.5
    return Elimination(r, kept, redundant, amplification, lost, combinations)


def _factor_block(
    corner: Floats, earlier: Floats, lengths: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """Returns a block's triangle, columns of R⁻¹ and amplifications, or None if a pivot is unfit.

    `earlier` has the coefficients of the earlier columns in the block's residuals on them.
    """
    triangle, failed = lapack.dpotrf(corner)
    if failed:
        return None
    inverse = lapack.dtrtri(triangle)[0]
    if len(earlier):
        inverse = np.vstack([blas.dtrsm(1, triangle, earlier, side=1), inverse])
    amplification, is_noise = _residual_errors(inverse, 1, lengths, noise)
    is_usable = amplification.max() < _MAX_AMPLIFICATION and not is_noise.any()
    return (triangle, inverse, amplification) if is_usable else None


def _residual_errors(
    combinations: Floats, squared: float, lengths: Floats, noise: Floats
) -> tuple[Floats, Mask]:
    """Measures the rounding error of some residuals H·c, whose squared length is `squared`.

    Each c is a column of `combinations`, which holds the last columns of an upper triangle. Returns
    Σ (cᵢ·‖hᵢ‖)², which is the amplification times `squared`, and whether the residual is within the
    `noise` of its columns, Σ |cᵢ|·noiseᵢ. That test first adds to `squared` its own largest error,
    so that a real residual is never taken for noise.
    """
    height, count = combinations.shape
    terms, rounding = np.empty(count), np.empty(count)
    for start in range(0, count, PANEL_COLUMNS):
        panel = slice(start, start + PANEL_COLUMNS)
        sizes = np.abs(combinations[: height - count + panel.stop, panel])
        rounding[panel] = noise[0, : len(sizes)] @ sizes
        sizes *= lengths[: len(sizes), None]
        terms[panel] = np.einsum("ij,ij->j", sizes, sizes)
    if height == len(lengths):
        rounding[-1] = noise[1] @ np.abs(combinations[:, -1])
    return terms, np.sqrt(squared + 1e-15 * terms) <= rounding


def thin_qr(tall: Floats) -> tuple[Floats, Floats]:
    """Returns Q and R for a matrix in memory. Cholesky QR is the quicker, where it is as exact."""
    gram, size = tall.T @ tall, tall.shape[1]
    lengths = np.sqrt(gram.diagonal())
    factored = _factor_block(gram, gram[:0], lengths, np.zeros((2, size))) if size else None
    if factored is None or factored[2].max() > STRICT_AMPLIFICATION:
        return np.linalg.qr(tall)
    return times_triangle(tall, factored[1]), factored[0]
