"""Terms that have learned from the training rows, with those rows' summary: ready to solve."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.algebra.matrices import Matrix, compact, lengths_of
from app.core.algebra.summarize import Summaries, summarize
from app.core.algebra.summary import Summary
from app.core.batches import Sample, Selector
from app.core.features.basis import Basis, shift
from app.core.features.design import Design
from app.core.features.terms import INTERCEPT, Term, feature_count, feature_names
from app.core.model import Goal
from app.core.passes import Rows
from app.core.rows.population import Population
from app.core.table import Floats, Mask

# The sample that centres the features, and that the diagnostics show; it is smaller for very
# wide models, as each row's leverage takes p² steps.
SAMPLE_ROWS = 1_000


@dataclass(frozen=True)
class Problem:
    goal: Goal
    population: Population
    sample: Sample
    basis: Basis
    summary: Summary
    seed: int

    @property
    def rows(self) -> Rows:
        return self.population.rows

    @property
    def intercept(self) -> bool:
        return self.basis.terms[0] == INTERCEPT

    @cached_property
    def design(self) -> Design:
        return Design(self.basis.terms)

    @cached_property
    def straight_design(self) -> Design:
        """Of H·mix, in which no feature is nearly collinear with the others."""
        mix = self.summary.mix
        return Design(self.basis.terms, mix) if mix.changes else self.design

    def straightened(self, weights: Floats) -> Matrix:
        """Columns of weights on the shifted basis, as weights on `straight_design`."""
        return compact(self.summary.mix.solve(weights))

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.basis.terms)

    @cached_property
    def named_lengths(self) -> Floats:
        """The length of each named feature's column, centred if there is an intercept.

        The intercept's row of the triangle holds the means, and the others what centring leaves.
        """
        named = self.summary.kept_rows @ self.basis.from_named
        return lengths_of(named[self.intercept :], 0)

    @cached_property
    def varies(self) -> Mask:
        """Which named features are more than a constant and its rounding."""
        return np.asarray(self.named_lengths > self.summary.noise @ abs(self.basis.from_named))

    @cached_property
    def unit_errors(self) -> Floats:
        """The named coefficients' standard errors under noise of size 1: √diag (HᵀH)⁻¹."""
        return lengths_of(self.basis.to_named @ self.summary.inverse, 1)


def pose(
    terms: Sequence[Term],
    goal: Goal,
    population: Population,
    seed: int,
    folds: tuple[int, Selector] | None = None,
) -> tuple[Problem, Summaries]:
    """`folds` is their number, with the selector that sorts each batch by fold."""
    rows = population.rows
    size = SAMPLE_ROWS if feature_count(terms) <= 500 else SAMPLE_ROWS // 4
    sample = rows.during(rows.progress.still()).sample(size, population.counts, seed)
    count, rows = (1, rows) if folds is None else (folds[0], rows.where(folds[1]))
    unfit: set[int] = set()
    while True:
        basis = shift(terms, sample.frame, sample.rows, unfit)
        summaries = summarize(basis, goal, rows, sample, count)
        # A redundant feature must get no weight, so nothing that is kept may be shifted by it.
        leaned_on = basis.leaned_on(summaries.whole.kept)
        if not leaned_on:
            return Problem(goal, population, sample, basis, summaries.whole, seed), summaries
        unfit |= leaned_on
