"""Builds the smooths that a run names, and the candidates that `auto` searches among."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.errors import InvalidError
from app.core.formula.codes import is_code
from app.core.formula.expressions import Name, numbers
from app.core.formula.factors import Category
from app.core.formula.featurizers import spell_margin, spell_smooth
from app.core.formula.knots import Knots
from app.core.formula.smooth import MAX_SMOOTH_LEVELS
from app.core.learning.terms import count_levels, with_levels
from app.core.smooths import tuning
from app.core.smooths.bases import MarginalBasis, curve_basis, level_basis, with_effect
from app.core.smooths.sample_fit import SampleFit
from app.core.smooths.terms import SmoothTerm
from app.core.table import Floats

MAX_JOINT_LEVELS, MAX_JOINT_NODES = 2_000, 100_000


class Catalogue:
    """Builds each term and each marginal basis once, with knots from the sample."""

    def __init__(self, training: Rows, sample: Sample) -> None:
        self._training, self._sample = training, sample
        self._bases: dict[tuple[Knots | Category, int, bool], MarginalBasis] = {}
        self._terms: dict[tuple[Knots | Category, ...], SmoothTerm] = {}
        self._joint: dict[tuple[str, ...], SmoothTerm | None] = {}
        self._effects: dict[str, tuple[MarginalBasis, Floats]] = {}
        # The edf of each input's main effect decides which input of an interaction gets more knots.
        self._edf = Counter[Knots | Category]()
        # The search knows inputs by name, so each name is mapped to its margin, as yet without
        # knots.
        self._margins: dict[str, Knots | Category] = {}

    def term(self, margins: tuple[Knots | Category, ...]) -> SmoothTerm:
        """The term of these inputs. It has no parts if one of them is constant."""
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
                f"{spell_smooth(margins)} has too many levels: "
                f"a category may have {MAX_JOINT_LEVELS:,} there, and "
                f"the inputs {MAX_JOINT_NODES:,} combinations. Smooth the category alone.",
            )
        bases = [self._basis(*one, len(margins) == 1) for one in zip(margins, knots, strict=True)]
        return self._terms.setdefault(margins, SmoothTerm(bases))

    def codes(self, ordered: Collection[str]) -> list[SmoothTerm]:
        """Terms that read repeating numbers, such as zip codes, as categories, unless `ordered`."""
        sample, terms = self._sample, []
        most = sample.rows * min(self._training.size / sample.rows / 2, 0.9)
        for margin in [*self._margins.values()]:
            if isinstance(margin, Knots) and isinstance(margin.of, Name):
                name, values = margin.of.name, numbers(margin.of, sample.frame)
                distinct = np.unique(values[~np.isnan(values)])
                if (
                    tuning.MIN_CODES <= len(distinct) < most
                    and name not in ordered
                    and is_code(self._training.columns[name], distinct)
                ):
                    terms.append(self._levels(margin.of, self._training.over(sample)))
        return [term for term in terms if term]

    def with_all_levels(self, term: SmoothTerm) -> SmoothTerm | None:
        """Rebuilds one of the `codes` with the levels of all rows. It is None for too many."""
        if self._sample.rows == self._training.size:
            return term
        if whole := self._levels(cast(Name, term.bases[0].margin.of), self._training):
            whole.variances = term.variances
        return whole

    def learn_effects(self, fit: SampleFit, multiply: bool) -> None:
        """Records the fitted main effects, whose edf decide the knots of their interactions.

        With `multiply`, each effect also joins the basis of its input's interactions.
        """
        for term, columns in zip(fit.terms, fit.columns, strict=True):
            [basis], effects = term.bases, term.smooth().at_nodes(fit.coefficients[:, columns])
            self._edf[self._margins[basis.name]] = round(fit.posterior.edf[columns].sum())
            if multiply:
                self._effects[basis.name] = basis, effects[0]

    def leading(self, terms: Sequence[SmoothTerm]) -> list[str]:
        """The inputs that can be paired, beginning with the most important in `terms`."""
        importance = Counter[str]()
        for term in terms:
            importance.update({basis.name: term.importance for basis in term.bases})
        names = (
            name
            for name, margin in self._margins.items()
            if margin.width <= tuning.MAX_DENSE_LEVELS and self._basis(margin).parts
        )
        return sorted(names, key=lambda name: -importance[name])

    def main_basis(self, name: str) -> MarginalBasis:
        return self._basis(self._margins[name])

    def interactions(self, groups: Iterable[Iterable[str]]) -> Iterator[SmoothTerm]:
        """Yields the interaction of each group of inputs, if it is small enough to search."""
        place = {name: place for place, name in enumerate(self._margins)}
        for names in dict.fromkeys(tuple(sorted(one, key=place.__getitem__)) for one in groups):
            if names not in self._joint:
                margins = tuple(self._margins[name] for name in names)
                nodes = self._nodes(margins, self._knots(margins))
                is_small = nodes <= tuning.MAX_SEARCHED_NODES[len(names) - 1]
                self._joint[names] = self.term(margins) if is_small else None
            if (term := self._joint[names]) and term.parts:
                yield term

    def _knots(self, margins: Sequence[Knots | Category]) -> list[int]:
        """The most knots for each input. Spare room goes to the curve with the highest edf."""
        knots = [tuning.KNOTS[len(margins) - 1]] * len(margins)
        for k in sorted(range(len(margins)), key=lambda k: -self._edf[margins[k]]):
            for finer in tuning.KNOTS[: len(margins) - 1]:
                tried = [*knots[:k], finer, *knots[k + 1 :]]
                if self._nodes(margins, tried) <= tuning.FINE_NODES[len(margins) - 1]:
                    knots = tried
                    break
        return knots

    def _nodes(self, margins: Sequence[Knots | Category], knots: Sequence[int]) -> int:
        return math.prod(
            min(self._basis(one).nodes, most + 1) if isinstance(one, Knots) else one.nodes
            for one, most in zip(margins, knots, strict=True)
        )

    def _basis(
        self, margin: Knots | Category, knots: int = tuning.KNOTS[0], alone: bool = True
    ) -> MarginalBasis:
        if (margin, knots, alone) not in self._bases:
            name, frame = spell_margin(margin), self._sample.frame
            if isinstance(margin, Category):
                basis = level_basis(name, margin, frame, alone)
            else:
                of, columns = margin.of, self._training.columns
                is_time = isinstance(of, Name) and columns[of.name].type == "timestamp"
                basis = curve_basis(name, margin, frame, knots, alone, is_time)
            if not alone and name in self._effects:
                basis = with_effect(basis, *self._effects[name])
            self._bases[margin, knots, alone], self._margins[name] = basis, margin
        return self._bases[margin, knots, alone]

    def _levels(self, of: Name, rows: Rows) -> SmoothTerm | None:
        blank = Category(of, rows.columns[of.name].type)
        [counts] = count_levels([blank], rows, MAX_SMOOTH_LEVELS)
        if len(counts) > MAX_SMOOTH_LEVELS:
            return None
        basis = level_basis(
            spell_margin(blank), with_levels(blank, counts), self._sample.frame, True
        )
        return SmoothTerm([replace(basis, parts={"code": np.ones(len(counts))})])
