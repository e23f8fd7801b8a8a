"""The columns that a run absorbs: their levels in every row, and the tables of their effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from app.core.data.rows import Rows
from app.core.design.design import Design
from app.core.design.model_matrix import ModelMatrix
from app.core.design.panel import Grouping, Panel, read_panel
from app.core.design.response import Response
from app.core.errors import InvalidError, Note, listed, quoted
from app.core.families.family import EVERY_OUTCOME, Family
from app.core.families.glm import GeneralizedLinear
from app.core.fit.separated_levels import PRIOR_SD
from app.core.fit.singletons import Singletons
from app.core.formula.expressions import Name
from app.core.formula.factors import Category
from app.core.formula.level_effects import Components, LevelEffects
from app.core.formula.smooth import Smooth
from app.core.formula.terms import Term, feature_count, smooth_of
from app.core.request.plan import Plan
from app.core.table import Floats, Ints, Mask

# The fit holds a few numbers for each pair of a level and a feature.
MAX_TABLE_VALUES = 200_000_000
# If the levels span a category with more features than this, it is left out as a whole.
_MAX_LISTED = 50
# A level of zeros has the effect −∞. It is made to predict at most this share of the mean.
NEXT_TO_ZERO = 1e-13


class AbsorbedLevels:
    def __init__(self, plan: Plan, terms: Sequence[Term], response: Response, rows: Rows) -> None:
        self._response, self._asked = response, plan.spec.absorb or []
        self._types = {one.name: one.type for one in plan.inputs}
        categories = _large_categories(terms)
        self._panel = read_panel(rows, response, [*self._asked, *categories, *plan.spec.clusters])
        # The level equations eliminate the first grouping exactly, so it should be the largest.
        self.names = sorted(self._asked, key=lambda name: -self._panel.groupings[name].size)
        self._groupings = [self._panel.groupings[name] for name in self.names]
        needed: list[Mask] = []
        if response.family.separable:
            outcomes, count = response.family.outcomes(self._panel.y)
            needed = [np.isin(outcomes, (outcome, EVERY_OUTCOME)) for outcome in range(1, count)]
        self._singletons = Singletons(self._groupings, needed)
        # The fit leaves out singletons and separated levels, which say nothing about the features.
        self.fitted = self._panel.where(self._singletons.kept)
        self._spanned = {name: term for name, term in categories.items() if self.spans(name)}
        self.terms = [term for term in terms if term not in self._spanned.values()]
        self._check_rows()
        self.check_width(feature_count(term for term in self.terms if not smooth_of(term)) - 1)

    @property
    def max_features(self) -> int:
        return MAX_TABLE_VALUES // sum(one.size for one in self._groupings)

    def check_width(self, features: int) -> None:
        if features > self.max_features:
            raise InvalidError(
                "too_many_features",
                f"With the {sum(one.size for one in self._groupings):,} levels of "
                f"{listed([*map(quoted, self.names)])}, a model has at most {self.max_features:,} "
                f"features, and this one has {features:,}. Use fewer inputs, or absorb the widest "
                "category too.",
                "absorb",
            )

    def spans(self, name: str) -> bool:
        """Whether a column of the panel is constant within the levels of an absorbed one."""
        groupings = self.fitted.groupings
        return any(groupings[one].is_nested_in(groupings[name]) for one in self.names)

    def parameters(self, clusters: Sequence[str] = ()) -> int:
        """The number of effects: as in fixest, one fewer than the fitted levels of each column.

        A cluster-robust covariance does not count the columns that are nested in its `clusters`.
        Once every cluster column is itself absorbed, fixest looks for no other nested column.
        """
        groupings, searches = self.fitted.groupings, not set(clusters) <= set(self.names)
        return sum(
            int(np.count_nonzero(counts)) - 1
            for name, counts in zip(self.names, self._singletons.counts, strict=True)
            if name not in clusters
            and not (searches and any(groupings[name].is_nested_in(groupings[c]) for c in clusters))
        )

    def tables(
        self, effects: Floats, design: Design, shifted: Floats
    ) -> tuple[tuple[LevelEffects, ...], Floats]:
        """Each column's table of effects, and the coefficients that go with the tables.

        `effects` has the fitted levels of each grouping in turn. Each table is centred, and its
        average is moved into the intercept.
        """
        ends = np.cumsum([grouping.size for grouping in self._groupings])
        by_column = np.split(effects.copy(), ends[:-1])
        if self.fitted is not self._panel:
            self._complete(by_column, design, shifted)
        panel, family, shifted = self._panel, self._response.family, shifted.copy()
        has_zero_levels = family.link == "log" and self._singletons.separated_rows > 0
        tables = {}
        for place, (name, grouping) in enumerate(zip(self.names, self._groupings, strict=True)):
            counts = self._singletons.counts[place] if has_zero_levels else grouping.counts
            weights = counts
            if panel.weights is not None:
                weights = np.bincount(grouping.indices, panel.weights, grouping.size) * (counts > 0)
            average = by_column[place] @ weights / weights.sum()
            centred = by_column[place] - average
            shifted[0, 0] += average
            table = LevelEffects.over(
                name, Name(name), self._types[name], grouping.levels, centred, weights
            )
            # As in any category, a new level gets the others' average by their numbers of rows.
            otherwise = float(centred @ counts / counts.sum())
            tables[name] = replace(table, otherwise=otherwise, information=self._information[place])
        return tuple(tables[name] for name in self._asked), shifted

    def is_fitted(self, table: LevelEffects) -> Mask:
        """For each of a table's codes, whether any of the level's rows were fitted."""
        return np.asarray(self._singletons.counts[self.names.index(table.name)] > 0)

    def components(self) -> Iterator[Components]:
        """For each pair of columns, the sets of levels that no training row links to each other."""
        groupings = [self._panel.groupings[name] for name in self._asked]
        for (i, first), (j, second) in combinations(enumerate(groupings), 2):
            fine, coarse = (first, second) if first.size >= second.size else (second, first)
            if (components := _connected_components(fine, coarse)) is not None:
                labels = components if fine is first else components[::-1]
                yield Components((i, j), (labels[0].astype(float), labels[1].astype(float)))

    def warnings(self) -> Iterator[Note]:
        def by_column(counts: list[int]) -> str:
            pairs = zip(self.names, counts, strict=True)
            return listed([f"{quoted(name)} ({count:,})" for name, count in pairs if count])

        singletons, total = self._singletons, len(self._panel.y)
        tail = "so `metrics` and the standard errors do not count them"
        if any(singles := singletons.single_rows):
            yield Note(
                "singletons",
                f"{sum(singles):,} of {total:,} rows are alone in their level of "
                f"{by_column(singles)}. Their levels' effects fit them exactly, {tail}.",
            )
        if singletons.separated_rows:
            kind, fate = "are all zero", "predict next to 0 whatever the features"
            if self._response.family.link == "logit":
                kind, fate = (
                    "have only one class" if self._response.classes else "are all 0 or all 1",
                    "get modest effects, and say nothing of the features",
                )
            yield Note(
                "separation",
                f"{singletons.separated_rows:,} of {total:,} rows are in levels that {kind}, of "
                f"{by_column(singletons.separated_levels)}. Those levels {fate}, {tail}.",
            )
        for name in self._spanned:
            detail = (
                f"{name} is spanned by the absorbed effects, so all of its levels are left out."
            )
            yield Note("redundant_feature", detail)

    @cached_property
    def _information(self) -> list[Floats]:
        """Each level's summed weight·curvature, taking each row's mean to be its own target."""
        panel, family = self._panel, self._response.family
        weights = panel.weights
        if (
            isinstance(family, GeneralizedLinear)
            and not family.estimates
            and (expected := family.information())
        ):
            [curvature] = expected(panel.y, family.apply_link(panel.y)[None])
            weights = np.nan_to_num(curvature) * (1 if weights is None else weights)
        return [
            np.asarray(
                one.counts if weights is None else np.bincount(one.indices, weights, one.size),
                float,
            )
            for one in self._groupings
        ]

    @cached_property
    def _set_aside(self) -> Panel:
        return self._panel.where(~self._singletons.kept)

    def _complete(self, effects: list[Floats], design: Design, shifted: Floats) -> None:
        """Gives the levels that were set aside the effects that fit their rows."""
        matrix = ModelMatrix(design, self._response, self._set_aside.rows)
        linear, family, y = matrix.linear(shifted), self._response.family, self._panel.y
        eta = np.zeros(len(y))
        eta[~self._singletons.kept] = np.hstack(matrix.map(lambda block: block.eta(linear)[0]))
        least_mean = NEXT_TO_ZERO * y.mean()

        def fit(rows: Ints, levels: Ints, effects_so_far: Floats) -> Floats:
            distinct, level = np.unique(levels, return_inverse=True)
            targets, start = y[rows], eta[rows] + effects_so_far
            if family.link == "logit":
                return _posterior_modes(family, targets, start, level)[level]
            if family.link == "log":
                targets = np.where(targets > 0, targets, least_mean)
            wanted = family.apply_link(targets)
            changes = np.full(len(distinct), np.inf)
            np.minimum.at(changes, level, wanted - start)
            return changes[level]

        self._singletons.complete(effects, fit)

    def _check_rows(self) -> None:
        if not len(self.fitted.y):
            alike = "all zeros" if self._response.family.link == "log" else "of one class"
            separated = f" or in a level that is {alike}" * bool(self._singletons.separated_rows)
            raise InvalidError(
                "too_few_rows",
                f"Every row is alone in its level of {listed([*map(quoted, self.names)])}"
                f"{separated}, so the effects leave nothing to fit. Absorb a column whose rows "
                "share their levels.",
                "absorb",
            )


def _posterior_modes(family: Family, y: Floats, eta: Floats, level: Ints) -> Floats:
    """The posterior mode of each one-class level's effect a, by Newton's method.

    The maximum-likelihood effect is infinite, and would predict the level's next row with
    certainty. So a minimizes Σ loss(y, η + a) + a²/(2·PRIOR_SD²), under the prior of any other
    separated level.
    """
    effects = np.zeros(level.max() + 1)
    for _ in range(15):
        eta_with_effects = (eta + effects[level])[None]
        [curvature] = family.curvature(y, eta_with_effects)
        slope = np.bincount(level, family.slopes(y, eta_with_effects)[0]) + effects / PRIOR_SD**2
        effects -= (slope / (np.bincount(level, curvature) + 1 / PRIOR_SD**2)).clip(-1, 1)
    return effects


def _large_categories(terms: Sequence[Term]) -> dict[str, Term]:
    """The categories that the levels may span, such as a store's name beside its number.

    The rank check would also find that a plain category is spanned, but only after a pass with a
    feature for each level.
    """
    categories = {}
    for term in terms:
        match term.factors:
            case (Category(of=Name(name)),) if term.width > _MAX_LISTED:
                categories[name] = term
            case (Smooth(margins=(Category(of=Name(name)),)),):
                categories[name] = term
    return categories


def _connected_components(fine: Grouping, coarse: Grouping) -> tuple[Ints, Ints] | None:
    """The component of each level of both groupings, or None if there is only one."""
    from scipy.sparse.csgraph import connected_components  # It is slow to import.

    anchors = np.empty(fine.size, coarse.codes.dtype)
    # The first rows usually show that all the levels are connected.
    for rows in (slice(20 * coarse.size + 1_000), slice(None)):
        # Each fine level links every coarse level that it meets to one of them, its anchor.
        fine_codes, coarse_codes = fine.codes[rows], coarse.codes[rows]
        anchors[fine_codes] = coarse_codes
        tied = anchors.take(fine_codes)
        links = np.flatnonzero(tied != coarse_codes)
        edges = np.ones(len(links), np.bool_), (tied[links], coarse_codes[links])
        count, labels = connected_components(sparse.coo_array(edges, (coarse.size,) * 2), False)
        if count == 1:
            return None
    return labels[anchors], labels
