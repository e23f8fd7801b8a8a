"""Solves large positive semidefinite systems without forming or factoring their matrix."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from app.core.progress import Progress
from app.core.table import Floats

Operator: TypeAlias = Callable[[Floats], Floats]

# A banded Cholesky factor may have this many entries, and this bandwidth.
_MAX_BAND_VALUES = 20_000_000
_MAX_BAND = 1_000


def conjugate_gradients(
    times: Operator,
    preconditioner: Operator,
    right_side: Floats,
    guess: Floats,
    sizes: Floats,
    tolerances: Floats,
    max_iterations: int,
    progress: Progress,
) -> tuple[Floats, bool]:
    """Solves A·x = `right_side` by preconditioned conjugate gradients (Hestenes and Stiefel).

    With the residual r and z = `preconditioner`(r) ≈ A⁻¹r, each iteration is

        p ← z + p·(zᵀr)/(the previous zᵀr),   α = zᵀr / pᵀAp,   x ← x + αp,   r ← r − αAp.

    `times` multiplies by A, whose diagonal is at most `sizes`. All columns are solved at once, and
    a column stops when √Σ r²/size is within its tolerance. Returns x, and whether it converged.
    """
    inverse_sizes = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)
    x, residual = guess.copy(), right_side - times(guess) if guess.any() else right_side.copy()
    direction, previous_inner = np.zeros_like(x), np.ones(x.shape[1])
    active = np.ones(x.shape[1], np.bool_)
    for _ in range(max_iterations):
        active &= inverse_sizes @ residual**2 > tolerances**2
        if not active.any():
            return x, True
        progress(0)
        preconditioned = preconditioner(residual)
        inner = np.einsum("ij,ij->j", preconditioned, residual)
        direction = preconditioned + direction * np.where(active, inner / previous_inner, 0)
        image = times(direction)
        curvature, previous_inner = np.einsum("ij,ij->j", direction, image), inner
        # If A is singular, the residual may be rounding error that no step can remove.
        active &= curvature > 1e-14 * (sizes @ direction**2)
        step_sizes = np.where(active, inner / curvature, 0)
        x += direction * step_sizes
        residual -= image * step_sizes
    return x, False


def banded_inverse(matrix: sparse.csr_array, sizes: Floats) -> Operator | None:
    """Returns a banded Cholesky preconditioner, or None if the band would be too wide.

    The reverse Cuthill–McKee ordering brings the entries near the diagonal.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # Slow to import, and seldom needed.

    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places, entries = order.argsort(), matrix.tocoo()
    rows, columns = places[entries.row], places[entries.col]
    width = int((rows - columns).max(initial=0)) + 1
    if width > _MAX_BAND or width * len(order) > _MAX_BAND_VALUES:
        return None
    band, lower = np.zeros((width, len(order)), order="F"), rows >= columns
    band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
    # The matrix is singular, so its diagonal is raised slightly to let it factor.
    band[0] += np.where(sizes > 0, 1e-10 * sizes, 1)[order]
    factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
    if failed:
        return None
    return lambda vectors: np.asarray(lapack.dpbtrs(factor, vectors[order], lower=True)[0][places])
