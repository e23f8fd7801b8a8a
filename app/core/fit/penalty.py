"""The penalty that is added to the mean loss, and the weak priors that are added unasked."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from app.core.fit.coordinates import Coordinates
from app.core.fit.problem import Problem
from app.core.fit.separated_levels import PRIOR_SD
from app.core.formula.binding import is_indicators
from app.core.formula.factors import Number, Spline
from app.core.formula.monotone import Monotone
from app.core.linalg.matrices import Matrix, dense, length, lengths_of
from app.core.table import Floats

# A spline gets a prior if a coefficient's standard error is above this multiple of one row's noise.
# The limit is lower for a product of splines, where new rows do fall far from the training rows.
_MAX_CURVE_ERROR, _MAX_SURFACE_ERROR = 100, 10


class TermPenalty(NamedTuple):
    """‖`root`·w‖²/2, where w is the coefficients of one term's `features` on the shifted basis."""

    features: slice
    root: Floats


@dataclass(frozen=True)
class Penalty:
    """`l1`·‖w‖₁ + `l2`·‖w‖²/2 on the scaled coefficients, plus a block for each of some terms.

    These strengths are given. Those of smooths are chosen by REML, and absorbed levels have none.
    """

    l1: float = 0.0
    l2: float = 0.0
    splines: tuple[TermPenalty, ...] = ()
    # The priors of separated levels leave the other coefficients' tests valid.
    levels: tuple[TermPenalty, ...] = ()
    monotone: Monotone | None = None

    @property
    def shrinks(self) -> bool:
        """Whether it penalizes every coefficient but the intercept."""
        return bool(self.l1 or self.l2)

    @property
    def terms(self) -> tuple[TermPenalty, ...]:
        return self.splines + self.levels

    def __bool__(self) -> bool:
        return self.shrinks or bool(self.terms)

    def lasso(self, coordinates: Coordinates) -> Floats | None:
        """Each θ's factor in the L1 part. The coordinates must not mix the features."""
        return self.l1 * coordinates.to_penalized.diagonal() if self.l1 else None

    def ridge_rows(self, coordinates: Coordinates) -> Matrix | None:
        """A root of S: the quadratic part is ‖rows·θ‖²/2, like more rows whose target is 0."""
        rows = [self.l2**0.5 * coordinates.to_penalized] if self.l2 else []
        rows += [one.root @ coordinates.to_shifted[one.features] for one in self.terms]
        if len(rows) <= 1:
            return rows[0] if rows else None
        return np.vstack([*map(dense, rows)])

    def for_problem(self, problem: Problem) -> "Penalty":
        """The penalty as a solver applies it, with a prior on each of the separated levels.

        A strength is stated against the mean loss of all the rows. Absorbing sets some rows aside,
        and the solver's mean is of the others, so the strength grows to match.
        """
        scale = problem.r_factor.weight / problem.reduced.weight
        return replace(self, l1=self.l1 * scale, l2=self.l2 * scale, levels=_level_priors(problem))


def prior_strength(problem: Problem) -> float:
    """The ridge strength that equals a normal prior of standard deviation PRIOR_SD."""
    return problem.rough_dispersion / problem.cases / PRIOR_SD**2


def spline_priors(problem: Problem) -> tuple[TermPenalty, ...]:
    """Priors for the terms with splines, if the rows leave some of their coefficients almost free.

    That happens in the empty corners of a product, and beside features that can mimic the curve. A
    B-spline lies between its coefficients, so shrinking them bounds it wherever a new row falls.
    """
    terms, r_factor, sizes, is_loose = problem.basis.terms, problem.r_factor, [], False
    for term, stop in zip(terms, accumulate(term.width for term in terms), strict=True):
        if (splines := sum(isinstance(one, Spline) for one in term.factors)) and term.width:
            features = slice(stop - term.width, stop)
            # B-splines add up to 1, so the term's norm gives about the size of its other factors.
            size = length(r_factor.r[:, features].ravel()) / r_factor.weight**0.5
            errors = (
                lengths_of(r_factor.inverse[features], 1) * (r_factor.weight / r_factor.rows) ** 0.5
            )
            limit = _MAX_CURVE_ERROR if splines == 1 else _MAX_SURFACE_ERROR
            is_loose |= bool(size * errors.max() > limit)
            sizes.append((features, size))
    if not is_loose:
        return ()
    strength, family = prior_strength(problem), problem.family
    if family.link == "log" and not family.estimates_dispersion:
        # Counts may vary far more or less than a dispersion of 1 says, so their deviance is used.
        strength *= max(2 * problem.null.cost, 0) or 1
    return tuple(
        TermPenalty(features, strength**0.5 * size * np.eye(features.stop - features.start))
        for features, size in sizes
    )


def _level_priors(problem: Problem) -> tuple[TermPenalty, ...]:
    terms, r_factor, priors = problem.basis.terms, problem.r_factor, []
    for prior in problem.separated.priors(terms) if problem.separated else ():
        root = prior_strength(problem) ** 0.5 * prior.contrasts
        term, columns = terms[prior.term], problem.rows.columns
        if len(term.factors) == 1 and isinstance(amount := term.factors[0], Number):
            # The prior is on the effect of the number's whole range.
            [name, *_] = term.inputs
            reach = (columns[name].max or 0) - (columns[name].min or 0)
            root *= 1 if is_indicators(term, columns) else reach * amount.scale
        elif not is_indicators(term, columns):
            root *= length(r_factor.r[:, prior.features].ravel()) / r_factor.weight**0.5
        priors.append(TermPenalty(prior.features, root))
    return tuple(priors)
