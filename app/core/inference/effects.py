"""A model's effects as users read them: each one's size, test, curve and band."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from app.core.data.batches import Sample
from app.core.design.design import Design
from app.core.families.fitted import stratified_indices
from app.core.formula.expressions import Name
from app.core.formula.terms import Term, categories
from app.core.inference.coefficients import CONFIDENCE
from app.core.inference.effect_statistics import square_root
from app.core.inference.grids import Axis, Grids, frame_of, shares_at
from app.core.inference.joint_test import joint_test, smooth_p_value
from app.core.linalg.matrices import lengths_of
from app.core.model.effects import Group
from app.core.model.explain import Explaining
from app.core.model.ranges import labels_of
from app.core.reports import Effect, Effects, EffectSample, MissingEffect, finite
from app.core.table import Floats, Frame, Ints, Mask

# The effects of one answer share this many points, and one effect's features have this many values.
_MAX_POINTS = 200_000
MAX_VALUES = 10_000_000
# An effect of three or more inputs is given on this many rows.
_SHOWN_ROWS = 3_000


@np.errstate(all="ignore")
def effects_of(explaining: Explaining, limit: int | None = None) -> Effects:
    """The `limit` most important effects, or all of them."""
    builder = _EffectBuilder(explaining)
    spreads = builder.statistics.spreads
    order = np.argsort(-spreads.ravel(), kind="stable")[:limit].tolist()
    groups = explaining.decomposition.groups
    return builder.answer(
        builder.effect(output, groups[place], [place], _MAX_POINTS // len(order))
        for output, place in (divmod(one, spreads.shape[1]) for one in order)
    )


@np.errstate(all="ignore")
def combined_effect(explaining: Explaining, inputs: list[str], rows: Sample | None) -> Effects:
    """The sum of all the effects that read only `inputs`.

    A model does not keep how its inputs vary together, so that is measured on the `rows`.
    """
    builder, groups = _EffectBuilder(explaining), explaining.decomposition.groups
    places = [place for place, group in enumerate(groups) if set(group.inputs) <= set(inputs)]
    features = [j for place in places for j in groups[place].features]
    group = Group(inputs, features, [table for place in places for table in groups[place].tables])
    outputs = len(builder.statistics.spreads)
    return builder.answer(
        builder.effect(output, group, places, _MAX_POINTS // outputs, rows)
        for output in range(outputs)
    )


class _EffectTerms(NamedTuple):
    """The terms that an effect needs, and their features."""

    terms: list[Term]
    features: list[int]
    # For a centred product, each of the effect's own features as a column over `features`.
    centring: sparse.csc_array | None


class _EffectBuilder:
    def __init__(self, explaining: Explaining) -> None:
        predictor = self._predictor = explaining.predictor
        self._decomposition = explaining.decomposition
        assert predictor.effects is not None
        assert predictor.distributions is not None
        self.statistics = predictor.effects
        self._grids = Grids(predictor.inputs, predictor.design, predictor.distributions)
        self._ends = np.cumsum([0, *(term.width for term in predictor.terms)])
        groups = self._decomposition.groups
        self._root_ends = [0, *accumulate(len(self.statistics.rooted(one)) ** 2 for one in groups)]

    def answer(self, effects: Iterable[Effect]) -> Effects:
        names, baselines = self._predictor.response.label_names, self._decomposition.baselines
        by_class = dict(zip(names[-len(baselines) :], baselines.tolist(), strict=False))
        return Effects(baseline=by_class if len(names) > 2 else baselines[0], effects=[*effects])

    def effect(
        self, output: int, group: Group, places: list[int], most: int, rows: Sample | None = None
    ) -> Effect:
        """`group` is the sum of the model's effects at these `places`."""
        labels, spreads = self._predictor.response.labels, self.statistics.spreads
        coefficients = self._decomposition.coefficients[output, group.features]
        root = self._root(output, group, places)
        needed = self._terms_of(group)
        degrees = min(map(self.statistics.degrees_of, places), default=math.inf)

        def values_at(frame: Frame, size: int, root: Floats | None = None) -> Floats:
            return self._values(output, group, needed, root, degrees, frame, size)

        importance = float(spreads[output, places].sum()) if len(places) <= 1 else None
        fields: dict[str, Any] = {"grid": [], "axes": [], "effect": [], "share": []}
        fields |= {"lower": None, "upper": None}
        most_rows = MAX_VALUES // (len(needed.features) + 1)
        if len(group.inputs) <= 2:
            axes = self._grids.axes(group, needed.terms, min(most, most_rows))
            fields |= self._on_grid(axes, partial(values_at, root=root), rows)
        if rows and (importance is None or len(group.inputs) > 2):
            pieces = rows.batch().split(min(most_rows, 8_192))
            [values] = np.hstack([values_at(one, one.size) for one in pieces])
            if importance is None:
                importance = self._spread(values, rows)
            if len(group.inputs) > 2:
                fields["sample"] = self._on_rows(group, values, rows)
        return Effect(
            inputs=group.inputs,
            label=labels[output - len(spreads)] if len(labels) > 2 else None,
            importance=importance,
            p_value=None if root is None else self._p_value(places[0], coefficients, root),
            **fields,
        )

    def _on_grid(
        self, axes: list[Axis], values_at: Callable[[Frame, int], Floats], rows: Sample | None
    ) -> dict[str, Any]:
        """The fields of an `Effect` that lie on its grid."""
        imputes = self._predictor.imputes
        curves = values_at(*frame_of([axis.values for axis in axes]))
        shares = self._grids.stored_shares(axes, imputes)
        if rows and (len(axes) == 2 or shares is None):
            shares = shares_at([axis.places(rows.frame) for axis in axes], axes)
        grid = [[*one.labels, *[None] * (None in one.levels)] for one, _ in axes]
        defined, missing = np.asarray(np.isfinite(curves).all(axis=0)), None
        if len(axes) == 1:
            # A curve skips the points where it is undefined, and a surface has nulls there.
            grid, curves = [[*compress(grid[0], defined.flat)]], curves[:, defined]
            shares, defined = None if shares is None else shares[defined], defined[defined]
            if imputes and axes[0].values.type != "text":
                missing = self._missing(axes[0].name, values_at)
        effect, *band = [[*map(finite, one)] for one in np.where(defined, curves, np.nan).tolist()]
        lower, upper = band or (None, None)
        return {
            "grid": grid,
            "axes": ["levels" if axis.has_levels else "numbers" for axis in axes],
            "effect": effect,
            "lower": lower,
            "upper": upper,
            "share": None if shares is None else shares.tolist(),
            "missing": missing,
        }

    def _missing(
        self, name: str, values_at: Callable[[Frame, int], Floats]
    ) -> MissingEffect | None:
        effect, *band = values_at({name: np.array([np.nan])}, 1)[:, 0].tolist()
        if not math.isfinite(effect):
            return None
        lower, upper = band or (None, None)
        share = self._grids.gap_share(name)
        return MissingEffect(effect=effect, share=share, lower=lower, upper=upper)

    def _spread(self, values: Floats, rows: Sample) -> float | None:
        known, weights = np.isfinite(values), self._predictor.response.weights_of(rows.frame)
        weights = known * (1 if weights is None else weights)
        return finite(np.sqrt(np.where(known, values, 0) ** 2 @ weights / weights.sum()))

    def _on_rows(self, group: Group, values: Floats, rows: Sample) -> EffectSample:
        most = min(_SHOWN_ROWS, _MAX_POINTS // len(group.inputs) // len(self.statistics.spreads))
        shown = stratified_indices(rows.rows, most / rows.rows)
        types = {one.name: one.type for one in self._predictor.inputs}
        columns = [labels_of(rows.frame[name][shown], types[name]) for name in group.inputs]
        return EffectSample(values=columns, effect=[*map(finite, values[shown].tolist())])

    @cached_property
    def _classical_root(self) -> Floats:
        uncertainty = self._predictor.uncertainty
        assert uncertainty is not None
        return self._decomposition.centred(
            np.multiply(uncertainty.root.T, uncertainty.sd, order="C")
        )

    def _root(self, output: int, group: Group, places: list[int]) -> Floats | None:
        """A square root of the covariance of the effect's coefficients, if the model has one."""
        if group.tables or not places:
            return None
        features = self.statistics.rooted(group)
        if self.statistics.classical:
            root = square_root(self._classical_root[features])
        elif (roots := self.statistics.roots) is not None and len(places) == 1:
            root = roots[output, self._root_ends[places[0]] : self._root_ends[places[0] + 1]]
            root = root.reshape(len(features), len(features))
        else:
            return None
        return root if root.any() or not features else None

    def _p_value(self, place: int, coefficients: Floats, root: Floats) -> float | None:
        clusters = self.statistics.clusters
        if (edfs := self.statistics.freedoms) is not None:
            return smooth_p_value(coefficients[: len(root)], root, edfs[0, place], clusters)
        tested, degrees = lengths_of(root, 1) > 0, self.statistics.degrees_of(place)
        test = joint_test(coefficients[tested], root[tested], degrees, clusters)
        return test.p_value if test else None

    def _values(
        self,
        output: int,
        group: Group,
        needed: _EffectTerms,
        root: Floats | None,
        degrees: float,
        frame: Frame,
        size: int,
    ) -> Floats:
        """A row with the effect at each point, and with a `root` two more with its band's ends."""
        features = _features(needed.terms, frame, size)
        features[:, self._undetermined(needed.features, features)] = np.nan
        features -= self._decomposition.means[needed.features, None]
        if needed.centring is None:
            features = features[np.searchsorted(needed.features, group.features)]
        else:
            features = needed.centring.T @ features
        coefficients = self._decomposition.coefficients[output, group.features]
        curves = [coefficients @ features + sum(table.values(frame) for table in group.tables)]
        if root is not None:
            errors = lengths_of(root.T @ features[: len(root)], 0)
            if (level_errors := self.statistics.level_errors) is not None:
                # The levels are counted from the end, as they are the model's last features.
                levels = np.array(group.features[len(root) :], np.intp) - self.statistics.means.size
                level_variance = level_errors[output, levels] ** 2 @ features[len(root) :] ** 2
                errors = np.hypot(errors, np.sqrt(level_variance))
            half_width = special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * errors
            curves += [curves[0] - half_width, curves[0] + half_width]
        return np.array(curves)

    def _terms_of(self, group: Group) -> _EffectTerms:
        centring = self._decomposition.centring
        columns = None if centring is None or len(group.inputs) < 2 else centring[:, group.features]
        needed = np.array(group.features, np.intp) if columns is None else columns.indices
        places = np.unique(self._ends.searchsorted(needed, "right") - 1).tolist()
        features = [j for t in places for j in range(self._ends[t], self._ends[t + 1])]
        terms = [self._predictor.terms[place] for place in places]
        return _EffectTerms(terms, features, None if columns is None else columns[features])

    def _undetermined(self, places: list[int], features: Floats) -> Mask:
        """The points that break a dependency among the features, as levels that never met do."""
        if (identities := self._predictor.identities) is None:
            return np.zeros(features.shape[1], np.bool_)
        intercept = int(self._predictor.intercept)
        dependencies = identities.combinations[:, [0] * intercept + places]
        dependencies = dependencies[np.count_nonzero(dependencies, axis=1) == self._identity_sizes]
        constants = dependencies[:, :intercept].sum(axis=1, keepdims=True)
        values = dependencies[:, intercept:] @ features + constants
        return np.asarray((np.abs(values) > 1).any(axis=0))

    @cached_property
    def _identity_sizes(self) -> Ints:
        assert self._predictor.identities is not None
        return np.asarray(np.count_nonzero(self._predictor.identities.combinations, axis=1))


def _features(terms: list[Term], frame: Frame, size: int) -> Floats:
    """The features, which are NaN where a computed category has a level that training never saw."""
    features = Design(terms).matrix(frame, size) if terms else np.empty((0, size))
    for category in categories(terms):
        if not isinstance(category.of, Name):
            features[:, category.codes(frame) == category.unknown] = np.nan
    return features
