"""All that least squares needs to know of the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Rows
from app.core.design.basis import Basis
from app.core.design.design import Design
from app.core.design.finite import non_finite
from app.core.design.response import Response
from app.core.design.variables import locate
from app.core.formula.expressions import Constant
from app.core.formula.factors import Number
from app.core.formula.terms import INTERCEPT, Term, single
from app.core.linalg.cholesky_qr import (
    ROUNDING,
    Elimination,
    Orthogonalized,
    eliminate,
    orthogonalize,
)
from app.core.linalg.matrices import Matrix, compact, inverse_of, length
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Mask

SMALL = 2_000_000


def is_small(rows: float, width: int) -> bool:
    """With so few values in H another pass costs next to nothing, so every digit is pursued."""
    return rows * width <= SMALL


@dataclass(frozen=True)
class RFactor:
    """The R factor of a QR factorization of the weighted [H y].

    For any coefficients w, the weighted sum of squared errors is

        ‖`r`·w − `z`‖² + `residual_norm`².
    """

    r: Floats
    z: Floats
    residual_norm: float
    # R⁻¹ over the kept features, so that (HᵀH)⁻¹ = R⁻¹R⁻ᵀ; zero for the others.
    inverse: Floats
    # The features that earlier ones do not explain; the others have a row of zeros in `r`.
    kept: Mask
    # How large each feature must be to be more than rounding; infinite for one that is not offered.
    noise: Floats
    # The kept features of H·shear are well conditioned.
    reorthogonalization: Reorthogonalization
    rows: int
    weight: float

    @property
    def small(self) -> bool:
        return is_small(self.rows, len(self.z))

    @property
    def kept_rows(self) -> Floats:
        """`r` without its rows of zeros, of which there are many when features outnumber rows."""
        return self.r if self.kept.all() else self.r[self.kept]

    def rows_in(self, coordinates: Matrix) -> Floats:
        """`kept_rows`, over the θ that `coordinates` take to coefficients."""
        return np.asarray(self.kept_rows @ compact(coordinates))

    @property
    def solution(self) -> Floats:
        """The least-squares coefficients (HᵀH)⁻¹Hᵀy, which are R⁻¹z."""
        return self.inverse @ self.z

    @property
    def least_cost(self) -> float:
        return self.cost(self.residual_norm)

    def cost(self, error: float) -> float:
        """J, from the square root of the sum of squared errors, whose square could overflow."""
        return error / self.weight * error / 2

    def spread(self, centred: bool) -> float:
        """The square root of the response's sum of squares."""
        return length(np.append(self.z[centred:], self.residual_norm))

    def baseline_cost(self, centred: bool) -> float:
        """The cost of a model that knows only the mean."""
        return self.cost(self.spread(centred))

    def error(self, shifted: Floats) -> float:
        """The square root of the weighted sum of squared errors."""
        return length(np.append(self.r @ shifted - self.z, self.residual_norm))

    def leading(self, width: int) -> "RFactor":
        """The summary that the first `width` features alone would have."""
        first = np.arange(len(self.z)) < width
        residual_norm = length(np.append(self.z[width:], self.residual_norm))
        r, z, kept = self.r * first, self.z * first, self.kept & first
        return replace(
            self,
            inverse=self.inverse * first,
            r=r,
            z=z,
            residual_norm=residual_norm,
            kept=kept,
            noise=np.where(first, self.noise, np.inf),
        )


@dataclass(frozen=True)
class FoldProducts:
    """The cross-products of [H y] in each fold; a plain pass has one fold."""

    orthogonalized: Orthogonalized
    # As it was shifted and scaled for the pass.
    y: Number
    rows: Floats
    weights: Floats

    @cached_property
    def whole(self) -> RFactor:
        return self._r_factor(self.orthogonalized.whole, self.rows.sum(), self.weights.sum())

    @cached_property
    def _earlier(self) -> Floats:
        """For each fold, the sum of those before it."""
        grams = self.orthogonalized.grams
        earlier = np.zeros_like(grams)
        grams[:-1].cumsum(axis=0, out=earlier[1:])
        return earlier

    @cached_property
    def _later(self) -> Floats:
        """A total less the fold would cancel digits."""
        grams = self.orthogonalized.grams
        later = np.zeros_like(grams)
        grams[:0:-1].cumsum(axis=0, out=later[-2::-1])
        return later

    def without(self, fold: int, or_later: bool = False) -> RFactor | None:
        """None if some feature rests on what is left out, as a level that only it has does."""
        own, places = self.orthogonalized, np.arange(len(self.rows))
        others = places < fold if or_later else places != fold
        gram = self._earlier[fold] if or_later else self._earlier[fold] + self._later[fold]
        rows, noise = int(self.rows[others].sum()), own.reorthogonalization.blurred(own.noise)
        found = eliminate(gram, noise, own.whole.redundant, rows)
        kept = own.whole.kept[:-1]
        if (found.kept[:-1] != kept).any() or (found.amplification[:-1][kept] > 2e6).any():
            return None
        return self._r_factor(found, rows, self.weights[others].sum())

    def losses(self, fold: int, shifted: Floats) -> Floats:
        """Half the sum of squared errors on one fold, for each row of coefficients."""
        centre, scale = self.y.centre, self.y.scale
        # Each model's errors, as a column over [H y].
        errors = np.vstack([-shifted.T * scale, np.ones(len(shifted))])
        errors[0] = -(shifted[:, 0] - centre) * scale
        errors = self.orthogonalized.reorthogonalization.solve(errors)
        squares = np.einsum("ij,ij->j", errors, self.orthogonalized.grams[fold] @ errors)
        return np.asarray(np.maximum(squares, 0) / scale / scale / 2)

    def _r_factor(self, found: Elimination, rows: float, weight: float) -> RFactor:
        own = self.orthogonalized
        r = own.reorthogonalization.undo(found.r)
        z = r[:, -1] / self.y.scale
        z[0] += self.y.centre * r[0, 0]
        reorthogonalization, kept = own.reorthogonalization.leading(len(r) - 1), found.kept[:-1]
        if not kept[reorthogonalization.places].any():
            reorthogonalization = Reorthogonalization.identity(len(kept))
        return RFactor(
            r[:-1, :-1],
            z[:-1],
            float(z[-1]),
            inverse_of(r[:-1, :-1], kept)
            if reorthogonalization.changes
            else found.inverse()[:-1, :-1],
            kept,
            own.noise[0, :-1],
            reorthogonalization,
            int(rows),
            float(weight),
        )


def factorize(
    basis: Basis,
    response: Response,
    rows: Rows,
    sample: Sample,
    folds: int = 1,
    rounded: Mapping[str, float] | None = None,
) -> FoldProducts:
    """With `folds`, the rows must come sorted by fold. `rounded` inputs are good only to that
    share of their size.

    Least squares needs no more than this. Other families take their rank and their coordinates from
    it, and their start: for them y is all ones, whose fit is how the features make a constant.
    """
    fitted = response.less_offset if response.family.quadratic else Constant(1.0)
    [variable] = locate([fitted], sample.frame, sample.rows, 1)
    y = variable.shifted if basis.terms[0] == INTERCEPT else variable.plain
    terms = [*basis.terms, single(y, "y")]
    rows_first = rows.during(rows.progress.between(0, 0.8))
    grams, sizes, weights = _cross_products(terms, None, response, rows_first, folds)
    lengths = np.sqrt(np.einsum("kjj->j", grams))
    if not np.isfinite(lengths).all():
        raise non_finite([*basis.terms, *response.terms], rows_first)

    def again(reorthogonalization: Reorthogonalization) -> Floats:
        return _cross_products(terms, reorthogonalization, response, rows, folds)[0]

    count = int(sizes.sum())
    # With few rows, the later features are known only by their parts along the kept ones.
    limit = 1e3 if is_small(count, basis.width) or count <= basis.width else 1e6
    # A fit is called perfect only if what it misses is within the rounding of this very pass.
    noise = np.array([ROUNDING * basis.rounding(lengths), 1e-15 * lengths])
    if rounded:
        shares = [sum(rounded.get(name, 0) for name in one.inputs) for one in basis.terms]
        widths = [term.width for term in basis.terms]
        degrees = [len(term.factors) for term in basis.terms]
        noise[0, :-1] += np.multiply(shares, degrees).repeat(widths) * lengths[:-1]
    orthogonalized = orthogonalize(grams, again, noise, count, limit)
    return FoldProducts(orthogonalized, y, sizes, weights)


def _cross_products(
    terms: list[Term],
    reorthogonalization: Reorthogonalization | None,
    response: Response,
    rows: Rows,
    folds: int,
) -> tuple[Floats, Floats, Floats]:
    """For each fold: the weighted cross-products, the number of rows, and their weight."""
    design = Design(terms, reorthogonalization)

    def measure(batch: Batch) -> list[Floats]:
        block, weights = design.block_in_place(batch), response.weights_of(batch)
        if batch.folds is None:
            return [np.array([block.size], float), *block.cross_products(weights)]
        ends = batch.folds.searchsorted(np.arange(folds + 1))
        pieces = [np.diff(ends).astype(float)]
        for fold in map(slice, ends, ends[1:]):
            pieces += block.take(fold).cross_products(None if weights is None else weights[fold])
        return pieces

    sizes, *pieces = rows.total(lambda batch: map(measure, batch.split(design.rows_in_place)))
    grams = design.grams(pieces)
    # Each fold's first piece starts with the weighted sum of the ones.
    weights = np.array([piece[0, 0] for piece in pieces[:: len(pieces) // folds]])
    return (grams[0][None] if folds == 1 else np.array(grams)), sizes, weights
