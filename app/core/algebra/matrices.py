"""Plain linear algebra, with care for range, rank and zeros."""

import numpy as np
from scipy import sparse
from scipy.linalg import bandwidth, lapack

from app.core.table import Floats, Mask


def inverse_of(r: Floats, kept: Mask) -> Floats:
    """R⁻¹ over the kept columns, and zero for the others."""
    left_out, r = np.flatnonzero(~kept), np.array(r, order="F")
    r[:, left_out], r[left_out, left_out] = 0, 1
    inverse: Floats = lapack.dtrtri(r, overwrite_c=True)[0]
    inverse[left_out, left_out] = 0
    return inverse


def with_diagonal(rows: Floats, diagonal: Floats) -> Floats:
    """The triangle of `rows` with a diagonal matrix below them, sparing the zeros of both."""
    size = len(diagonal)
    if bandwidth(rows)[0]:
        rows = np.asarray(np.linalg.qr(rows, mode="r"))
    top = np.zeros((size, size), order="F")
    top[: len(rows)] = rows[:size]
    r: Floats = lapack.dtpqrt(size, min(size, 32), top, np.diag(diagonal).T, True, True)[0]
    return r


def product(left: Floats, right: Floats) -> Floats:
    """`left`·`right`. A change of coordinates is mostly zeros, and a large one is spared them."""
    if len(right) < 300 or np.count_nonzero(nonzero := right != 0) > right.size / 50:
        return left @ right
    places = np.divmod(np.flatnonzero(nonzero), right.shape[1])
    return np.asarray(left @ sparse.csc_array((right[places], places), right.shape))


def lengths_of(matrix: Floats, axis: int) -> Floats:
    """Euclidean lengths, also of vectors whose squares would overflow or vanish."""
    lengths: Floats = np.sqrt(np.einsum("ij,ij->" + "ji"[axis], matrix, matrix))
    unsafe = ~((lengths > 1e-140) & (lengths < 1e140))
    if unsafe.any():
        lengths[unsafe] = np.hypot.reduce(
            matrix.compress(unsafe, axis=1 - axis), axis=axis, initial=0
        )
    return lengths


def length(vector: Floats) -> float:
    return float(lengths_of(vector[None], 1)[0])


def solve_damped(matrix: Floats, vector: Floats) -> Floats:
    """Solves a positive semidefinite system, with a diagonal just large enough to factor it."""
    if not len(vector):
        return vector
    diagonal = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1)
    for damping in (1e-15, 1e-13, 1e-11, 1e-8, 1e-4):
        damped = matrix.T.copy(order="F")
        np.einsum("ii->i", damped)[:] += damping * diagonal
        _, solution, failed = lapack.dposv(damped, vector, overwrite_a=True)
        if not failed:
            return np.asarray(solution)
    return np.zeros_like(vector)
