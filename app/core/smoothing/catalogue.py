"""The smooths that a sample's inputs allow: those that a run names, and more to search among."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.errors import InvalidError
from app.core.formula.expressions import Name, numbers
from app.core.formula.factors import Category
from app.core.formula.featurizers import spell_margin
from app.core.formula.knots import Knots
from app.core.formula.smooth import MAX_SMOOTH_LEVELS
from app.core.learning.terms import count_levels, with_levels
from app.core.smoothing.axes import Axis, curve_axis, level_axis, with_effect
from app.core.smoothing.fitter import MAX_NARROW_LEVELS, Fit
from app.core.smoothing.terms import SmoothTerm
from app.core.table import Floats

MAX_JOINT_LEVELS, MAX_JOINT_NODES = 2_000, 100_000
# For a smooth of one, two and three inputs: the knots a side; the nodes within which it may have
# more; and the most nodes that the search tries.
_KNOTS, _FINE_NODES, _MAX_SEARCHED_NODES = (64, 24, 8), (0, 1_000, 5_000), (0, 8_000, 5_000)
# With fewer values, a number's curve can take any shape already.
_LEAST_CODES = 9


class Catalogue:
    def __init__(self, training: Rows, sample: Sample) -> None:
        self._training, self._sample = training, sample
        self._axes: dict[tuple[Knots | Category, int, bool], Axis] = {}
        self._terms: dict[tuple[Knots | Category, ...], SmoothTerm] = {}
        self._effects: dict[str, tuple[Axis, Floats]] = {}
        self._detail = Counter[Knots | Category]()
        # Each input as it was before it had knots.
        self._margins: dict[str, Knots | Category] = {}

    def term(self, margins: tuple[Knots | Category, ...]) -> SmoothTerm:
        """It has no parts if an input is constant."""
        if margins in self._terms:
            return self._terms[margins]
        knots = self._knots(margins)
        levels = [margin.width for margin in margins if isinstance(margin, Category)]
        if len(margins) > 1 and (
            max(levels, default=0) > MAX_JOINT_LEVELS
            or self._nodes(margins, knots) > MAX_JOINT_NODES
        ):
            raise InvalidError(
                "too_many_features",
                f"smooth({', '.join(map(spell_margin, margins))}) has too many levels: "
                f"a category may have {MAX_JOINT_LEVELS:,} there, and "
                f"the inputs {MAX_JOINT_NODES:,} combinations. Smooth the category alone.",
            )
        axes = [self._axis(*one, len(margins) == 1) for one in zip(margins, knots, strict=True)]
        return self._terms.setdefault(margins, SmoothTerm(axes))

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

    def learn_effects(self, fit: Fit, multiply: bool) -> None:
        """Of the inputs alone, before any is paired."""
        for term, own in zip(fit.terms, fit.slices, strict=True):
            [axis], effects = term.axes, term.smooth().at_nodes(fit.coefficients[:, own])
            self._detail[self._margins[axis.name]] = round(fit.posterior.freedom[own].sum())
            if multiply:
                self._effects[axis.name] = axis, effects[0]

    def leading(self, terms: Sequence[SmoothTerm]) -> list[str]:
        """The inputs that can be paired, from the one that matters most in `terms`."""
        importance = Counter[str]()
        for term in terms:
            importance.update({axis.name: term.importance for axis in term.axes})
        names = (
            name
            for name, margin in self._margins.items()
            if margin.width <= MAX_NARROW_LEVELS and self._axis(margin).parts
        )
        return sorted(names, key=lambda name: -importance[name])

    def alone(self, name: str) -> Axis:
        return self._axis(self._margins[name])

    def joint(self, groups: Iterable[Iterable[str]]) -> Iterator[SmoothTerm]:
        """The terms of those groups of inputs that are small enough to search."""
        place = {name: place for place, name in enumerate(self._margins)}
        for names in dict.fromkeys(tuple(sorted(one, key=place.__getitem__)) for one in groups):
            margins = tuple(self._margins[name] for name in names)
            fits = self._nodes(margins, self._knots(margins)) <= _MAX_SEARCHED_NODES[len(names) - 1]
            if fits and (term := self.term(margins)).parts:
                yield term

    def _knots(self, margins: Sequence[Knots | Category]) -> list[int]:
        """The most that each gets. Any room goes to the one whose own curve has the most detail."""
        knots = [_KNOTS[len(margins) - 1]] * len(margins)
        for k in sorted(range(len(margins)), key=lambda k: -self._detail[margins[k]]):
            for finer in _KNOTS[: len(margins) - 1]:
                tried = [*knots[:k], finer, *knots[k + 1 :]]
                if self._nodes(margins, tried) <= _FINE_NODES[len(margins) - 1]:
                    knots = tried
                    break
        return knots

    def _nodes(self, margins: Sequence[Knots | Category], knots: Sequence[int]) -> int:
        return math.prod(
            min(self._axis(one).nodes, most + 1) if isinstance(one, Knots) else one.width + 1
            for one, most in zip(margins, knots, strict=True)
        )

    def _axis(self, margin: Knots | Category, knots: int = _KNOTS[0], alone: bool = True) -> Axis:
        if (margin, knots, alone) not in self._axes:
            name, frame = spell_margin(margin), self._sample.frame
            if isinstance(margin, Category):
                axis = level_axis(name, margin, frame, alone)
            else:
                of, columns = margin.of, self._training.columns
                is_time = isinstance(of, Name) and columns[of.name].type == "timestamp"
                axis = curve_axis(name, margin, frame, knots, alone, is_time)
            if not alone and name in self._effects:
                axis = with_effect(axis, *self._effects[name])
            self._axes[margin, knots, alone], self._margins[name] = axis, margin
        return self._axes[margin, knots, alone]

    def _levels(self, of: Name, rows: Rows) -> SmoothTerm | None:
        blank = Category(of, rows.columns[of.name].type)
        [counts] = count_levels([blank], rows, MAX_SMOOTH_LEVELS)
        if len(counts) > MAX_SMOOTH_LEVELS:
            return None
        axis = level_axis(spell_margin(blank), with_levels(blank, counts), self._sample.frame, True)
        return SmoothTerm([replace(axis, parts={"code": np.ones(len(counts))})])
