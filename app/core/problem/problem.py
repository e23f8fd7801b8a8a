"""Terms that have learned from the training rows, with those rows' summary: ready to solve."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from app.core.data.batches import Sample, Selector
from app.core.data.rows import Rows
from app.core.design.basis import Basis, shift
from app.core.design.design import Design
from app.core.design.finite import check_finite
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import FoldProducts, RFactor, is_small, summarize
from app.core.design.rank import categories_first, rounded_inputs
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.families.fitted import FittedValues
from app.core.formula.binding import is_indicators
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import INTERCEPT, Term, feature_count, feature_names
from app.core.linalg.matrices import Matrix, compact, dense, lengths_of
from app.core.problem.absorbed import Absorbed
from app.core.problem.null_model import NullModel
from app.core.problem.separated import Separated, find_separated
from app.core.table import Floats, Mask

# The sample that centres the features, and that the diagnostics show; it is smaller for very
# wide models, as each row's leverage takes p² steps.
SAMPLE_ROWS = 1_000


@dataclass(frozen=True)
class Problem:
    response: Response
    rows: Rows
    sample: Sample
    basis: Basis
    summary: RFactor
    seed: int
    separated: Separated
    # Those that were fitted beside the terms. Every η of these rows has them.
    level_effects: tuple[LevelEffects, ...] = ()
    absorbed: Absorbed | None = None

    @property
    def plain(self) -> "Problem":
        """That of the terms which the summary covers."""
        return self

    @property
    def intercept(self) -> bool:
        return self.basis.terms[0] == INTERCEPT

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.basis.terms)

    @cached_property
    def design(self) -> Design:
        return Design(self.basis.terms, level_effects=self.level_effects)

    @cached_property
    def matrix(self) -> ModelMatrix:
        """Of H·shear, in which no feature is nearly collinear with the others.

        So those that are lose no more digits in a gradient or a Hessian than in least squares.
        """
        shear = self.summary.shear
        design = (
            Design(self.basis.terms, shear, self.level_effects) if shear.changes else self.design
        )
        return self.matrix_of(design, self.rows)

    def matrix_of(self, design: Design, rows: Rows) -> ModelMatrix:
        size, width = rows.size, design.program.values_a_row
        repeats = not self.response.family.quadratic
        # Blocks that are written out once and kept are quicker still, if they are small.
        in_place = size > 1_000 and not (repeats and is_small(size, width)) and self._is_near_zero
        keeps = repeats and not rows.workers.remote
        return ModelMatrix(design, self.response, rows, keeps, in_place)

    @cached_property
    def _is_near_zero(self) -> bool:
        """Whether the shifts hide no more than three digits."""
        spreads = lengths_of(self.summary.kept_rows[self.intercept :], 0) / self.summary.weight**0.5
        centres = np.repeat(
            [
                sum(abs(getattr(one, "centre", 0)) for one in term.factors)
                for term in self.basis.terms
            ],
            [term.width for term in self.basis.terms],
        )
        far, kept = ~(centres <= 1e3 * spreads), self.summary.kept
        # Under a penalty, a redundant feature gets a coefficient too.
        return not (far.any() and far[kept | self.varies].any())

    def sheared(self, shifted: Matrix) -> Matrix:
        """Columns of coefficients on the shifted basis, as those of `matrix`."""
        shear = self.summary.shear
        return compact(shear.solve(dense(shifted)) if shear.changes else shifted)

    def to_slots(self, shifted: Floats) -> Floats:
        """Rows of coefficients on the shifted basis, as those of `matrix`'s slots."""
        return self.matrix.design.to_slots(self.summary.shear.solve(shifted.T).T)

    def scores(self, shifted: Floats) -> FittedValues:
        return self.matrix.scores(self.to_slots(shifted))

    @cached_property
    def null(self) -> NullModel:
        return NullModel(self.response, self.rows.over(self.sample), self.sample)

    @cached_property
    def rough_dispersion(self) -> float:
        at, rows = self.response.scored_at, self.summary.rows
        scores = FittedValues([(self.rows, lambda batch: [at(0, batch, batch.size)])], rows, True)
        return self.family.rough_dispersion(self.null.cost, scores)

    @property
    def family(self) -> Family:
        """With a first guess at any parameter that it has yet to estimate."""
        return self.null.family if self.response.family.estimates else self.response.family

    @cached_property
    def named_rows(self) -> Floats:
        """The summary's triangle, with a column for each named feature."""
        return np.asarray(self.summary.kept_rows @ self.basis.from_named)

    @cached_property
    def named_lengths(self) -> Floats:
        """The length of each named feature's column, centred if there is an intercept.

        The intercept's row of the triangle holds the means, and the others what centring leaves.
        """
        return lengths_of(self.named_rows[self.intercept :], 0)

    @cached_property
    def varies(self) -> Mask:
        """Which named features are more than a constant and its rounding."""
        return np.asarray(self.named_lengths > self.summary.noise @ abs(self.basis.from_named))

    @cached_property
    def penalty_scales(self) -> Floats:
        """What each named coefficient is multiplied by before it is penalized.

        That is its feature's standard deviation, but not for an indicator: that of a rare level is
        small, and it would be shrunk the least. A product with levels has its other factors' size.
        """
        root, start = self.summary.weight**0.5, 0
        scales, sizes = self.named_lengths / root, None
        for term in self.basis.terms:
            own, start = slice(start, start + term.width), start + term.width
            axes = tuple(at for at, one in enumerate(term.factors) if isinstance(one, Category))
            if is_indicators(term, self.rows.columns):
                scales[own] = 1
            elif axes:
                if sizes is None:
                    sizes = lengths_of(self.named_rows, 0) / root
                by_level = sizes[own].reshape([one.width for one in term.factors])
                total = np.sqrt((by_level**2).sum(axis=axes, keepdims=True))
                scales[own] = np.broadcast_to(total, by_level.shape).ravel()
        return np.asarray(scales)

    @cached_property
    def unit_errors(self) -> Floats:
        """The named coefficients' standard errors under noise of size 1: √diag (HᵀH)⁻¹."""
        return lengths_of(self.basis.to_named @ self.summary.inverse, 1)


@dataclass(frozen=True, kw_only=True)
class SmoothProblem(Problem):
    """Smooths follow the terms that are summarized. Their penalties settle all that it would."""

    summarized: Problem

    @staticmethod
    def of(plain: Problem, smooths: Sequence[Term]) -> "SmoothProblem":
        terms = [*plain.basis.terms, *smooths]
        same = {one.name: getattr(plain, one.name) for one in fields(Problem)}
        same["basis"] = replace(plain.basis, terms=terms, width=feature_count(terms))
        return SmoothProblem(**same, summarized=plain)

    @property
    def plain(self) -> Problem:
        return self.summarized

    @cached_property
    def matrix(self) -> ModelMatrix:
        return ModelMatrix(self.design, self.response, self.rows)

    def to_slots(self, shifted: Floats) -> Floats:
        return self.design.to_slots(shifted)


def pose(
    terms: Sequence[Term],
    response: Response,
    rows: Rows,
    seed: int,
    shrinks: bool,
    folds: tuple[int, Selector] | None = None,
    unfit: Set[int] = frozenset(),
) -> tuple[Problem, FoldProducts]:
    """`shrinks` is whether every coefficient will be penalized, which settles collinear ones.

    `folds` is their number, with the selector that sorts each batch by fold. No shift leans on the
    features `unfit`.
    """
    still = rows.during(rows.progress.still())
    sample = still.sample(SAMPLE_ROWS if feature_count(terms) <= 500 else SAMPLE_ROWS // 4, seed)
    if not response.family.quadratic:  # Otherwise the summary's pass does so.
        check_finite(response.terms, still)
    separated = Separated()
    if response.family.separable:
        terms, separated = find_separated(terms, response, still, sample, shrinks)
    count, by_fold = (1, rows) if folds is None else (folds[0], rows.where(folds[1]))
    rounded: dict[str, float] = {}
    # One pass, unless some features turn out to be collinear.
    while True:
        basis = shift(terms, sample.frame, sample.rows, unfit)
        summaries = summarize(basis, response, by_fold, sample, count, rounded)
        whole = summaries.whole
        if not shrinks and (found := rounded_inputs(basis, whole, sample)).keys() - rounded:
            rounded |= found
        elif not shrinks and (moved := categories_first(terms, whole)) != list(terms):
            terms, unfit = moved, set()
        # A redundant feature gets no coefficient, so nothing that is kept may be shifted by it.
        elif leaned_on := basis.leaned_on(whole.kept):
            unfit = unfit | leaned_on
        else:
            return Problem(response, rows, sample, basis, whole, seed, separated), summaries
