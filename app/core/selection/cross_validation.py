"""Fits a grid on some rows and judges it on others: on held-out rows, or fold by fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.model_matrix import ModelMatrix
from app.core.design.r_factor import FoldProducts
from app.core.design.response import Response
from app.core.families.fitted import Fitted, FittedValues, Scorer
from app.core.formula.factors import Category, Network, Spline
from app.core.formula.terms import Term, feature_count, with_factors
from app.core.learning.learn import learn
from app.core.own_methods import own_method
from app.core.problem.problem import Problem, pose
from app.core.progress import Progress
from app.core.request.plan import DEFAULT_FOLDS, Plan
from app.core.request.spec import GradientDescent, Validation
from app.core.selection.grid import Choice, Grid
from app.core.selection.splitter import Split, split_of
from app.core.solvers.history import History
from app.core.table import Floats

_MAX_FOLD_SUMMARY_VALUES = 30_000_000
_FOLDS_AT_ONCE = 16


@dataclass(frozen=True)
class Trial:
    """How each choice that could be fitted did on one set of rows that it had not seen."""

    fits: dict[Choice, Floats]
    losses: dict[Choice, float]
    rows: int
    weight: float
    # Those rows; or their fold, if it was judged from its summary.
    judged: ModelMatrix | int


@dataclass
class CrossValidation:
    plan: Plan
    grid: Grid
    response: Response
    training: Rows
    # Rows that are never fitted. Without any, it goes by folds.
    judged: Rows | None
    _summarized: tuple[Problem, FoldProducts] | None = None

    def in_random_folds(self) -> "CrossValidation":
        """For a run that asks for no validation."""
        spec = self.plan.spec.model_copy(update={"validation": Validation(folds=DEFAULT_FOLDS)})
        return replace(self, plan=replace(self.plan, spec=spec))

    def trials(self, progress: Progress) -> list[Trial]:
        if self.judged is not None:
            return [self._refit(self.training, self.judged)]
        split, shared = self._split, self.summarized(progress.between(0, 0.5))
        progress = progress.between(0.5 if shared else 0, 1)
        trials = []
        for fold in split.judged:
            trial = self._from_summaries(*shared, fold) if shared else None
            if trial is None:
                sides = split.fitted_for(fold), split.only(fold)
                trial = self._refit(*map(self.training.subset, sides))
            trials.append(trial)
            progress(len(trials) / len(split.judged))
        return trials

    def scores(self, trials: list[Trial], choice: Choice) -> FittedValues:
        """Every judged row, under the fit of this choice that did not see it."""
        sources = [
            source
            for one in trials
            if isinstance(one.judged, ModelMatrix)
            for source in one.judged.scores(one.judged.design.to_slots(one.fits[choice])).sources
        ]
        if fits := {one.judged: one.fits[choice] for one in trials if isinstance(one.judged, int)}:
            sources.append((self.training, self._scoring_by_fold(fits)))
        rows = sum(one.rows for one in trials)
        return FittedValues(sources, rows, self.plan.spec.intercept, log_target=self.response.log)

    def pose(self, training: Rows) -> Problem:
        history = History(progress=training.progress)
        # A fold may lack the reference level that was named, and predicts alike with any other.
        blank = with_factors(
            self.grid.blank_terms,
            lambda one: replace(one, reference=None) if isinstance(one, Category) else one,
        )
        terms = learn(self.plan, blank, self.response, training, history)
        return pose(terms, self.response, training, self.plan.spec.seed, self.grid.shrinks)[0]

    def summarized(self, progress: Progress) -> tuple[Problem, FoldProducts] | None:
        """All the rows' problem with each fold's summary, if those can hold every fit and cost."""
        spec, terms = self.plan.spec, self._shared_terms
        if self._summarized is None and terms is not None:
            by_fold = self._split.parts, self._split.sort
            training = self.training.during(progress)
            self._summarized = pose(
                terms, self.response, training, spec.seed, self.grid.shrinks, by_fold
            )
            self.grid.meet(self._summarized[0])
        return self._summarized

    @cached_property
    def _split(self) -> Split:
        return split_of(self.plan, self.training, self.response.classes)

    @cached_property
    def _shared_terms(self) -> list[Term] | None:
        spec, folds, blank = self.plan.spec, self.plan.spec.folds, self.grid.blank_terms
        if (
            folds is None
            or own_method(self.plan)
            or not self.response.family.quadratic
            or self.plan.imputes
            or any(isinstance(one, Spline | Network) for term in blank for one in term.factors)
            or (isinstance(spec.solver, GradientDescent) and spec.solver.batch_size)
        ):
            return None
        terms = learn(self.plan, blank, self.response, self.training, History())
        width, parts = feature_count(terms), self._split.parts
        fitted = self.training.size * (1 - 1 / parts)
        return terms if width <= fitted and parts * width**2 <= _MAX_FOLD_SUMMARY_VALUES else None

    def _refit(self, training: Rows, judged: Rows) -> Trial:
        if method := own_method(self.plan):
            history = History(progress=training.progress.still())
            problem, found = method(self.plan, self.response, training, history, None)
            fits = dict.fromkeys(self.grid.choices(), found.shifted)
            self.grid.family = self.grid.family or found.family
        else:
            problem = self.pose(training)
            self.grid.meet(problem)
            fits = self.grid.fit(problem)
        matrix = ModelMatrix(problem.design, self.response, judged)
        losses, weight = matrix.losses(self.grid.family or problem.family, [*fits.values()])
        return Trial(fits, dict(zip(fits, losses, strict=True)), judged.size, weight, matrix)

    def _from_summaries(self, whole: Problem, summaries: FoldProducts, fold: int) -> Trial | None:
        summary = summaries.without(fold, or_later=self._split.ordered)
        if summary is None or summary.rows < whole.basis.width:
            return None
        fits = self.grid.fit(replace(whole, summary=summary))
        losses = summaries.losses(fold, np.vstack([*fits.values()]))
        rows, weight = int(summaries.rows[fold]), summaries.weights[fold]
        return Trial(fits, dict(zip(fits, losses, strict=True)), rows, weight, fold)

    def _scoring_by_fold(self, fits: dict[int, Floats]) -> Scorer:
        """Scoring every row under a few fits is quicker than gathering each fold's rows."""
        assert self._summarized is not None
        problem, part_of = self._summarized[0], self._split.part_of
        groups: list[tuple[int, list[int], Scorer]] = []
        for group, members in groupby(sorted(fits), lambda fold: fold // _FOLDS_AT_ONCE):
            folds = [*members]
            [(_, by_all)] = problem.scores(np.vstack([fits[fold] for fold in folds])).sources
            groups.append((group, folds, by_all))

        def score(batch: Batch) -> Iterator[Fitted]:
            every = part_of(batch)
            group_of = every // _FOLDS_AT_ONCE
            for group, folds, by_all in groups:
                parts = every[wanted := group_of == group]
                for rows in by_all(batch.where(wanted)):
                    own, parts = parts[: len(rows.y)], parts[len(rows.y) :]
                    for place, fold in enumerate(folds):
                        alone = replace(rows, eta=rows.eta[place : place + 1])
                        yield alone.take(np.flatnonzero(own == fold))

        return score
