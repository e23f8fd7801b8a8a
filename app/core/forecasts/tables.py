"""Turns a table of later values into a smooth, so that a forecast is a term like any other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from app.core.formula.factors import Category
from app.core.formula.featurizers import spell_margin
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, single
from app.core.table import Floats

# A pattern that is this much smaller than the table's largest is left out.
_NEGLIGIBLE = 1e-4


class FittedTerm(NamedTuple):
    """A term with its coefficients."""

    term: Term
    coefficients: Floats

    @property
    def smooth(self) -> Smooth:
        return cast(Smooth, self.term.factors[0])

    def with_smooth(self, smooth: Smooth) -> "FittedTerm":
        return self._replace(term=replace(self.term, factors=(smooth,)))


def fitted_terms(terms: Sequence[Term], coefficients: Floats) -> list[FittedTerm]:
    return [
        *map(FittedTerm, terms, np.split(coefficients, np.cumsum([one.width for one in terms])))
    ]


def tabulated(margins: Sequence[Knots | Category], table: Floats) -> list[FittedTerm]:
    """A smooth that has these values at its nodes, or nothing if they are all 0.

    The first margin is time. `table` leaves out its first knot, where the training rows end and
    every value is 0. Nodes that it leaves out at the end of any margin are 0 too. Singular value
    decompositions reduce it to a few features, each a product of one function of each margin.
    """
    if not table.any():
        return []
    # The first SVD separates time from the other margins. A second one then splits each of its
    # patterns between those margins, of which there are at most two.
    time_functions, singular_values, patterns = np.linalg.svd(
        table.reshape(len(table), -1), full_matrices=False
    )
    threshold, features = _NEGLIGIBLE * singular_values[0], []
    for place in np.flatnonzero(singular_values > threshold).tolist():
        pattern = singular_values[place] * patterns[place].reshape([*table.shape, 1][1], -1)
        left, inner_values, right = np.linalg.svd(pattern, full_matrices=False)
        features += [
            (inner_values[k], place, left[:, k], right[k])
            for k in np.flatnonzero(inner_values > threshold)
        ]
    coefficients, places, *others = map(np.array, zip(*features, strict=True))
    # An absent margin has singular vectors of ±1, whose signs go into the coefficients.
    for unused in others[len(margins) - 1 :]:
        coefficients *= unused[:, 0]
    bases = [np.pad(time_functions.T[: places[-1] + 1], [(0, 0), (1, 0)]), *others]
    padded = (
        np.pad(basis, [(0, 0), (0, nodes - basis.shape[1])])
        for nodes, basis in zip(Smooth(tuple(margins)).shape, bases, strict=False)
    )
    rows = enumerate(places.tolist())
    functions = tuple((place, *[k] * (len(margins) - 1)) for k, place in rows)
    label = f"forecast({', '.join(map(spell_margin, margins))})"
    return [
        FittedTerm(single(Smooth(tuple(margins), tuple(padded), functions), label), coefficients)
    ]


def with_knots(smooth: Smooth, place: int, knots: Iterable[float], values: Floats) -> Smooth:
    """The smooth with other `knots` on one margin, where its functions have these `values`."""
    margin = replace(cast(Knots, smooth.margins[place]), knots=tuple(map(float, knots)))
    return with_margin(smooth, place, margin, values)


def with_margin(smooth: Smooth, place: int, margin: Knots, values: Floats) -> Smooth:
    margins, bases = [*smooth.margins], [*smooth.bases]
    margins[place], bases[place] = margin, np.hstack([values, bases[place][:, -1:]])
    return replace(smooth, margins=tuple(margins), bases=tuple(bases))
