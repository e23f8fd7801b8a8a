"""Fits a grid of choices to training rows, and validates it on a holdout or fold by fold."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.design import Design
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import FoldProducts
from app.core.design.response import Response
from app.core.families.fitted import Fitted, FittedBlocks, FittedValues
from app.core.fit.problem import Problem, build_problem
from app.core.fitting import problem_of
from app.core.formula.factors import Category, Network, Spline
from app.core.formula.terms import Term, feature_count, with_factors
from app.core.history import History
from app.core.learning.learn import learn
from app.core.progress import Progress
from app.core.request.plan import DEFAULT_FOLDS, Plan
from app.core.request.spec import GradientDescent, Validation
from app.core.selection.grid import Choice, Grid
from app.core.selection.splitter import Split, split_of
from app.core.table import Floats

_MAX_FOLD_PRODUCT_VALUES = 30_000_000
_FOLDS_AT_ONCE = 16


@dataclass(frozen=True)
class FoldResult:
    """One fold's coefficients and summed validation loss, for each choice that was fitted."""

    fits: dict[Choice, Floats]
    losses: dict[Choice, float]
    rows: int
    weight: float
    # `held_out` lets the winning choice predict the fold's rows later. It has each choice's
    # validation matrix, or only the fold's number if cross-products gave the losses.
    held_out: dict[Choice, ModelMatrix] | int


@dataclass
class CrossValidation:
    """Validates every choice of the `grid` on each fold, or on the held-out rows.

    For least squares, one pass gives each fold's cross-products, and a fold's fit follows from the
    others' sum. Every other model is refitted to each fold's rows.
    """

    plan: Plan
    grid: Grid
    response: Response
    training: Rows
    # The `held_out` rows are never fitted. If there are none, the training rows are cut into folds.
    held_out: Rows | None
    _factorized: tuple[Problem, FoldProducts] | None = None

    def in_random_folds(self) -> "CrossValidation":
        """Returns a copy with the default random folds, for a run that asks for no validation."""
        spec = self.plan.spec.model_copy(update={"validation": Validation(folds=DEFAULT_FOLDS)})
        return replace(self, plan=replace(self.plan, spec=spec))

    def trials(self, progress: Progress) -> list[FoldResult]:
        if self.held_out is not None:
            return [self._refit(self.training, self.held_out)]
        split, shared = self._split, self.factorized(progress.between(0, 0.5))
        progress = progress.between(0.5 if shared else 0, 1)
        trials = []
        for fold in split.validation_parts:
            trial = self._from_fold_products(*shared, fold) if shared else None
            if trial is None:
                sides = split.training_for(fold), split.only(fold)
                trial = self._refit(*map(self.training.subset, sides))
            trials.append(trial)
            progress(len(trials) / len(split.validation_parts))
        return trials

    def fitted(self, trials: list[FoldResult], choice: Choice) -> FittedValues:
        """Returns the out-of-sample fitted values of all validation rows under this choice."""
        sources = [
            source
            for one in trials
            if isinstance(one.held_out, dict)
            for matrix in [one.held_out[choice]]
            for source in matrix.fitted(matrix.linear(one.fits[choice])).sources
        ]
        if fits := {
            one.held_out: one.fits[choice] for one in trials if isinstance(one.held_out, int)
        }:
            sources.append((self.training, self._fitted_by_fold(fits)))
        rows = sum(one.rows for one in trials)
        return FittedValues(sources, rows, self.plan.spec.intercept, log_target=self.response.log)

    def problem_of(self, training: Rows) -> Problem:
        history = History(progress=training.progress)
        # A fold may lack the named reference level, and any other gives the same predictions.
        blank = with_factors(
            self.grid.blank_terms,
            lambda one: replace(one, reference=None) if isinstance(one, Category) else one,
        )
        terms = learn(self.plan, blank, self.response, training, history)
        return problem_of(self.plan, terms, self.response, training, self.grid.shrinks)

    def factorized(self, progress: Progress) -> tuple[Problem, FoldProducts] | None:
        """Returns the problem of all rows with each fold's cross-products, from one pass.

        Returns None unless every fold's fit and validation cost follow from cross-products alone.
        """
        spec, terms = self.plan.spec, self._shared_terms
        if self._factorized is None and terms is not None:
            by_fold = self._split.parts, self._split.sort
            training = self.training.during(progress)
            self._factorized = build_problem(
                terms, self.response, training, spec.seed, self.grid.shrinks, folds=by_fold
            )
            self.grid.prepare(self._factorized[0])
        return self._factorized

    @cached_property
    def _split(self) -> Split:
        return split_of(self.plan, self.training, self.response.classes)

    @cached_property
    def _shared_terms(self) -> list[Term] | None:
        """The terms that all folds can share, or None if each fold must be refitted from rows."""
        spec, folds, blank = self.plan.spec, self.plan.spec.folds, self.grid.blank_terms
        if (
            folds is None
            or self.plan.has_smooths
            or spec.absorb
            or not self.response.family.quadratic
            or self.plan.imputes
            or any(isinstance(one, Spline | Network) for term in blank for one in term.factors)
            or (isinstance(spec.solver, GradientDescent) and spec.solver.batch_size)
        ):
            return None
        terms = learn(self.plan, blank, self.response, self.training, History())
        width, parts = feature_count(terms), self._split.parts
        fitted = self.training.size * (1 - 1 / parts)
        return terms if width <= fitted and parts * width**2 <= _MAX_FOLD_PRODUCT_VALUES else None

    def _refit(self, training: Rows, held_out: Rows) -> FoldResult:
        problem = self.problem_of(training)
        self.grid.prepare(problem)
        estimates = self.grid.fit(problem)
        family = self.grid.family or problem.family
        # Choices share one design, and so one pass, unless each has its own absorbed effects.
        by_design: dict[Design, list[Choice]] = defaultdict(list)
        for choice, estimate in estimates.items():
            by_design[estimate.design_for(problem)].append(choice)
        fits = {choice: estimate.shifted for choice, estimate in estimates.items()}
        matrices, losses = dict[Choice, ModelMatrix](), dict[Choice, float]()
        for design, choices in by_design.items():
            matrix = ModelMatrix(design, problem.response, held_out)
            summed, weight = matrix.losses(family, [fits[choice] for choice in choices])
            matrices |= dict.fromkeys(choices, matrix)
            losses |= zip(choices, summed, strict=True)
        return FoldResult(fits, losses, held_out.size, weight, matrices)

    def _from_fold_products(
        self, whole: Problem, products: FoldProducts, fold: int
    ) -> FoldResult | None:
        """Fits and validates a fold from cross-products alone, or returns None if it cannot."""
        r_factor = products.without(fold, or_later=self._split.ordered)
        if r_factor is None or r_factor.rows < whole.basis.width:
            return None
        estimates = self.grid.fit(replace(whole, r_factor=r_factor))
        fits = {choice: one.shifted for choice, one in estimates.items()}
        losses = products.losses(fold, np.vstack([*fits.values()]))
        rows, weight = int(products.rows[fold]), products.weights[fold]
        return FoldResult(fits, dict(zip(fits, losses, strict=True)), rows, weight, fold)

    def _fitted_by_fold(self, fits: dict[int, Floats]) -> FittedBlocks:
        """Predicts all rows under several folds' fits, which is quicker than gathering folds."""
        assert self._factorized is not None
        problem, part_of = self._factorized[0], self._split.part_of
        groups: list[tuple[int, list[int], FittedBlocks]] = []
        for group, members in groupby(sorted(fits), lambda fold: fold // _FOLDS_AT_ONCE):
            folds = [*members]
            linear = problem.matrix.linear(np.vstack([fits[fold] for fold in folds]))
            [(_, under_all_fits)] = problem.matrix.fitted(linear).sources
            groups.append((group, folds, under_all_fits))

        def fitted_blocks(batch: Batch) -> Iterator[Fitted]:
            fold_of_row = part_of(batch)
            group_of = fold_of_row // _FOLDS_AT_ONCE
            for group, folds, under_all_fits in groups:
                parts = fold_of_row[wanted := group_of == group]
                for rows in under_all_fits(batch.where(wanted)):
                    block_folds, parts = parts[: len(rows.y)], parts[len(rows.y) :]
                    for place, fold in enumerate(folds):
                        under_one_fit = replace(rows, eta=rows.eta[place : place + 1])
                        yield under_one_fit.take(np.flatnonzero(block_folds == fold))

        return fitted_blocks
