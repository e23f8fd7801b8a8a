"""Every combination of degree and strength that a run asks for, fitted to one set of rows."""

from dataclasses import dataclass, replace

from app.core.errors import InvalidError
from app.core.estimate import estimate, estimate_path
from app.core.families.family import Family
from app.core.formula.terms import feature_count
from app.core.penalties import Regularizer, prior_strength
from app.core.problem.problem import Problem
from app.core.request.plan import Plan
from app.core.selection.strengths import automatic_strengths, regularizers_for
from app.core.table import Floats


@dataclass(frozen=True)
class Choice:
    degree: int | None
    strength: float | None


class Grid:
    def __init__(self, plan: Plan) -> None:
        self._spec = plan.spec
        given = plan.spec.penalty.strength if plan.spec.penalty else None
        # With "auto", the first problem sets them.
        self._strengths: list[float | None] = []
        if not isinstance(given, str):
            self._strengths = [*dict.fromkeys(given)] if isinstance(given, list) else [given]
        # They serve every choice.
        self.blank_terms = plan.blank_terms(None, penalized=given == "auto" or any(self._strengths))
        self.shrinks = given == "auto" or all(map(plan.shrinks, self._strengths))
        # What separated the rows of some fold.
        self.separated: dict[str, None] = {}
        self.failure: InvalidError | None = None
        # About the cost of a model that knows only the mean.
        self.baseline = 0.0
        # Costs compare only under one value of a family's parameter, so all are judged by this.
        self.family: Family | None = None

    def choices(self) -> list[Choice]:
        """Strengths that come from the data are known only after `meet`."""
        return [Choice(degree, s) for degree in self._spec.degrees for s in self._strengths]

    def meet(self, problem: Problem) -> None:
        self.baseline = problem.summary.baseline_cost(problem.intercept)
        self._strengths = self._strengths or [*automatic_strengths(self._spec, problem)]

    def fit(self, problem: Problem) -> dict[Choice, Floats]:
        """The shifted coefficients of each choice that can be fitted."""
        strengths = sorted(self._strengths, key=lambda strength: -(strength or 0))
        regularizers = regularizers_for(self._spec, strengths, problem)
        self.separated |= dict.fromkeys(problem.separated.names(problem.basis.terms))
        fits: dict[Choice, tuple[Family, Floats]] = {}
        for degree in self._spec.degrees:
            path = self._path(up_to(degree, problem), regularizers)
            fits |= {Choice(degree, s): one for s, one in zip(strengths, path, strict=True) if one}
        if not fits and self.failure:
            raise self.failure
        self.family = self.family or [*fits.values()][len(fits) // 2][0]
        return {choice: shifted for choice, (_, shifted) in fits.items()}

    def _path(
        self, problem: Problem, regularizers: list[Regularizer]
    ) -> list[tuple[Family, Floats] | None]:
        try:
            return [*estimate_path(problem, self._spec.solver, regularizers)]
        except InvalidError as error:
            self.failure = error
        if len(regularizers) > 1:
            return [self._path(problem, [one])[0] for one in regularizers]
        if self.failure.code != "separation":
            return [None]
        # Some folds can be separable when the whole table is not.
        self.separated["some of the features together"] = None
        guard = Regularizer(l2=prior_strength(problem))
        found = estimate(problem, self._spec.solver, guard)
        return [(found.family, found.shifted)]


def up_to(degree: int | None, problem: Problem) -> Problem:
    terms = [term for term in problem.basis.terms if not degree or len(term.factors) <= degree]
    if len(terms) == len(problem.basis.terms):
        return problem
    return replace(problem, summary=problem.summary.leading(feature_count(terms)))
