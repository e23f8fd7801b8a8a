"""A model's effects as users read them: each one's size, test, curve and band."""

import math
from functools import cached_property
from itertools import accumulate, compress

import numpy as np
from scipy import sparse, special

from app.core.design.design import Design
from app.core.formula.expressions import Name
from app.core.formula.terms import Term, categories
from app.core.inference.coefficients import CONFIDENCE
from app.core.inference.covariance import Covariance
from app.core.inference.effect_statistics import square_root
from app.core.inference.grids import Grids, frame_of
from app.core.inference.joint_test import joint_test, shrunk_test
from app.core.linalg.matrices import lengths_of
from app.core.model.effects import Group
from app.core.model.explain import Explaining
from app.core.reports import Effect, Effects, Label
from app.core.table import Floats, Frame, Ints, Mask

# The effects of one answer share so many points, and one has at most so many values of features.
_MAX_POINTS = 200_000
MAX_VALUES = 10_000_000


@np.errstate(all="ignore")
def effects_of(explaining: Explaining, limit: int | None = None) -> Effects:
    """The `limit` most important, or all."""
    drawing = _Drawing(explaining)
    spreads, baselines = drawing.statistics.spreads, explaining.decomposition.baselines.tolist()
    order = np.argsort(-spreads.ravel(), kind="stable")[:limit].tolist()
    names = explaining.predictor.response.label_names
    by_class = dict(zip(names[-len(baselines) :], baselines, strict=False))
    return Effects(
        baseline=by_class if len(names) > 2 else baselines[0],
        effects=[
            drawing.effect(output, place, _MAX_POINTS // len(order))
            for output, place in (divmod(one, spreads.shape[1]) for one in order)
        ],
    )


class _Drawing:
    def __init__(self, explaining: Explaining) -> None:
        self._predictor, self._decomposition = explaining.predictor, explaining.decomposition
        assert self._predictor.effects is not None
        self.statistics = self._predictor.effects
        self._degrees = self.statistics.degrees_of_freedom or math.inf
        self._grids = Grids(self._predictor)
        self._ends = np.cumsum([0, *(term.width for term in self._predictor.terms)])
        groups = self._decomposition.groups
        self._root_ends = [0, *accumulate(len(self.statistics.rooted(one)) ** 2 for one in groups)]

    def effect(self, output: int, place: int, most: int) -> Effect:
        group, labels = self._decomposition.groups[place], self._predictor.response.labels
        coefficients = self._decomposition.coefficients[output, group.features]
        root = self._root(output, place)
        grid: list[list[Label | None]] = []
        curves: list[list[float | None]] = [[]]
        if len(group.inputs) <= 2:
            grid, curves = self._drawn(output, group, coefficients, root, most)
        return Effect(
            inputs=group.inputs,
            label=labels[output - len(self.statistics.spreads)] if len(labels) > 2 else None,
            importance=self.statistics.spreads[output, place],
            p_value=None if root is None else self._p_value(place, coefficients, root),
            grid=grid,
            effect=curves[0],
            lower=curves[1] if len(curves) > 1 else None,
            upper=curves[2] if len(curves) > 1 else None,
        )

    @cached_property
    def _classical_root(self) -> Floats:
        uncertainty = self._predictor.uncertainty
        assert uncertainty is not None
        return self._decomposition.centred(
            np.multiply(uncertainty.root.T, uncertainty.sd, order="C")
        )

    def _root(self, output: int, place: int) -> Floats | None:
        """Of the covariance of the effect's coefficients, a row for each."""
        group = self._decomposition.groups[place]
        if group.tables:
            return None
        features = self.statistics.rooted(group)
        if self.statistics.classical:
            root = square_root(self._classical_root[features])
        elif (roots := self.statistics.roots) is not None:
            root = roots[output, slice(*self._root_ends[place : place + 2])]
            root = root.reshape(len(features), len(features))
        else:
            return None
        return root if root.any() or not features else None

    def _p_value(self, place: int, coefficients: Floats, root: Floats) -> float | None:
        if (freedoms := self.statistics.freedoms) is not None:
            return shrunk_test(coefficients, root, freedoms[0, place])
        errors = lengths_of(root, 1)
        covariance = Covariance(root[None], 1.0, errors[None], self._degrees)
        test = joint_test(covariance, coefficients[None], errors > 0)
        return test.p_value if test else None

    def _drawn(
        self, output: int, group: Group, coefficients: Floats, root: Floats | None, most: int
    ) -> tuple[list[list[Label | None]], list[list[float | None]]]:
        """The grid; and the effect over it, with the ends of its band if it has one."""
        terms, places, centring = self._own_terms(group)
        axes = self._grids.axes(group, terms, min(most, MAX_VALUES // (len(places) + 1)))
        frame, size = frame_of(axes)
        features = _features(terms, frame, size)
        features[:, self._undetermined(places, features)] = np.nan
        features -= self._decomposition.means[places, None]
        if centring is not None:
            features = centring.T @ features
        curves = [coefficients @ features + sum(table.values(frame) for table in group.tables)]
        if root is not None:
            errors = lengths_of(root.T @ features[: len(root)], 0)
            if (level_errors := self.statistics.level_errors) is not None:
                # Counted from the end, as these are the model's last features.
                levels = np.array(group.features[len(root) :], np.intp) - self.statistics.means.size
                own = level_errors[output, levels] ** 2 @ features[len(root) :] ** 2
                errors = np.hypot(errors, np.sqrt(own))
            reach = special.stdtrit(self._degrees, (1 + CONFIDENCE) / 2) * errors
            curves += [curves[0] - reach, curves[0] + reach]
        grid = [[*axis.labels, *[None] * (None in axis.levels)] for axis in axes]
        values = np.array(curves)
        defined = np.isfinite(values).all(axis=0)
        if len(grid) == 1:
            return [[*compress(grid[0], defined.flat)]], values[:, defined].tolist()
        return grid, np.where(defined, values, None).tolist()  # type: ignore[call-overload]

    def _own_terms(self, group: Group) -> tuple[list[Term], list[int], sparse.csc_array | None]:
        """The terms that an effect needs, their features, and its own as columns over those."""
        centring = self._decomposition.centring
        columns = None if centring is None or len(group.inputs) < 2 else centring[:, group.features]
        needed = np.array(group.features, np.intp) if columns is None else columns.indices
        places = np.unique(self._ends.searchsorted(needed, "right") - 1).tolist()
        features = [j for t in places for j in range(self._ends[t], self._ends[t + 1])]
        terms = [self._predictor.terms[place] for place in places]
        return terms, features, None if columns is None else columns[features]

    def _undetermined(self, places: list[int], features: Floats) -> Mask:
        """The points that break an identity among these features, as a pair of levels may."""
        if (identities := self._predictor.identities) is None:
            return np.zeros(features.shape[1], np.bool_)
        intercept = int(self._predictor.intercept)
        own = identities.combinations[:, [0] * intercept + places]
        own = own[np.count_nonzero(own, axis=1) == self._identity_sizes]
        values = own[:, intercept:] @ features + own[:, :intercept].sum(axis=1, keepdims=True)
        return np.asarray((np.abs(values) > 1).any(axis=0))

    @cached_property
    def _identity_sizes(self) -> Ints:
        assert self._predictor.identities is not None
        return np.asarray(np.count_nonzero(self._predictor.identities.combinations, axis=1))


def _features(terms: list[Term], frame: Frame, size: int) -> Floats:
    """NaN at a point that gives a computed category a level that training never saw."""
    features = Design(terms).matrix(frame, size) if terms else np.empty((0, size))
    for category in categories(terms):
        if not isinstance(category.of, Name):
            features[:, category.codes(frame) == category.unknown] = np.nan
    return features
