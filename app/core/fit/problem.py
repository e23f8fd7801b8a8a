"""A fitting problem: the terms, the rows, and the R factor that gives the features' rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.data.batches import Sample, Selector
from app.core.data.rows import Rows
from app.core.design.basis import Basis, shift
from app.core.design.dense_matrix import AnyMatrix
from app.core.design.design import Design
from app.core.design.finite import check_finite
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import FoldProducts, RFactor, factorize, is_small
from app.core.design.rank import categories_first, rounded_inputs, without_spanned_references
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.families.fitted import FittedValues
from app.core.fit.absorbed_levels import AbsorbedLevels
from app.core.fit.absorption import Absorption, absorb
from app.core.fit.null_model import NullModel
from app.core.fit.separated_levels import Separated, find_separated
from app.core.formula.binding import is_indicators
from app.core.formula.factors import Category
from app.core.formula.terms import (
    INTERCEPT,
    Term,
    feature_count,
    feature_names,
    smooth_of,
    with_reference_levels,
)
from app.core.linalg.matrices import lengths_of, product_lengths
from app.core.table import Floats, Mask

# A sample of the rows centres the features, and is shown in the diagnostics. A very wide model
# samples a quarter as many, as each row's leverage takes p² steps.
SAMPLE_ROWS = 1_000


@dataclass(frozen=True)
class Problem:
    """The `basis` and the `r_factor` cover the parametric terms, which are all but the smooths."""

    response: Response
    rows: Rows
    sample: Sample
    basis: Basis
    r_factor: RFactor
    seed: int
    separated: Separated
    # `smooths` holds the smooths that the run names, or that `auto` may choose from. They have no
    # knots yet.
    smooths: tuple[Term, ...] = ()
    absorption: Absorption | None = None

    @property
    def intercept(self) -> bool:
        return self.basis.terms[0] == INTERCEPT

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.basis.terms)

    @cached_property
    def design(self) -> Design:
        return Design(self.basis.terms)

    @property
    def reduced(self) -> RFactor:
        """The R factor that decides the coefficients: beside absorbed levels, the demeaned one."""
        return self.absorption.r_factor if self.absorption else self.r_factor

    @property
    def cases(self) -> int:
        """The number of independent observations, which frequency weights count."""
        is_counted = self.response.weight_kind == "frequency"
        return round(self.r_factor.weight) if is_counted else self.r_factor.rows

    @property
    def fitted_matrix(self) -> AnyMatrix:
        """The matrix that goes with `reduced`."""
        return self.absorption.matrix if self.absorption else self.matrix

    @cached_property
    def matrix(self) -> ModelMatrix:
        """The features of all the rows.

        Nearly collinear features are re-orthogonalized in each block, so that they lose no more
        digits in a gradient or a Hessian than in least squares.
        """
        reorthogonalization = self.r_factor.reorthogonalization
        design = (
            Design(self.basis.terms, reorthogonalization)
            if reorthogonalization.changes
            else self.design
        )
        return self.matrix_of(design, self.rows)

    def matrix_of(self, design: Design, rows: Rows) -> ModelMatrix:
        size, width = rows.size, design.program.values_a_row
        repeats = not self.response.family.quadratic
        # Small blocks that are written out once and kept are quicker than products in place.
        in_place = size > 1_000 and not (repeats and is_small(size, width)) and self._is_near_zero
        keeps = repeats and not rows.workers.remote
        return ModelMatrix(design, self.response, rows, keeps, in_place)

    @cached_property
    def _is_near_zero(self) -> bool:
        """Whether no feature's centre is more than a thousand times its spread."""
        r_factor, terms = self.r_factor, self.basis.terms
        spreads = lengths_of(r_factor.kept_rows[self.intercept :], 0) / r_factor.weight**0.5
        centres = [sum(abs(getattr(one, "centre", 0)) for one in term.factors) for term in terms]
        far = ~(np.repeat(centres, [term.width for term in terms]) <= 1e3 * spreads)
        # Under a penalty, a redundant feature gets a coefficient too.
        return not (far.any() and far[r_factor.kept | self.varies].any())

    @cached_property
    def null(self) -> NullModel:
        return NullModel(self.response, self.rows.over(self.sample), self.sample)

    @cached_property
    def rough_dispersion(self) -> float:
        """The dispersion φ before any fit, which weighs a prior against the rows."""
        at, rows = self.response.fitted_at, self.r_factor.rows
        targets = FittedValues([(self.rows, lambda batch: [at(0, batch, batch.size)])], rows, True)
        return self.family.rough_dispersion(self.null.cost, targets)

    @property
    def family(self) -> Family:
        """The response's family, with a first guess at any parameter that it has to estimate."""
        return self.null.family if self.response.family.estimates else self.response.family

    @cached_property
    def named_lengths(self) -> Floats:
        """The length of each named feature's column, centred if there is an intercept.

        The R factor's first row then holds the means, and its other rows hold the centred columns.
        """
        start = int(self.intercept)
        centred = self.r_factor.kept_rows[start:, start:]
        return product_lengths(self.basis.from_named[start:].T, centred.T)

    @cached_property
    def uncentred_lengths(self) -> Floats:
        """The length of each named feature's column as it is."""
        if not self.intercept:
            return self.named_lengths
        of_means = self.r_factor.r[0] @ self.basis.from_named
        return np.asarray(np.hypot(of_means, self.named_lengths))

    @cached_property
    def varies(self) -> Mask:
        """Which named features are more than a constant and its rounding."""
        return np.asarray(self.named_lengths > self.r_factor.noise @ abs(self.basis.from_named))

    @cached_property
    def penalty_scales(self) -> Floats:
        """What each named coefficient is multiplied by before it is penalized.

        The scale is the feature's standard deviation, but 1 for an indicator: a rare level has a
        small standard deviation, and would be shrunk the least. A product with levels takes the
        size of its other factors.
        """
        root, start = self.r_factor.weight**0.5, 0
        scales, sizes = self.named_lengths / root, self.uncentred_lengths / root
        for term in self.basis.terms:
            features, start = slice(start, start + term.width), start + term.width
            axes = tuple(at for at, one in enumerate(term.factors) if isinstance(one, Category))
            if is_indicators(term, self.rows.columns):
                scales[features] = 1
            elif axes:
                by_level = sizes[features].reshape([one.width for one in term.factors])
                total = np.sqrt((by_level**2).sum(axis=axes, keepdims=True))
                scales[features] = np.broadcast_to(total, by_level.shape).ravel()
        return np.asarray(scales)

    @cached_property
    def unit_errors(self) -> Floats:
        """The named coefficients' standard errors under noise of size 1: √diag (HᵀH)⁻¹."""
        return product_lengths(self.basis.to_named, self.reduced.inverse)


def build_problem(
    terms: Sequence[Term],
    response: Response,
    rows: Rows,
    seed: int,
    shrinks: bool,
    levels: AbsorbedLevels | None = None,
    folds: tuple[int, Selector] | None = None,
) -> tuple[Problem, FoldProducts]:
    """Shifts the terms and finds their R factor. That takes one pass, unless some are collinear.

    `shrinks` is whether every coefficient will be penalized, which settles collinear ones. `folds`
    is their number, with the selector that sorts each batch by fold.
    """
    smooths = tuple(term for term in terms if smooth_of(term))
    terms = [term for term in terms if not smooth_of(term)]
    # A search that tries a penalty keeps every level, even if it tries a strength of 0 too.
    keeps_levels = shrinks or terms != with_reference_levels(terms)
    paused = rows.without_progress()
    sample = paused.sample(SAMPLE_ROWS if feature_count(terms) <= 500 else SAMPLE_ROWS // 4, seed)
    if not response.family.quadratic:  # The R factor of least squares includes the response.
        check_finite(response.terms, paused)
    separated = Separated()
    if response.family.separable and not levels:
        terms, separated = find_separated(terms, response, paused, sample, shrinks)
    count, by_fold = (1, rows) if folds is None else (folds[0], rows.where(folds[1]))
    rounded: dict[str, float] = {}
    # A redundant feature gets no coefficient, so no feature that is kept may be shifted by one.
    redundant: set[int] = set()
    while True:
        basis = shift(terms, sample.frame, sample.rows, redundant)
        products = factorize(basis, response, by_fold, sample, count, rounded, shrinks)
        whole = products.whole
        if not shrinks and (newly_rounded := rounded_inputs(basis, whole, sample)).keys() - rounded:
            rounded |= newly_rounded
        elif not shrinks and (moved := categories_first(terms, whole)) != list(terms):
            terms, redundant = moved, set()
        else:
            absorption = (
                absorb(levels, basis, response, sample, whole.kept, shrinks) if levels else None
            )
            problem = Problem(
                response, rows, sample, basis, whole, seed, separated, smooths, absorption
            )
            referenced = without_spanned_references(terms, problem.reduced, keeps_levels)
            if referenced != list(terms):
                terms, redundant = referenced, set()
            elif needed := basis.aliased_but_needed(problem.reduced.kept):
                redundant |= needed
            else:
                return problem, products
