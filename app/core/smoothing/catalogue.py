"""The smooths that a sample's inputs allow: those that a run names, and more to search among."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import cast

import numpy as np

from app.core.data.batches import Sample
from app.core.data.passes import Population
from app.core.errors import InvalidError
from app.core.formula.expressions import Name, numbers
from app.core.formula.factors import Category
from app.core.formula.featurizers import spell_margin
from app.core.formula.knots import Knots
from app.core.formula.smooth import MAX_SMOOTH_LEVELS
from app.core.learning.terms import count_levels, with_levels
from app.core.smoothing.axes import Axis, curve_axis, level_axis
from app.core.smoothing.fitter import MAX_NARROW_LEVELS
from app.core.smoothing.terms import SmoothTerm

MAX_JOINT_LEVELS, MAX_JOINT_NODES = 2_000, 100_000
# The search pairs this many of the leading inputs; and extends this many pairs by this many inputs.
_PAIRED_INPUTS, _EXTENDED_PAIRS, _THIRD_INPUTS = 25, 8, 10
_MAX_SEARCHED_NODES = {2: 8_000, 3: 4_000}
# With fewer values, a number's curve can take any shape already.
_LEAST_CODES = 9


class Catalogue:
    def __init__(self, training: Population, sample: Sample) -> None:
        self._training, self._sample = training, sample
        self._axes: dict[tuple[Knots | Category, int], Axis] = {}
        self._joint: dict[tuple[str, ...], SmoothTerm | None] = {}
        # Each input as it was before it had knots.
        self._margins: dict[str, Knots | Category] = {}

    def term(self, margins: Sequence[Knots | Category]) -> SmoothTerm:
        """It has no parts if an input is constant."""
        levels = [margin.width for margin in margins if isinstance(margin, Category)]
        if len(margins) > 1 and (
            max(levels, default=0) > MAX_JOINT_LEVELS or self._nodes(margins) > MAX_JOINT_NODES
        ):
            raise InvalidError(
                "too_many_features",
                f"smooth({', '.join(map(spell_margin, margins))}) has too many levels: "
                f"a category may have {MAX_JOINT_LEVELS:,} there, and "
                f"the inputs {MAX_JOINT_NODES:,} combinations. Smooth the category alone.",
            )
        return SmoothTerm([self._axis(margin, len(margins)) for margin in margins])

    def codes(self) -> list[SmoothTerm]:
        """Numbers that repeat, such as zip codes, as categories of the sample's values."""
        sample, found = self._sample, []
        most = sample.rows * min(self._training.size / sample.rows / 2, 0.9)
        for margin in [*self._margins.values()]:
            if isinstance(margin, Knots) and isinstance(margin.of, Name):
                values = numbers(margin.of, sample.frame)
                if _LEAST_CODES <= len(np.unique(values)) < most:
                    found.append(self._levels(margin.of, self._training.over(sample)))
        return [term for term in found if term]

    def completed(self, term: SmoothTerm) -> SmoothTerm | None:
        """One of `codes`, with the levels of all the rows; None if they are too many."""
        if self._sample.rows == self._training.size:
            return term
        if whole := self._levels(cast(Name, term.axes[0].margin.of), self._training):
            whole.variances, whole.excess = term.variances, term.excess
        return whole

    def joint(self, terms: Sequence[SmoothTerm], triples: bool) -> Iterator[SmoothTerm]:
        """Pairs of the inputs that matter most in `terms`, and their best pairs with one more."""
        importance = Counter[str]()
        for term in terms:
            importance.update({axis.name: term.importance for axis in term.axes})
        names = [
            name
            for name, margin in self._margins.items()
            if margin.width <= MAX_NARROW_LEVELS and self._axis(margin, 1).parts
        ]
        leading = sorted(names, key=lambda name: -importance[name])
        groups = [set(pair) for pair in combinations(leading[:_PAIRED_INPUTS], 2)]
        pairs = sorted((t for t in terms if len(t.axes) == 2), key=lambda t: -t.importance)
        for pair in pairs[: _EXTENDED_PAIRS * triples]:
            own = {axis.name for axis in pair.axes}
            groups += [own | {name} for name in leading[:_THIRD_INPUTS] if name not in own]
        for key in dict.fromkeys(tuple(sorted(group, key=names.index)) for group in groups):
            if key not in self._joint:
                margins = [self._margins[name] for name in key]
                fits = self._nodes(margins) <= _MAX_SEARCHED_NODES[len(key)]
                self._joint[key] = self.term(margins) if fits else None
            if (found := self._joint[key]) and found.parts:
                yield found

    def _nodes(self, margins: Sequence[Knots | Category]) -> int:
        return math.prod(self._axis(margin, len(margins)).nodes for margin in margins)

    def _axis(self, margin: Knots | Category, inputs: int) -> Axis:
        if (margin, inputs) not in self._axes:
            name, frame, columns = (
                spell_margin(margin),
                self._sample.frame,
                self._training.rows.columns,
            )
            if isinstance(margin, Category):
                axis = level_axis(name, margin, frame, inputs == 1)
            else:
                is_time = (
                    isinstance(margin.of, Name) and columns[margin.of.name].type == "timestamp"
                )
                axis = curve_axis(name, margin, frame, inputs, is_time)
            self._axes[margin, inputs], self._margins[name] = axis, margin
        return self._axes[margin, inputs]

    def _levels(self, of: Name, population: Population) -> SmoothTerm | None:
        blank = Category(of, population.rows.columns[of.name].type)
        [counts] = count_levels([blank], population.rows, MAX_SMOOTH_LEVELS)
        if len(counts) > MAX_SMOOTH_LEVELS:
            return None
        axis = level_axis(spell_margin(blank), with_levels(blank, counts), self._sample.frame, True)
        return SmoothTerm([replace(axis, parts={"code": np.ones(len(counts))})])
