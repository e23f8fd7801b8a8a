"""Fits every degree and strength on some rows, and tallies how each does on others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from app.core.algebra.problem import Problem, pose
from app.core.algebra.summarize import Summaries
from app.core.errors import InvalidError
from app.core.features.factors import Network, Spline
from app.core.features.terms import Term, feature_count
from app.core.learning.learn import learn
from app.core.model import Goal
from app.core.plan import Plan
from app.core.progress import Progress
from app.core.results.scoring import Tally, score
from app.core.rows.population import Population
from app.core.rows.splits import Dealer, dealer, subset
from app.core.solving.formulation import Shrinkage
from app.core.solving.history import History
from app.core.solving.solve import solve, solve_path
from app.core.solving.strengths import automatic_strengths, shrinkage_for
from app.core.spec import Auto, GradientDescent
from app.core.table import Floats

_MAX_FOLD_SUMMARY_VALUES = 30_000_000
# Some folds can be separable when the whole table is not; this keeps their weights finite.
_SEPARATED_FOLD = Shrinkage(l2=1e-6)


@dataclass(frozen=True)
class Choice:
    degree: int | None
    strength: float | None


# A choice that could not be fitted has no entry.
Tallies: TypeAlias = dict[Choice, list[Tally]]


class Trials:
    """On the `judged` rows or, without any, by folds of the `training` rows."""

    def __init__(
        self, plan: Plan, goal: Goal, training: Population, judged: Population | None
    ) -> None:
        self._plan, self._goal, self._training, self._judged = plan, goal, training, judged
        given = plan.spec.penalty.strength if plan.spec.penalty else None
        # With "auto", the first problem that is posed sets them.
        self._strengths: list[float | None] = []
        if not isinstance(given, str):
            self._strengths = [*dict.fromkeys(given)] if isinstance(given, list) else [given]
        self._blank = plan.blank_terms(None, penalized=given == "auto" or any(self._strengths))
        self._summarized: tuple[Problem, Summaries] | None = None
        self.failure: InvalidError | None = None
        # About the cost of a model that knows only the mean.
        self.baseline = 0.0

    def choices(self) -> list[Choice]:
        """Strengths that come from the data are known only after `run`."""
        return [Choice(degree, s) for degree in self._plan.spec.degrees for s in self._strengths]

    def run(self, progress: Progress) -> Tallies:
        if self._judged is not None:
            return self._refit(self._training, self._judged)
        folds = self._plan.spec.folds or 0
        shared = self._summarize_folds(progress.between(0, 0.5))
        progress = progress.between(0.5 if shared else 0, 1)
        by_fold = []
        for fold in range(folds):
            tallies = self._from_summaries(*shared, fold) if shared else None
            if tallies is None:
                sides = (self._dealer.fold(folds, fold, held) for held in (False, True))
                tallies = self._refit(*(subset(self._training, side) for side in sides))
            by_fold.append(tallies)
            progress((fold + 1) / folds)
        return {
            choice: [tally for tallies in by_fold for tally in tallies[choice]]
            for choice in self.choices()
            if all(choice in tallies for tallies in by_fold)
        }

    def pose(self, choice: Choice, history: History, progress: Progress) -> Problem:
        """The final fit's problem. One pass serves it and the folds, if their terms are alike."""
        plan, goal, training = self._plan, self._goal, self._training
        blank = plan.blank_terms(choice.degree, penalized=bool(choice.strength))
        posed = self._summarize_folds(progress) if blank == self._blank else None
        if posed is None:
            terms = learn(plan, blank, goal, training, history, self._judged)
            posed = pose(terms, goal, training.during(progress), plan.spec.seed)
        return replace(posed[0], population=training)

    def has_no_minimum(self, choice: Choice) -> bool:
        """Whether its features separate the classes in all the rows. Then they did in some fold."""
        in_doubt = self._plan.spec.searches and self._goal.classes and self.failure
        if choice.strength or not in_doubt:
            return False
        try:
            solve(_up_to(choice.degree, self._pose(self._training)), Auto(), Shrinkage())
        except InvalidError as error:
            self.failure = error
            return True
        return False

    @cached_property
    def _dealer(self) -> Dealer:
        return dealer(self._training, self._goal.classes, self._plan.spec.seed)

    def _refit(self, training: Population, judged: Population) -> Tallies:
        problem = self._pose(training)
        models = self._fit(problem)
        tallies = score(
            problem.design, [*models.values()], self._goal, judged.rows, problem.intercept
        )
        return dict(zip(models, tallies, strict=True))

    def _pose(self, training: Population) -> Problem:
        history = History(progress=training.rows.progress)
        terms = learn(self._plan, self._blank, self._goal, training, history)
        return self._meet(pose(terms, self._goal, training, self._plan.spec.seed)[0])

    @cached_property
    def _shared_terms(self) -> list[Term] | None:
        """The terms of every fold, if one pass can hold all of their fits and costs."""
        goal, spec, folds = self._goal, self._plan.spec, self._plan.spec.folds
        factors = (factor for term in self._blank for factor in term.factors)
        if (
            folds is None
            or goal.classes is not None
            or goal.imputes
            or any(isinstance(factor, Spline | Network) for factor in factors)
            or (isinstance(spec.solver, GradientDescent) and spec.solver.batch_size)
        ):
            return None
        terms = learn(self._plan, self._blank, goal, self._training, History())
        width, fitted = feature_count(terms), self._training.size * (1 - 1 / folds)
        return terms if width <= fitted and folds * width**2 <= _MAX_FOLD_SUMMARY_VALUES else None

    def _summarize_folds(self, progress: Progress) -> tuple[Problem, Summaries] | None:
        spec, terms = self._plan.spec, self._shared_terms
        if self._summarized is None and terms is not None and spec.folds is not None:
            by_fold = spec.folds, self._dealer.sorted_by_fold(spec.folds)
            training = self._training.during(progress)
            self._summarized = pose(terms, self._goal, training, spec.seed, by_fold)
            self._meet(self._summarized[0])
        return self._summarized

    def _from_summaries(self, whole: Problem, summaries: Summaries, fold: int) -> Tallies | None:
        summary = summaries.without(fold)
        if summary is None:
            return None
        models = self._fit(replace(whole, summary=summary))
        residuals = summaries.residuals(fold, np.vstack([*models.values()]))
        return {choice: [own] for choice, own in zip(models, residuals, strict=True)}

    def _meet(self, problem: Problem) -> Problem:
        self.baseline = problem.summary.baseline_cost(problem.intercept)
        self._strengths = self._strengths or [*automatic_strengths(self._plan.spec, problem)]
        return problem

    def _fit(self, problem: Problem) -> dict[Choice, Floats]:
        strengths = sorted(self._strengths, key=lambda strength: -(strength or 0))
        shrinkages = [shrinkage_for(self._plan.spec, strength, problem) for strength in strengths]
        models = {}
        for degree in self._plan.spec.degrees:
            path = self._path(_up_to(degree, problem), shrinkages)
            for strength, weights in zip(strengths, path, strict=True):
                if weights is not None:
                    models[Choice(degree, strength)] = weights
        if not models and self.failure:
            raise self.failure
        return models

    def _path(self, problem: Problem, shrinkages: list[Shrinkage]) -> list[Floats | None]:
        solver = self._plan.spec.solver
        try:
            return [*solve_path(problem, solver, shrinkages)]
        except InvalidError as error:
            self.failure = error
        if len(shrinkages) > 1:
            return [self._path(problem, [shrinkage])[0] for shrinkage in shrinkages]
        if self.failure.code == "separation":
            return [solve(problem, solver, _SEPARATED_FOLD).weights]
        return [None]


def _up_to(degree: int | None, problem: Problem) -> Problem:
    terms = [term for term in problem.basis.terms if not degree or len(term.factors) <= degree]
    if len(terms) == len(problem.basis.terms):
        return problem
    return replace(problem, summary=problem.summary.leading(feature_count(terms)))
