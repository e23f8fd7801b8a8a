"""Monotone effects as linear constraints on a model's coefficients.

Each term that reads a constrained input is linear between a finite set of points, along the input
and along its other factors. So the model rises with the input in every possible row if, on each
interval between those points,

    Σ over the terms of (the term's least step over the points of its other factors) ≥ 0.

Every choice of one point from each term gives a linear constraint. They are far too many to list,
so `Monotone.violated` finds the worst one on each interval.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from app.core.errors import InvalidError
from app.core.formula.directions import cannot_hold, direction
from app.core.formula.expressions import (
    band_names,
    column_names,
    numbers,
    spell,
    without_imputation,
)
from app.core.formula.factors import Category, Number, Simple, Spline
from app.core.formula.knots import Knots
from app.core.formula.terms import Term, owners, simple_factors, smooth_of
from app.core.table import Floats, Ints

# A curve that is held level still rises by this share of its size on each interval, so that
# rounding cannot turn it.
_MARGIN = 1e-13


@dataclass(frozen=True)
class _TermSteps:
    """One term's step on each interval of the input, at each point of its other factors."""

    features: slice
    # Each factor has its functions' values, as (points × functions). The input's factor is first,
    # and has their steps on its intervals instead.
    bases: list[Floats]
    # Each feature uses one function of each factor, and `functions` is (factors × features).
    functions: Ints
    # A curve is a smooth of the input alone. `with_margin` tilts only curves, as tilting one moves
    # every row in the same way.
    is_curve: bool

    def steps(self, coefficients: Floats) -> Floats:
        """Returns an array of the shape (intervals × combinations of the other factors' points)."""
        table = np.zeros([basis.shape[1] for basis in self.bases])
        table[*self.functions] = coefficients[self.features]
        for basis in self.bases:
            table = np.tensordot(table, basis, (0, 1))
        return np.asarray(table.reshape(len(table), -1))

    def weights(self, intervals: Ints, combinations: Ints) -> Floats:
        """For each of these entries of `steps`, the features' weights that give it."""
        shape = [len(basis) for basis in self.bases]
        points = np.unravel_index(intervals * np.prod(shape[1:], dtype=int) + combinations, shape)
        rows = zip(self.bases, points, self.functions, strict=True)
        return np.asarray(
            np.prod([basis[at][:, functions] for basis, at, functions in rows], axis=0)
        )


class Monotone:
    """The constraints of some inputs, whose `signs` are 1 to increase and −1 to decrease.

    Its methods take the coefficients of `features`, which are those of the terms that read them.
    """

    def __init__(self, terms: Sequence[Term], signs: Mapping[str, int], averages: bool) -> None:
        """`averages` is whether a level that training never saw gets the average effect."""
        places = [at for at, term in enumerate(terms) if not signs.keys().isdisjoint(term.inputs)]
        self.features = np.flatnonzero(np.isin(owners(terms), places))
        self._terms = [terms[at] for at in places]
        # The terms of a group read one input through one expression, and must rise together.
        self._groups = [
            group
            for name, sign in signs.items()
            for group in _groups(self._terms, name, sign, averages)
        ]

    def violated(self, coefficients: Floats, tolerances: Floats) -> Floats:
        """The most violated constraint of each interval, for a cutting-plane method.

        Each is a row a with a·coefficients < −|a|·tolerances.
        """
        constraints = [np.empty((0, len(self.features)))]
        for group in self._groups:
            steps = [term.steps(coefficients) for term in group]
            least = np.sum([term_steps.min(axis=1) for term_steps in steps], axis=0)
            intervals = np.flatnonzero(least < 0)
            rows = np.zeros((len(intervals), len(self.features)))
            for term, term_steps in zip(group, steps, strict=True):
                worst = term_steps[intervals].argmin(axis=1)
                rows[:, term.features] = term.weights(intervals, worst)
            constraints.append(rows[least[intervals] < -np.abs(rows) @ tolerances])
        return np.vstack(constraints)

    def holds(self, coefficients: Floats) -> bool:
        return not len(self.violated(coefficients, np.zeros(len(coefficients))))

    def with_margin(self, coefficients: Floats) -> Floats:
        """Adds just enough of a rising function to each curve that none of its steps is level."""
        coefficients = coefficients.copy()
        for group in self._groups:
            least = np.sum([term.steps(coefficients).min(axis=1) for term in group], axis=0)
            size = max(np.abs(coefficients[term.features]).max() for term in group)
            for curve in [term for term in group if term.is_curve][:1]:
                steps = curve.bases[0][:, curve.functions[0]]
                # A curve has no steps beyond its knots, where only a line has.
                inside = steps.any(axis=1)
                steps, shortfall = steps[inside], (_MARGIN * size - least[inside]).clip(0)
                strictly_monotone = np.flatnonzero(
                    (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
                )
                if len(strictly_monotone) and shortfall.any():
                    amounts = (shortfall[:, None] / np.abs(steps[:, strictly_monotone])).max(axis=0)
                    best = strictly_monotone[amounts.argmin()]
                    coefficients[curve.features][best] += np.copysign(amounts.min(), steps[0, best])
        return coefficients

    def bounds(self) -> Floats:
        """Each coefficient's sign, for a lasso. No constraint may involve several coefficients."""
        signs = np.zeros(len(self.features))
        for term, *others in self._groups:
            if others or np.size(term.bases[0]) > 1 or len(term.bases) > 1:
                detail = (
                    "With `monotone`, an L1 penalty suits only inputs that have one coefficient "
                    'each. Use "l1_ratio": 0, or `smooth`, which chooses its own penalty.'
                )
                raise InvalidError("invalid_combination", detail, "penalty.l1_ratio")
            signs[term.features] = np.sign(term.bases[0].item())
        return signs


def _groups(
    terms: Sequence[Term], name: str, sign: int, averages: bool
) -> Iterator[list[_TermSteps]]:
    grouped: dict[object, list[tuple[Term, slice, Simple]]] = {}
    for term, stop in zip(terms, accumulate(term.width for term in terms), strict=True):
        if name in term.inputs and term.width:
            factor = next(one for one in simple_factors([term]) if name in column_names(one.of))
            if averages and isinstance(factor, Category) and not _has_every_level(factor):
                raise cannot_hold(
                    name,
                    f"{spell(without_imputation(factor.of))} has levels that training did not see, "
                    'and "unknown_category": "average" would put those out of order',
                )
            key = factor if isinstance(factor, Spline) else without_imputation(factor.of)
            grouped.setdefault(key, []).append((term, slice(stop - term.width, stop), factor))
    for members in grouped.values():
        points = _points([factor for _, _, factor in members])
        rising = sign * (direction(members[0][2].of, name) or 0)
        if len(points) > 1:
            yield [_term_steps(*member, points, rising) for member in members]


def _has_every_level(category: Category) -> bool:
    every = 2 if category.type == "boolean" else len(band_names(category.of))
    return len(category.known) == every


def _points(factors: Sequence[Simple]) -> Floats:
    """The values between which all these factors are linear."""
    if isinstance(first := factors[0], Spline):
        return np.arange(first.width + 1.0)
    knots = [one.knots for one in factors if isinstance(one, Knots)]
    points = np.unique(
        np.hstack([[], *knots, *(f.known for f in factors if isinstance(f, Category))])
    )
    if lines := [one for one in factors if isinstance(one, Number)]:
        # A line goes on beyond the knots, where it must rise by itself.
        low, high = points[[0, -1]] if len(points) else [lines[0].centre] * 2
        reach = (high - low) or max(1 / lines[0].scale, abs(low))
        points = np.hstack([low - reach, points, high + reach])
    return np.asarray(points)


def _term_steps(
    term: Term, features: slice, input_factor: Simple, points: Floats, sign: int
) -> _TermSteps:
    factors, smooth = [*simple_factors([term])], smooth_of(term)
    if smooth and smooth.bases:
        bases, functions = [basis.T for basis in smooth.bases], np.array(smooth.functions).T
    else:
        bases = [*map(_at_nodes, factors)]
        functions = np.indices([one.width for one in factors]).reshape(len(factors), -1)
    for place, factor in enumerate(factors):
        if factor is input_factor:
            bases[place] = sign * np.diff(_at_points(input_factor, bases[place], points), axis=0)
        elif isinstance(factor, Knots) and not factor.takes_gaps:
            bases[place] = bases[place][:-1]
    order = sorted(range(len(factors)), key=lambda place: factors[place] is not input_factor)
    is_curve = isinstance(input_factor, Knots) and len(factors) == 1
    return _TermSteps(features, [bases[place] for place in order], functions[order], is_curve)


def _at_nodes(factor: Simple) -> Floats:
    """A factor's functions at nodes, such that any row is a weighted mean of those nodes."""
    if isinstance(factor, Category):
        return np.asarray(factor.coding.toarray())
    if isinstance(factor, Number):
        values = [0.0, 1.0] if column_names(factor.of) else [float(numbers(factor.of, {}))]
        return np.asarray((np.array(values)[:, None] - factor.centre) * factor.scale)
    # B-splines sum to 1, so a spline lies between its coefficients, and rises if they do.
    return np.eye(factor.width + 1, factor.width, -1)


def _at_points(factor: Simple, at_nodes: Floats, points: Floats) -> Floats:
    if isinstance(factor, Number):
        return np.asarray((points[:, None] - factor.centre) * factor.scale)
    if isinstance(factor, Knots | Category):
        nodes = np.array(factor.knots if isinstance(factor, Knots) else factor.known, float)
        return np.array([np.interp(points, nodes, one[: len(nodes)]) for one in at_nodes.T]).T
    return at_nodes
