"""Judges each degree and strength on rows that it was not fitted to, and picks the best."""

import math
from dataclasses import dataclass, replace

import numpy as np

from app.core.algebra.problem import Problem, pose
from app.core.errors import InvalidError
from app.core.features.factors import Network, Spline
from app.core.features.terms import feature_count
from app.core.learning.learn import learn
from app.core.model import Goal
from app.core.passes import Progress
from app.core.plan import Plan
from app.core.reports import Candidate, Metrics, finite
from app.core.results.scoring import Tally, cost_of, metrics_of, score
from app.core.rows.population import Population
from app.core.rows.splits import dealer, subset
from app.core.solving.descent import out_of_range
from app.core.solving.formulation import Shrinkage, formulate
from app.core.solving.history import History
from app.core.solving.solve import solve, solve_path
from app.core.spec import Auto, GradientDescent, Polynomial
from app.core.table import Floats

_MAX_FOLD_SUMMARY_VALUES = 30_000_000
# Some folds can be separable when the whole table is not; this keeps their weights finite.
_SEPARATED_FOLD = Shrinkage(l2=1e-6)


@dataclass(frozen=True)
class Choice:
    degree: int | None
    strength: float | None


@dataclass(frozen=True)
class Selection:
    best: Choice
    candidates: list[Candidate]
    metrics: Metrics


def only_choice(plan: Plan) -> Choice:
    strength = plan.spec.penalty.strength if plan.spec.penalty else None
    assert not isinstance(strength, list | str)
    return Choice(_degrees(plan)[0], strength)


def select(
    plan: Plan, goal: Goal, training: Population, judged: Population | None, progress: Progress
) -> Selection:
    """On the `judged` rows or, without any, by folds of the training rows."""
    search = _Search(plan, goal)
    training = training.during(progress.between(0, 0))
    if judged is None:
        tallies = search.by_folds(training, progress)
    else:
        tallies = search.refit(training, judged)
    costs = {choice: cost_of(own) if own else math.nan for choice, own in tallies.items()}
    usable = [choice for choice, cost in costs.items() if math.isfinite(cost)]
    if not usable:
        raise search.failure or out_of_range()
    # Of candidates that differ only by rounding, the simplest wins.
    spread = max(costs[choice] for choice in usable)
    good = min(costs[choice] for choice in usable) * (1 + 1e-10) + 1e-24 * min(
        spread, search.baseline
    )
    best = min(
        (c for c in usable if costs[c] <= good), key=lambda c: (c.degree or 0, -(c.strength or 0))
    )
    candidates = [
        Candidate(degree=choice.degree, strength=choice.strength, validation_cost=finite(cost))
        for choice, cost in costs.items()
    ]
    return Selection(best, candidates, metrics_of(tallies[best]))


def _degrees(plan: Plan) -> list[int | None]:
    featurizer = plan.spec.featurizer
    if not isinstance(featurizer, Polynomial):
        return [None]
    return [
        *dict.fromkeys(
            featurizer.degree if isinstance(featurizer.degree, list) else [featurizer.degree]
        )
    ]


class _Search:
    """Each method gives every choice's tallies; a choice that could not be fitted has none."""

    def __init__(self, plan: Plan, goal: Goal) -> None:
        self.plan, self.goal = plan, goal
        penalty = plan.spec.penalty
        self.l1_ratio = penalty.l1_ratio if penalty else 0.0
        # With "auto", the first problem that is posed sets the range.
        self.strengths: list[float | None] = []
        given = penalty.strength if penalty else None
        if not isinstance(given, str):
            self.strengths = [*dict.fromkeys(given)] if isinstance(given, list) else [given]
        self.blank = plan.blank_terms(None, penalized=not self.strengths or any(self.strengths))
        self.failure: InvalidError | None = None
        self.baseline = 0.0

    def by_folds(self, training: Population, progress: Progress) -> dict[Choice, list[Tally]]:
        validation, seed = self.plan.spec.validation, self.plan.spec.seed
        assert validation is not None
        folds = validation.folds or 0
        deal = dealer(training, self.goal.classes, seed)
        shared = None
        if self._folds_share_terms():
            terms = learn(self.plan, self.blank, self.goal, training, History())
            if folds * feature_count(terms) ** 2 <= _MAX_FOLD_SUMMARY_VALUES:
                passing = training.during(progress.between(0, 0.5))
                shared = pose(terms, self.goal, passing, seed, (folds, deal.sorted_by_fold(folds)))
                self._meet(shared[0])
                progress = progress.between(0.5, 1)
        totals: dict[Choice, list[Tally]] = {}
        for fold in range(folds):
            if shared and (summary := shared[1].without(fold)):
                models = self._fit(replace(shared[0], summary=summary))
                residuals = shared[1].residuals(fold, np.vstack([*models.values()]))
                found = self._all({c: [own] for c, own in zip(models, residuals, strict=True)})
            else:
                held = Population(training.rows.where(deal.fold(folds, fold, held=True)), [])
                found = self.refit(subset(training, deal.fold(folds, fold, held=False)), held)
            for choice, own in found.items():
                totals[choice] = (
                    totals.get(choice, []) + own if own and (not fold or totals[choice]) else []
                )
            progress((fold + 1) / folds)
        return totals

    def refit(self, training: Population, judged: Population) -> dict[Choice, list[Tally]]:
        history = History(progress=training.rows.progress)
        terms = learn(self.plan, self.blank, self.goal, training, history)
        problem, _ = pose(terms, self.goal, training, self.plan.spec.seed)
        self._meet(problem)
        models = self._fit(problem)
        tallies = score(
            problem.design, [*models.values()], self.goal, judged.rows, problem.intercept
        )
        return self._all(dict(zip(models, tallies, strict=True)))

    def _all(self, found: dict[Choice, list[Tally]]) -> dict[Choice, list[Tally]]:
        choices = (Choice(d, s) for d in _degrees(self.plan) for s in self.strengths)
        return {choice: found.get(choice, []) for choice in choices}

    def _folds_share_terms(self) -> bool:
        """Then one pass of fold summaries holds every fit and every cost."""
        solver = self.plan.spec.solver
        factors = (factor for term in self.blank for factor in term.factors)
        return not (
            self.goal.classes is not None
            or self.goal.imputes
            or any(isinstance(factor, Spline | Network) for factor in factors)
            or (isinstance(solver, GradientDescent) and solver.batch_size)
        )

    def _meet(self, problem: Problem) -> None:
        spread = problem.summary.spread(problem.intercept)
        self.baseline = spread / problem.summary.weight * spread
        self.strengths = self.strengths or [*_automatic_strengths(problem, self.l1_ratio)]

    def _fit(self, problem: Problem) -> dict[Choice, Floats]:
        strengths = sorted(self.strengths, key=lambda strength: -(strength or 0))
        shrinkages = [Shrinkage.of(strength, self.l1_ratio) for strength in strengths]
        models = {}
        for degree in _degrees(self.plan):
            width = feature_count(
                t for t in problem.basis.terms if not degree or len(t.factors) <= degree
            )
            lower = (
                problem
                if width == problem.basis.width
                else replace(problem, summary=problem.summary.leading(width))
            )
            for strength, weights in zip(strengths, self._path(lower, shrinkages), strict=True):
                if weights is not None:
                    models[Choice(degree, strength)] = weights
        if not models and self.failure:
            raise self.failure
        return models

    def _path(self, problem: Problem, shrinkages: list[Shrinkage]) -> list[Floats | None]:
        solver = self.plan.spec.solver
        try:
            return [*solve_path(problem, solver, shrinkages)]
        except InvalidError as error:
            self.failure = error
        if len(shrinkages) > 1:
            return [self._path(problem, [shrinkage])[0] for shrinkage in shrinkages]
        if self.failure.code == "separation":
            return [solve(problem, solver, _SEPARATED_FOLD).weights]
        return [None]


def _automatic_strengths(problem: Problem, l1_ratio: float) -> list[float]:
    """Evenly on a log scale, from one that leaves next to nothing to one that does nothing."""
    count = 100 if problem.goal.classes is None else 20
    if not l1_ratio:
        return [float(f"{strength:.3g}") for strength in np.geomspace(1e3, 1e-7, count)]
    formulation = formulate(problem, Auto(), Shrinkage(l1=1))
    gradient = formulation.loss.evaluate(formulation.start(Auto()))[1]
    # With centred features, this is the least strength under which every weight is zero.
    pulls = np.abs(gradient.reshape(formulation.outputs, -1)[:, problem.intercept :])
    top = float(pulls.max(initial=0)) / l1_ratio or 1.0
    return [
        float(f"{strength:.3g}")
        for strength in np.geomspace(top * 1.01, top * 1e-4 * l1_ratio, count)
    ]
