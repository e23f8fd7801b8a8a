"""Reduces the rows to an R factor, which is a sufficient statistic for least squares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from app.core.data.batches import Batch, Sample
from app.core.data.rows import Rows
from app.core.design.basis import Basis
from app.core.design.design import Design, block_rows_for
from app.core.design.finite import non_finite
from app.core.design.response import Response
from app.core.design.variables import locate
from app.core.formula.expressions import Constant
from app.core.formula.factors import Number
from app.core.formula.terms import INTERCEPT, single
from app.core.linalg.cholesky_qr import (
    ROUNDING,
    STRICT_AMPLIFICATION,
    Elimination,
    Orthogonalized,
    eliminate,
    orthogonalize,
)
from app.core.linalg.householder import compressed, householder, loses_residuals
from app.core.linalg.matrices import Matrix, compact, inverse_of, length
from app.core.linalg.reorthogonalization import Reorthogonalization
from app.core.table import Floats, Mask

SMALL_VALUES = 2_000_000
_JOINED_ROWS = 3_000


def is_small(rows: float, width: int) -> bool:
    """Whether H is so small that extra passes for the last digits cost almost nothing."""
    return rows * width <= SMALL_VALUES


@dataclass(frozen=True)
class RFactor:
    """The R factor of a QR factorization of the weighted [H y].

    For any coefficients w, the weighted sum of squared errors is

        ‖`r`·w − `z`‖² + `residual_norm`².
    """

    r: Floats
    z: Floats
    residual_norm: float
    # The factorization sometimes yields R⁻¹ on the way, which saves `inverse` the work.
    known_inverse: Floats | None
    # A feature is kept if earlier ones do not explain it. The others have a row of zeros in `r`.
    kept: Mask
    # A feature whose norm is below its `noise` is only rounding error. The noise is infinite for
    # the features that `leading` has excluded.
    noise: Floats
    # The re-orthogonalization is a matrix M such that H·M is well conditioned in the kept features.
    reorthogonalization: Reorthogonalization
    rows: int
    weight: float

    @property
    def small(self) -> bool:
        return is_small(self.rows, len(self.z))

    @cached_property
    def inverse(self) -> Floats:
        """R⁻¹ over the kept features, so (HᵀH)⁻¹ = R⁻¹R⁻ᵀ. It is zero for the others."""
        return inverse_of(self.r, self.kept) if self.known_inverse is None else self.known_inverse

    @cached_property
    def kept_rows(self) -> Floats:
        """`r` without its rows of zeros, of which there are many when features outnumber rows."""
        return self.r if self.kept.all() else self.r[self.kept]

    def rows_in(self, coordinates: Matrix) -> Floats:
        """Returns the factor for the parameters θ in w = `coordinates`·θ."""
        return np.asarray(self.kept_rows @ compact(coordinates))

    @property
    def solution(self) -> Floats:
        """The least-squares coefficients (HᵀH)⁻¹Hᵀy, which are R⁻¹z."""
        return self.inverse @ self.z

    @property
    def least_cost(self) -> float:
        return self.cost(self.residual_norm)

    def cost(self, error: float) -> float:
        """Returns the cost J = `error`² / (2·weight), in an order that avoids overflow."""
        return error / self.weight * error / 2

    def spread(self, centred: bool) -> float:
        """Returns the square root of the response's total sum of squares, centred or not."""
        return length(np.append(self.z[centred:], self.residual_norm))

    def baseline_cost(self, centred: bool) -> float:
        """Returns the cost of the null model, which predicts the mean if `centred` and else 0."""
        return self.cost(self.spread(centred))

    def error(self, shifted: Floats) -> float:
        """Returns the square root of the weighted sum of squared errors of these coefficients."""
        return length(np.append(self.kept_rows @ shifted - self.z[self.kept], self.residual_norm))

    def leading(self, width: int) -> "RFactor":
        """Returns the R factor of the first `width` features alone."""
        first = np.arange(len(self.z)) < width
        residual_norm = length(np.append(self.z[width:], self.residual_norm))
        r, z, kept = self.r * first, self.z * first, self.kept & first
        return replace(
            self,
            known_inverse=self.inverse * first,
            r=r,
            z=z,
            residual_norm=residual_norm,
            kept=kept,
            noise=np.where(first, self.noise, np.inf),
        )


@dataclass(frozen=True)
class FoldProducts:
    """The cross-products of [H y] in each fold. Without cross-validation there is one fold."""

    orthogonalized: Orthogonalized
    # The pass centred and scaled the target, and `y` records how, so that both can be undone.
    y: Number
    rows: Floats
    weights: Floats

    @cached_property
    def whole(self) -> RFactor:
        return self._r_factor(self.orthogonalized.whole, self.rows.sum(), self.weights.sum())

    @cached_property
    def _earlier(self) -> Floats:
        """For each fold, the sum of the cross-products of the folds before it."""
        grams = self.orthogonalized.grams
        earlier = np.zeros_like(grams)
        grams[:-1].cumsum(axis=0, out=earlier[1:])
        return earlier

    @cached_property
    def _later(self) -> Floats:
        """For each fold, the sum over later folds. Subtracting from a total would lose digits."""
        grams = self.orthogonalized.grams
        later = np.zeros_like(grams)
        grams[:0:-1].cumsum(axis=0, out=later[-2::-1])
        return later

    def without(self, fold: int, or_later: bool = False) -> RFactor | None:
        """Returns the R factor without this fold and, if `or_later`, without the later ones.

        Returns None if some feature then loses its rank, as a level that only this fold has does.
        """
        orthogonalized, places = self.orthogonalized, np.arange(len(self.rows))
        if not len(orthogonalized.grams):
            return None
        others = places < fold if or_later else places != fold
        gram = self._earlier[fold] if or_later else self._earlier[fold] + self._later[fold]
        rows = int(self.rows[others].sum())
        noise = orthogonalized.reorthogonalization.propagate(orthogonalized.noise)
        elimination = eliminate(gram, noise, orthogonalized.whole.redundant, rows)
        kept = orthogonalized.whole.kept[:-1]
        changes_rank = (elimination.kept[:-1] != kept).any()
        if changes_rank or (elimination.amplification[:-1][kept] > 2e6).any():
            return None
        return self._r_factor(elimination, rows, self.weights[others].sum())

    def losses(self, fold: int, shifted: Floats) -> Floats:
        """Returns half the sum of squared errors on one fold, for each row of coefficients."""
        centre, scale = self.y.centre, self.y.scale
        # A model's residuals are [H y] times its column of this matrix.
        errors = np.vstack([-shifted.T * scale, np.ones(len(shifted))])
        errors[0] = -(shifted[:, 0] - centre) * scale
        errors = self.orthogonalized.reorthogonalization.solve(errors)
        squares = np.einsum("ij,ij->j", errors, self.orthogonalized.grams[fold] @ errors)
        return np.asarray(np.maximum(squares, 0) / scale / scale / 2)

    def _r_factor(self, elimination: Elimination, rows: float, weight: float) -> RFactor:
        orthogonalized = self.orthogonalized
        r = orthogonalized.reorthogonalization.undo(elimination.r)
        z = r[:, -1] / self.y.scale
        z[0] += self.y.centre * r[0, 0]
        reorthogonalization = orthogonalized.reorthogonalization.leading(len(r) - 1)
        kept = elimination.kept[:-1]
        if not kept[reorthogonalization.places].any():
            reorthogonalization = Reorthogonalization.identity(len(kept))
        has_inverse = len(elimination.combinations) and not reorthogonalization.changes
        return RFactor(
            r[:-1, :-1],
            z[:-1],
            float(z[-1]),
            elimination.inverse()[:-1, :-1] if has_inverse else None,
            kept,
            orthogonalized.noise[0, :-1],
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
    uses_aliased: bool = False,
) -> FoldProducts:
    """Computes the R factor of [H y] by Cholesky QR, with each fold's cross-products.

    With several `folds`, each batch must be sorted by fold. `rounded` gives the relative precision
    of the inputs that their file has rounded. `uses_aliased` says that aliased features get
    coefficients too, as they do under a penalty.

    Least squares needs nothing else from the rows. Other families take their rank, coordinates and
    starting point from the factor. For them y is all ones, so its fit is the combination of
    features that makes a constant.
    """
    target = response.less_offset if response.family.quadratic else Constant(1.0)
    variable = locate([target], sample.frame, sample.rows, 1)[0]
    y = variable.shifted if basis.terms[0] == INTERCEPT else variable.plain
    terms = [*basis.terms, single(y, "y")]
    rows_first = rows.during(rows.progress.between(0, 0.8))
    design = Design(terms)

    def noise_of(lengths: Floats) -> Floats:
        if not np.isfinite(lengths).all():
            raise non_finite([*basis.terms, *response.terms], rows_first)
        # The second row is stricter: a fit is exact only if its residual is within this pass's
        # rounding.
        noise = np.array([ROUNDING * basis.rounding(lengths), 1e-15 * lengths])
        if rounded:
            shares = [sum(rounded.get(name, 0) for name in one.inputs) for one in basis.terms]
            widths = [term.width for term in basis.terms]
            degrees = [len(term.factors) for term in basis.terms]
            noise[0, :-1] += np.multiply(shares, degrees).repeat(widths) * lengths[:-1]
        return noise

    def by_householder(rows: Rows) -> FoldProducts:
        columns, weight = _compressed_columns(design, response, rows)
        factored = householder(columns, noise_of(np.sqrt(np.einsum("ij,ij->i", columns, columns))))
        return FoldProducts(factored, y, np.array([rows.size]), np.array([weight]))

    if uses_aliased and 0 < rows.size <= basis.width:
        return by_householder(rows_first)
    grams, sizes, weights = _cross_products(design, response, rows_first, folds)
    noise = noise_of(np.sqrt(np.einsum("kjj->j", grams)))

    def another_pass(reorthogonalization: Reorthogonalization) -> Floats:
        return _cross_products(Design(terms, reorthogonalization), response, rows, folds)[0]

    count = int(sizes.sum())
    # The limit is stricter where a pass is cheap, and where features outnumber rows. There the
    # later features are known only by their projections on the kept ones.
    is_strict = is_small(count, basis.width) or count <= basis.width
    limit = STRICT_AMPLIFICATION if is_strict else 1e6
    orthogonalized = orthogonalize(grams, another_pass, noise, count, limit)
    if uses_aliased and loses_residuals(orthogonalized, noise):
        return by_householder(rows.without_progress())
    return FoldProducts(orthogonalized, y, sizes, weights)


def _compressed_columns(design: Design, response: Response, rows: Rows) -> tuple[Floats, float]:
    """Returns (√W·H)ᵀ as `compressed` gives it, and the rows' total weight."""

    def add(first: tuple[Floats, float], second: tuple[Floats, float]) -> tuple[Floats, float]:
        return compressed(first[0], second[0]), first[1] + second[1]

    def weighted(batch: Batch) -> tuple[Floats, float]:
        columns, weights = design.matrix(batch, batch.size), response.weights_of(batch)
        if weights is None:
            return columns, batch.size
        return columns * np.sqrt(weights), float(weights.sum())

    most, nothing = block_rows_for(design.width), (np.empty((design.width, 0)), 0.0)
    return rows.reduce(lambda batch: reduce(add, map(weighted, batch.split(most)), nothing), add)


def _cross_products(
    design: Design, response: Response, rows: Rows, folds: int
) -> tuple[Floats, Floats, Floats]:
    """Returns each fold's weighted cross-products, number of rows and total weight."""
    if folds == 1:
        # A wide table is stored in parts of few rows. Writing and adding up p² sums for each of
        # them would take a third as long as the products do.
        rows = rows.joined(min(2 * design.dense_slots, _JOINED_ROWS))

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
