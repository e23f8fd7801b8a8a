"""Fits every combination of degree and penalty strength that a run asks for to a set of rows."""

from dataclasses import dataclass, replace

from app.core.errors import InvalidError
from app.core.families.family import Family
from app.core.fit.estimate import estimate
from app.core.fit.penalty import Penalty, prior_strength
from app.core.fit.problem import Problem
from app.core.fit.result import Estimate
from app.core.fitting import fit_path
from app.core.formula.terms import feature_count
from app.core.request.plan import Plan
from app.core.selection.strengths import automatic_strengths, penalties_for


@dataclass(frozen=True)
class Choice:
    degree: int | None
    strength: float | None


class Grid:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._spec = plan, plan.spec
        given = plan.spec.penalty.strength if plan.spec.penalty else None
        # With "auto", `prepare` takes the strengths from the first problem.
        self._strengths: list[float | None] = []
        if not isinstance(given, str):
            self._strengths = [*dict.fromkeys(given)] if isinstance(given, list) else [given]
        # The blank terms have the highest degree, so that each choice's terms are a prefix of them.
        self.blank_terms = plan.blank_terms(None, penalized=given == "auto" or any(self._strengths))
        self.shrinks = given == "auto" or all(map(plan.shrinks, self._strengths))
        # `separated` names the features that separated the rows of some fold, for a warning.
        self.separated: dict[str, None] = {}
        self.failure: InvalidError | None = None
        # `baseline` is roughly the null model's cost, which sets the scale of a tie between
        # choices.
        self.baseline = 0.0
        # Costs are comparable only under one value of a family's parameter, such as θ. So every
        # choice is validated under one `family`, which is that of the first fold's middle choice.
        self.family: Family | None = None

    def choices(self) -> list[Choice]:
        """Returns the choices. Automatic strengths are known only after `prepare`."""
        return [Choice(degree, s) for degree in self._spec.degrees for s in self._strengths]

    def prepare(self, problem: Problem) -> None:
        self.baseline = problem.r_factor.baseline_cost(problem.intercept)
        self._strengths = self._strengths or [*automatic_strengths(self._spec, problem)]

    def fit(self, problem: Problem) -> dict[Choice, Estimate]:
        """Returns the estimate of each choice that can be fitted."""
        strengths = sorted(self._strengths, key=lambda strength: -(strength or 0))
        penalties = penalties_for(self._spec, strengths, problem)
        self.separated |= dict.fromkeys(problem.separated.names(problem.basis.terms))
        fits: dict[Choice, Estimate] = {}
        for degree in self._spec.degrees:
            path = self._path(up_to_degree(degree, problem), penalties)
            fits |= {Choice(degree, s): one for s, one in zip(strengths, path, strict=True) if one}
        if not fits and self.failure:
            raise self.failure
        self.family = self.family or [*fits.values()][len(fits) // 2].family
        return fits

    def _path(self, problem: Problem, penalties: list[Penalty]) -> list[Estimate | None]:
        """Returns each penalty's estimate, or None for one that cannot be fitted."""
        try:
            return [*fit_path(self._plan, problem, penalties)]
        except InvalidError as error:
            self.failure = error
        if len(penalties) > 1:
            return [self._path(problem, [one])[0] for one in penalties]
        if self.failure.code != "separation":
            return [None]
        # Some folds can be separable when the whole table is not.
        self.separated["some of the features together"] = None
        guard = Penalty(l2=prior_strength(problem), monotone=penalties[0].monotone)
        return [estimate(problem, self._spec.solver, guard)]


def up_to_degree(degree: int | None, problem: Problem) -> Problem:
    """Returns the problem of the leading terms, which have at most this degree."""
    terms = [term for term in problem.basis.terms if not degree or len(term.factors) <= degree]
    if len(terms) == len(problem.basis.terms):
        return problem
    width, absorption = feature_count(terms), problem.absorption
    absorption = absorption and replace(absorption, r_factor=absorption.r_factor.leading(width))
    return replace(problem, r_factor=problem.r_factor.leading(width), absorption=absorption)
