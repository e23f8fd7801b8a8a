"""Large positive semidefinite systems, solved without forming or factoring their matrix."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from app.core.progress import Progress
from app.core.table import Floats

Operator: TypeAlias = Callable[[Floats], Floats]

# Of a banded factor: its entries, and its width.
_MAX_BAND_VALUES = 20_000_000
_MAX_BAND = 1_000


def conjugate_gradients(
    times: Operator,
    inverse: Operator,
    wanted: Floats,
    guess: Floats,
    sizes: Floats,
    tolerances: Floats,
    most: int,
    progress: Progress,
) -> tuple[Floats, bool]:
    """x with `times`(x) = `wanted`, for all columns at once; and whether `most` steps sufficed.

    `inverse` roughly undoes `times`, whose diagonal is at most `sizes`. A column is done when its
    residual r has √Σ r²/size within its tolerance.
    """
    shares = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)
    x, residual = guess.copy(), wanted - times(guess) if guess.any() else wanted.copy()
    direction, last = np.zeros_like(x), np.ones(x.shape[1])
    active = np.ones(x.shape[1], np.bool_)
    for _ in range(most):
        active &= shares @ residual**2 > tolerances**2
        if not active.any():
            return x, True
        progress(0)
        step = inverse(residual)
        agreement = np.einsum("ij,ij->j", step, residual)
        direction = step + direction * np.where(active, agreement / last, 0)
        image = times(direction)
        curvature, last = np.einsum("ij,ij->j", direction, image), agreement
        # Where the matrix is singular, what is left may be rounding that no step can remove.
        active &= curvature > 1e-14 * (sizes @ direction**2)
        rates = np.where(active, agreement / curvature, 0)
        x += direction * rates
        residual -= image * rates
    return x, False


def banded_inverse(matrix: sparse.csr_array, sizes: Floats) -> Operator | None:
    """Nearly the inverse, if some order of the rows keeps the entries near the diagonal."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # Slow to import, and seldom needed.

    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places, entries = order.argsort(), matrix.tocoo()
    rows, columns = places[entries.row], places[entries.col]
    width = int((rows - columns).max(initial=0)) + 1
    if width > _MAX_BAND or width * len(order) > _MAX_BAND_VALUES:
        return None
    band, lower = np.zeros((width, len(order)), order="F"), rows >= columns
    band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
    # The matrix is singular.
    band[0] += np.where(sizes > 0, 1e-10 * sizes, 1)[order]
    factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
    if failed:
        return None
    return lambda vectors: np.asarray(lapack.dpbtrs(factor, vectors[order], lower=True)[0][places])
