"""What is added to the mean loss to hold the coefficients back."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from app.core.formula.binding import is_indicators
from app.core.formula.factors import Number, Spline
from app.core.linalg.matrices import Matrix, dense, length, lengths_of
from app.core.problem.coordinates import Coordinates
from app.core.problem.problem import Problem
from app.core.problem.separated import PRIOR_SD, Separated
from app.core.table import Floats

# The standard error of a spline's coefficient, as a multiple of one row's noise. It counts for more
# in a product of splines, where new rows do fall far from the old.
_MOST_CURVE_ERROR, _MOST_SURFACE_ERROR = 100, 10


class TermPenalty(NamedTuple):
    """‖`root`·w‖²/2, for w the coefficients of one term's `features` on the shifted basis."""

    features: slice
    root: Floats


@dataclass(frozen=True)
class Regularizer:
    """`l1`·‖w‖₁ + `l2`·‖w‖²/2 on the scaled coefficients, plus each term's own penalty."""

    l1: float = 0.0
    l2: float = 0.0
    terms: tuple[TermPenalty, ...] = ()

    @property
    def shrinks(self) -> bool:
        """Whether it holds back every coefficient but the intercept."""
        return bool(self.l1 or self.l2)

    def __bool__(self) -> bool:
        return self.shrinks or bool(self.terms)

    def lasso(self, coordinates: Coordinates) -> Floats | None:
        """Each θ's factor in the L1 part. The coordinates must not mix the features."""
        return self.l1 * coordinates.to_penalized.diagonal() if self.l1 else None

    def ridge_rows(self, coordinates: Coordinates) -> Matrix | None:
        """The quadratic part is ‖rows·θ‖²/2: in least squares, more rows with a target of 0."""
        rows = [self.l2**0.5 * coordinates.to_penalized] if self.l2 else []
        rows += [one.root @ coordinates.to_shifted[one.features] for one in self.terms]
        if len(rows) <= 1:
            return rows[0] if rows else None
        return np.vstack([*map(dense, rows)])


def prior_strength(problem: Problem) -> float:
    """That of a ridge which is a normal prior of PRIOR_SD, in a table with so many rows."""
    return problem.rough_dispersion / problem.summary.rows / PRIOR_SD**2


def spline_priors(problem: Problem) -> tuple[TermPenalty, ...]:
    """For the terms with splines, if the rows leave some of their coefficients almost free.

    That is so in the empty corners of a product, and beside features that can mimic the curve. A
    spline lies between its coefficients, so holding those holds it wherever a new row falls.
    """
    terms, summary, sizes, thin = problem.basis.terms, problem.summary, [], False
    for term, stop in zip(terms, accumulate(term.width for term in terms), strict=True):
        if (splines := sum(isinstance(one, Spline) for one in term.factors)) and term.width:
            own = slice(stop - term.width, stop)
            # About the size of its other factors.
            size = length(summary.r[:, own].ravel()) / summary.weight**0.5
            errors = lengths_of(summary.inverse[own], 1) * (summary.weight / summary.rows) ** 0.5
            thin |= bool(
                size * errors.max() > (_MOST_CURVE_ERROR if splines == 1 else _MOST_SURFACE_ERROR)
            )
            sizes.append((own, size))
    if not thin:
        return ()
    strength, family = prior_strength(problem), problem.family
    if family.link == "log" and not family.student:
        # Counts may vary far more or less than their φ of 1 has it, so their deviance stands in.
        strength *= max(2 * problem.null.cost, 0) or 1
    return tuple(
        TermPenalty(own, strength**0.5 * size * np.eye(own.stop - own.start)) for own, size in sizes
    )


def level_priors(problem: Problem, separated: Separated) -> tuple[TermPenalty, ...]:
    terms, summary, priors = problem.basis.terms, problem.summary, []
    for prior in separated.priors(terms) if separated else ():
        root = prior_strength(problem) ** 0.5 * prior.contrasts
        term, columns = terms[prior.term], problem.rows.columns
        if len(term.factors) == 1 and isinstance(amount := term.factors[0], Number):
            # The effect of its largest value.
            [name, *_] = term.inputs
            reach = (columns[name].max or 0) - (columns[name].min or 0)
            root *= 1 if is_indicators(term, columns) else reach * amount.scale
        elif not is_indicators(term, columns):
            root *= length(summary.r[:, prior.features].ravel()) / summary.weight**0.5
        priors.append(TermPenalty(prior.features, root))
    return tuple(priors)
