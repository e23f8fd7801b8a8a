"""Writes terms as SQL: a column for each factor's value, and weighted sums over those columns."""

import math
from collections.abc import Sequence
from copy import copy
from itertools import pairwise

import numpy as np

from app.core.formula.expressions import keeps_gaps
from app.core.formula.factors import Category, Fourier, Number, Simple, Spline
from app.core.formula.knots import Knots
from app.core.formula.terms import Term, owners, simple_factors, smooth_of
from app.core.model.predictor import Predictor
from app.core.table import Floats
from app.serving.sql.dialects import number_literal as literal
from app.serving.sql.expressions import ExpressionWriter, chain
from app.serving.sql.levels import level_literal, spellings

# Far from zero, a value has too few digits left to give its phase.
MAX_PERIODS = 1e10


class TermWriter:
    """Writes terms that have no network. `weights` has every set of weights that they will get."""

    def __init__(
        self,
        predictor: Predictor,
        terms: Sequence[Term],
        weights: Floats,
        expressions: ExpressionWriter,
    ) -> None:
        self._terms = terms
        self._expressions = expressions
        self._dialect = expressions.dialect
        self._averages = predictor.unknown_category == "average"
        self._imputes = predictor.imputes
        degrees: dict[Simple, int] = {}
        for term in terms:
            unbounded = sum(isinstance(factor, Number | Spline) for factor in term.factors)
            for factor in simple_factors([term]):
                degrees[factor] = max(degrees.get(factor, 1), unbounded)
        # `room` is how many powers of ten a product of factors may span either way before
        # multiplying it by a weight could overflow or underflow.
        room = max(290 - np.abs(np.log10(np.abs(weights[weights != 0]))).max(initial=0), 30)
        self._names = {factor: f"factor_{place}" for place, factor in enumerate(degrees)}
        self.columns = [
            f"{self._value(factor, 10 ** (room / degree))} AS {self._names[factor]}"
            for factor, degree in degrees.items()
        ]

    def weighted_sum(self, weights: Floats, *, sparse: bool = False) -> str:
        """`sparse` leaves out the terms whose weights are all 0."""
        parts, start = [], 0
        for term in self._terms:
            own = weights[start : start + term.width]
            start += term.width
            if sparse and not own.any():
                continue
            if smooth := smooth_of(term):
                table = smooth.at_nodes(own[None])
                # Levels are the longest to write, and the first margin is written only once.
                order = sorted(range(len(smooth.shape)), key=lambda at: smooth.margins[at].kind)
                margins = [smooth.margins[at] for at in order]
                parts.append(self._look_up(margins, table.reshape(smooth.shape).transpose(order)))
            elif term.width:
                factors = list(simple_factors([term]))
                own = own.reshape([f.width for f in factors])
                order = sorted(range(len(factors)), key=lambda place: _RANK[factors[place].kind])
                parts.append(self._product([factors[at] for at in order], own.transpose(order)))
            else:
                # A category of one level has no feature, but still refuses any other level.
                lone = [factor for factor in term.factors if isinstance(factor, Category)]
                parts += [self._choice(one, [], np.zeros(one.width)) for one in lone]
        return chain(parts or ["0.0"], "\n      + ")

    def satisfies(self, identity: Floats) -> str:
        """The condition that a row satisfies an identity, or has a new level in it."""
        strict, involved = copy(self), np.unique(owners(self._terms)[identity != 0])
        strict._terms = [self._terms[place] for place in involved]
        strict._averages = strict._imputes = False
        total = strict.weighted_sum(identity[np.isin(owners(self._terms), involved)])
        return f"COALESCE(abs({total}) <= 1, TRUE)"

    def _value(self, factor: Simple, largest: float) -> str:
        """A factor's value. Where overflows raise, it is NULL past `largest` and 0 near zero."""
        value, apply = self._expressions.write(factor.of), self._expressions.apply
        if isinstance(factor, Category):
            return value
        if isinstance(factor, Knots | Fourier) and self._dialect.raises:
            # Both divide the value, and a quotient that underflows would fail the query.
            value = apply("CASE WHEN abs({0}) < 1e-280 THEN 0.0 ELSE {0} END", value)
        if isinstance(factor, Knots):
            return apply(_position(factor), value)
        if isinstance(factor, Fourier):
            period = literal(factor.period)
            in_range = f"abs({{0}}) < {literal(factor.period * MAX_PERIODS)}"
            turns = f"({{0}} - {period} * floor({{0}} / {period})) / {period}"
            return apply(f"CASE WHEN {in_range} THEN {turns} END", value)
        if isinstance(factor, Spline):
            centre, scale = factor.knots[0], 1 / factor.span
        else:
            centre, scale = factor.centre, factor.scale
        shifted = f"({{0}} - {literal(centre)})" if centre else "{0}"
        scaled = shifted if scale == 1 else f"({shifted} * {literal(scale)})"
        if not self._dialect.raises or not scale:
            return apply(scaled, value)
        # Within these bounds, no product of factors can overflow or underflow.
        power = 1 / 3 if isinstance(factor, Spline) else 1
        least, most = largest**-power / abs(scale), min(largest / abs(scale), 1e300)
        return apply(
            f"CASE WHEN abs({shifted}) < {literal(least)} THEN 0.0"
            f" WHEN abs({shifted}) < {literal(most)} THEN {scaled} END",
            value,
        )

    def _product(self, factors: list[Simple], weights: Floats) -> str:
        """Σ weights[i, j, …] · (row i of the first factor) · (row j of the second) · …"""
        if not factors:
            return literal(float(weights))
        first, *rest = factors
        name = self._names[first]
        if isinstance(first, Number):
            return f"{name} * {self._product(rest, weights[0])}"
        if isinstance(first, Category):
            return self._choice(first, rest, weights)
        if isinstance(first, Fourier):
            angles = [f"{literal(2 * math.pi * (k + 1))} * {name}" for k in range(first.harmonics)]
            rows = [f"{wave}({angle})" for angle in angles for wave in ("sin", "cos")]
        elif isinstance(first, Knots):
            raise AssertionError("knots belong to a smooth")
        elif rest:
            rows = [_spline(first, name, unit) for unit in np.eye(first.width)]
        else:
            return _spline(first, name, weights)
        pairs = zip(rows, weights, strict=True)
        return chain([f"{row} * {self._product(rest, own)}" for row, own in pairs], " + ")

    def _look_up(self, margins: Sequence[Knots | Category], table: Floats) -> str:
        """Interpolates a smooth from its values at the nodes."""
        if not margins:
            return literal(float(table))
        first, *rest = margins
        values = [self._look_up(rest, own) for own in table]
        if isinstance(first, Category):
            return self._cases(first, values)
        # A position lies between an even node and an odd one, so each value is written once.
        name, sides = self._names[first], []
        for odd, node in enumerate(
            [f"2 * floor(({name} + 1) / 2)", f"(2 * floor({name} / 2) + 1)"]
        ):
            cases = " ".join(f"WHEN {at} THEN {values[at]}" for at in range(odd, len(values), 2))
            sides.append(f"(1 - abs({name} - {node})) * CASE {node} {cases} ELSE 0.0 END")
        return f"({' + '.join(sides)})"

    def _choice(self, category: Category, rest: list[Simple], weights: Floats) -> str:
        """Multiplies a category by the `rest` of the factors, with one branch for each level."""
        flat = weights.reshape(category.width, -1 if rest else 1)
        by_code = (category.coding @ flat).reshape(category.unknown + 1, *weights.shape[1:])
        return self._cases(category, [self._product(rest, own) for own in by_code])

    def _cases(self, category: Category, by_code: list[str]) -> str:
        """Picks a value by the row's level. The last of `by_code` is for a new level."""
        name, (*values, average) = self._names[category], by_code
        cases = [
            f"WHEN {level_literal(spelling, self._dialect)} THEN {value}"
            for level, value in zip(category.known, values, strict=False)
            for spelling in spellings(level)
        ]
        otherwise = "NULL"
        if self._averages:
            is_finite = "TRUE" if category.type == "text" else f"abs({name}) < 1.79e308"
            otherwise = f"CASE WHEN {is_finite} THEN {average} END"
        if None in category.levels:
            gap = values[-1]
        else:
            gap = average if self._imputes and keeps_gaps(category.of) else "NULL"
        known = f"CASE {name} {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise
        return f"CASE WHEN {name} IS NULL THEN {gap} ELSE {known} END"


# A spline is shortest as the last factor, where its features merge into one curve.
_RANK = {"number": 0, "category": 1, "fourier": 2, "spline": 3}


def _position(knots: Knots) -> str:
    """A template for the position of {0} among the nodes: 0 at the first knot, 1 at the next."""
    gap = literal(len(knots.knots)) if knots.takes_gaps else "NULL"
    cases = [f"WHEN {{0}} IS NULL THEN {gap}", "WHEN NOT abs({0}) < 1.79e308 THEN NULL"]
    cases.append(f"WHEN {{0}} <= {literal(knots.knots[0])} THEN 0.0")
    for at, (low, high) in enumerate(pairwise(knots.knots)):
        along = f"({{0}} - {literal(low)}) / {literal(high - low)}"
        cases.append(f"WHEN {{0}} < {literal(high)} THEN {at} + {along}")
    return f"CASE {' '.join(cases)} ELSE {literal(len(knots.knots) - 1)} END"


def _spline(spline: Spline, name: str, weights: Floats) -> str:
    """The weighted sum of a spline's features.

    The column `name` is 0 at the first knot and 1 at the last.
    """
    origins = ((spline.origins - spline.knots[0]) / spline.span).tolist()
    curves = []
    for origin, cubic in zip(origins, np.einsum("j,dji->id", weights, spline.pieces), strict=True):
        *lower, curve = map(literal, np.trim_zeros(cubic, "b").tolist() or [0.0])
        for coefficient in reversed(lower):
            curve = f"({coefficient} + ({name} - {literal(origin)}) * {curve})"
        curves.append(curve)
    pairs = zip(origins[1:], curves, strict=False)
    cases = " ".join(f"WHEN {name} < {literal(end)} THEN {curve}" for end, curve in pairs)
    return f"CASE {cases} WHEN {name} >= 1.0 THEN {curves[-1]} END"
