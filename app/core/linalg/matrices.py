"""Matrix helpers that avoid overflow, allow for lost rank and exploit zeros."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import bandwidth, blas, block_diag, lapack

from app.core.table import Floats, Ints, Mask

# A `Matrix` is a dense array, or a sparse one if it is large and mostly zeros. `@` takes both.
Matrix: TypeAlias = Any
_LARGE = 300


def compact(matrix: Matrix) -> Matrix:
    """Converts a large matrix that is mostly zeros to sparse form, which makes products cheaper."""
    if sparse.issparse(matrix) or len(matrix) < _LARGE:
        return matrix
    if np.count_nonzero(nonzero := matrix != 0) > matrix.size / 20:
        return matrix
    places = np.divmod(np.flatnonzero(nonzero), matrix.shape[1])
    return sparse.csc_array((matrix[places], places), matrix.shape)


def diagonal(values: Floats, columns: Mask | slice = slice(None)) -> Matrix:
    whole: Matrix
    whole = np.diag(values) if len(values) < _LARGE else sparse.diags_array(values, format="csc")
    return whole[:, columns]


def with_first_row(matrix: Matrix, row: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.vstack([row, matrix[1:]])
    return sparse.vstack([sparse.csr_array(row[None]), matrix[1:]], format="csc")


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def indicators(codes: Ints, width: int, values: Floats | None = None) -> sparse.csr_array:
    """Returns a sparse matrix whose row i holds `values[i]`, or 1, in column `codes[i]`."""
    values = np.ones(len(codes)) if values is None else values
    starts = np.arange(len(codes) + 1, dtype=codes.dtype)
    return sparse.csr_array((values, codes, starts), (len(codes), width))


def repeated(block: Matrix, times: int) -> Matrix:
    """Returns the block-diagonal matrix that has `times` copies of the block."""
    if times == 1:
        return block
    blocks = [block] * times
    if sparse.issparse(block):
        return sparse.block_diag(blocks, "csc")
    return compact(block_diag(*blocks))


def principal_submatrix(matrix: Floats, kept: Mask) -> Floats:
    """Returns the principal submatrix of the `kept` rows and columns."""
    return matrix if kept.all() else matrix[kept].compress(kept, axis=1)


def padded(submatrix: Floats, kept: Mask) -> Floats:
    """Undoes `principal_submatrix`, with zeros in the rows and columns that were not kept."""
    if kept.all():
        return submatrix
    matrix = np.zeros((len(kept), len(kept)))
    matrix[np.ix_(kept, kept)] = submatrix
    return matrix


def inverse_of(r: Floats, kept: Mask) -> Floats:
    """Returns R⁻¹ over the kept columns, with zeros for the others."""
    return (
        padded(lapack.dtrtri(principal_submatrix(r, kept))[0], kept)
        if kept.any()
        else np.zeros_like(r)
    )


def times_triangle(matrix: Matrix, upper: Floats) -> Floats:
    """Returns `matrix` @ `upper`, without multiplying the triangle's zeros."""
    if not isinstance(matrix, np.ndarray):
        return np.asarray(matrix @ upper)
    return np.asarray(blas.dtrmm(1, upper, matrix.T, trans_a=1).T)


def stacked_r_factor(top: Floats, bottom: Matrix) -> Floats:
    """Returns the R factor of [`top`; `bottom`], by LAPACK's triangular-pentagonal QR."""
    bottom, size = dense(bottom), top.shape[1]
    if bandwidth(top)[0]:
        top = np.asarray(np.linalg.qr(top, mode="r"))
    square = np.zeros((size, size), order="F")
    square[: len(top)] = top[:size]
    triangular = 0 if bandwidth(bottom)[0] else min(bottom.shape)
    r: Floats = lapack.dtpqrt(triangular, min(size, 32), square, bottom, True)[0]
    return r


def lengths_of(matrix: Floats, axis: int) -> Floats:
    """Returns Euclidean norms, even of vectors whose squares would overflow or underflow."""
    lengths: Floats = np.sqrt(np.einsum("ij,ij->" + "ji"[axis], matrix, matrix))
    if lengths.size and not 1e-140 < lengths.min() <= lengths.max() < 1e140:
        unsafe = ~((lengths > 1e-140) & (lengths < 1e140))
        vectors = matrix[unsafe] if axis else matrix.T[unsafe]
        lengths[unsafe] = np.hypot.reduce(vectors, axis=1, initial=0) if vectors.any() else 0
    return lengths


def product_lengths(left: Matrix, right: Floats) -> Floats:
    """Returns the norms of the rows of `left` @ `right`. A row with one entry needs no product."""
    if len(right) < _LARGE:
        return lengths_of(left @ right, 1)
    rows = sparse.csr_array(left)
    has_one_entry = np.diff(rows.indptr) == 1
    entries, lengths = rows.indptr[:-1][has_one_entry], np.empty(len(has_one_entry))
    lengths[has_one_entry] = lengths_of(right, 1)[rows.indices[entries]] * np.abs(
        rows.data[entries]
    )
    if (others := np.flatnonzero(~has_one_entry)).size:
        # A sparse product would first copy `right`, which takes longer than a few dense rows do.
        few = len(others) <= 8
        lengths[others] = lengths_of((dense(rows[others]) if few else rows[others]) @ right, 1)
    return lengths


def length(vector: Floats) -> float:
    """Returns a vector's Euclidean norm, even if its squares would overflow or underflow."""
    size = math.sqrt(np.einsum("i,i", vector, vector))
    return size if 1e-140 < size < 1e140 else float(lengths_of(vector[None], 1)[0])


def factor_damped(matrix: Floats) -> Callable[[Floats], Floats]:
    """Factors a positive semidefinite matrix by `damped_cholesky`, and returns its solver."""
    return partial(solve_factored, damped_cholesky(matrix)[0])


def damped_cholesky(
    matrix: Floats, damping: float = 1e-15, added: Floats | float = 0.0
) -> tuple[Floats | None, float]:
    """Returns the upper Cholesky factor of `matrix` + diag(`added`), and the damping it needed.

    Rounding can leave a semidefinite matrix slightly indefinite, so its diagonal is raised by the
    share `damping`, and by more until it factors. The factor is None if no small share is enough.
    """
    sizes = np.where(matrix.diagonal() > 0, matrix.diagonal(), np.equal(added, 0))
    while len(matrix) and damping < 1e-2:
        damped = matrix.T.copy(order="F")
        np.einsum("ii->i", damped)[:] += damping * sizes + added
        factor, failed = lapack.dpotrf(damped, overwrite_a=True)
        if not failed:
            return factor, damping
        damping *= 16
    return None, damping


def solve_factored(factor: Floats | None, vector: Floats) -> Floats:
    """Solves a system from its `damped_cholesky` factor. With no factor, the answer is zero."""
    return np.zeros_like(vector) if factor is None else np.asarray(lapack.dpotrs(factor, vector)[0])


def solve_damped(matrix: Floats, vector: Floats) -> Floats:
    return factor_damped(matrix)(vector)
